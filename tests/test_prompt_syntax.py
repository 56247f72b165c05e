import random

import pytest

from comfy_models.text.encoder import ROOM, pack
from comfy_models.text.syntax import Span, parse
from comfy_models.text.tokenizer import tokenize


@pytest.mark.parametrize(
    ("prompt", "pieces"),
    [
        ("a (b) ((c))", [("a ", 1), ("b", 1.1), (" ", 1), ("c", 1.21)]),
        ("((a:2) b:0.5)", [("a", 2), (" b", 0.5)]),
        (r"\(a\) (b:c)", [("(a) ", 1), ("b:c", 1.1)]),
        ("smile :) (a) (b)", [("smile :) (a) (b)", 1)]),
        ("a (b:1.4", [("a ", 1), ("(b:1.4", 1)]),
        ("(a:nan)", [("a:nan", 1.1)]),
    ],
)
def test_weights(prompt, pieces):
    assert [(span.text, round(span.weight, 6)) for span in parse(prompt)] == pieces


def test_embeddings():
    spans = [Span("a ", 2), Span("sub/x", 2, is_embedding=True), Span(", notembedding:y", 2)]
    assert list(parse("(a embedding:sub/x, notembedding:y:2)")) == spans


def test_no_word_is_lost_or_moved():
    for seed in range(2000):
        rng = random.Random(seed)
        prompt = "".join(rng.choices(["(", ")", "\\", ":", ":1.5", " ", *"xyz"], k=rng.randrange(30)))
        kept = "".join(span.text for span in parse(prompt))
        assert [letter for letter in kept if letter.isalpha()] == [letter for letter in prompt if letter.isalpha()]


def test_deep_nesting_does_not_recurse():
    assert list(parse("(" * 20_000 + "a" + ":1)" * 20_000)) == [Span("a", 1)]


def test_only_a_short_span_moves_whole_to_the_next_chunk():
    filler = [(0, 1.0)] * (ROOM - 3)
    assert [list(map(len, pack([filler, [(1, 1.0)] * size]))) for size in (3, 7, 8)] == [[75], [72, 7], [75, 5]]


def test_token_ids():
    assert tokenize("A photo of a  CAT") == [320, 1125, 539, 320, 2368]
    assert tokenize("cafe\u0301") == tokenize("café")
