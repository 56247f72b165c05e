"""CLIP's byte-pair tokenizer."""

import gzip
import itertools
from functools import cache
from importlib.metadata import distribution

from tokenizers import Regex, Tokenizer, models, normalizers, pre_tokenizers

START, END = 49406, 49407
MERGES_FILE = "open_clip/bpe_simple_vocab_16e6.txt.gz"
WORD = r"'s|'t|'re|'ve|'m|'ll|'d|\p{L}+|\p{N}|[^\s\p{L}\p{N}]+"


@cache
def clip_tokenizer() -> Tokenizer:
    """Ids go to the bytes, the bytes that end a word, the merged pairs and the two markers, in that order."""
    alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
    with gzip.open(str(distribution("open_clip_torch").locate_file(MERGES_FILE)), "rt", encoding="utf-8") as lines:
        merges = [(a, b) for a, b in map(str.split, itertools.islice(lines, 1, 1 + START - 2 * len(alphabet)))]
    pieces = [*alphabet, *(f"{letter}</w>" for letter in alphabet), *map("".join, merges)]
    tokenizer = Tokenizer(models.BPE(dict(zip(pieces, itertools.count())), merges, end_of_word_suffix="</w>"))
    tokenizer.normalizer = normalizers.Sequence([normalizers.NFC(), normalizers.Lowercase()])
    words = pre_tokenizers.Split(Regex(WORD), behavior="removed", invert=True)
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence([words, pre_tokenizers.ByteLevel(add_prefix_space=False)])
    tokenizer.add_special_tokens(["<|startoftext|>", "<|endoftext|>"])
    return tokenizer


def tokenize(text: str) -> list[int]:
    return clip_tokenizer().encode(text).ids
