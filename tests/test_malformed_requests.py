import copy
import json
import random

import pytest

from tests.support.graphs import n, picture, shown, text, text_to_image

BODIES = {
    "empty": b"",
    "cut short": b'{"prompt": {',
    "not UTF-8": b'{"prompt": "\xff"}',
    "lone surrogate": b'{"prompt": {"\\ud800": {}}}',
    "deep": b"[" * 100_000,
    "deep constant": b'{"prompt": {"1": {"class_type": "Show", "inputs": {"value": %b1%b}}}}'
    % (b'{"a":' * 150, b"}" * 150),
    "huge number": b'{"prompt": {"1": {"class_type": "Show", "inputs": {"value": %b}}}}' % (b"9" * 4000),
    "list": [],
    "no prompt": {},
    "no nodes": {"prompt": {}},
    "prompt as text": {"prompt": "a cat"},
    "node as a number": {"prompt": {"1": 5}},
    "type as a list": {"prompt": {"1": {"class_type": ["Show"]}}},
    "no type": {"prompt": {"1": {"inputs": {}}}},
    "inputs as a list": {"prompt": {"1": {"class_type": "Show", "inputs": []}}},
    "meta as text": {"prompt": {"1": {**n("Show", value=1), "_meta": "x"}}},
    "editor workflow": {"nodes": [], "links": [], "version": 0.4},
    "editor workflow as prompt": {"prompt": {"nodes": [], "version": 0.4}},
    "constant for a tensor": {"prompt": {"1": n("PreviewImage", images=5)}},
    "NaN": {"prompt": shown(n("PrimitiveFloat", value=float("nan")))},
    "escaping prefix": {"prompt": picture("../x")},
    "absolute prefix": {"prompt": picture("/tmp/x")},
    "escaping prefix from Windows": {"prompt": picture("..\\x")},
    "null in prefix": {"prompt": picture("a\0b")},
    "long prefix": {"prompt": picture("x" * 300)},
    "escaping picture": {"prompt": shown(n("LoadImage", image="../.comfyd/1/owner"))},
    **{
        f"{name} {value!r}": {"prompt": text(), name: value}
        for name, values in {
            "number": ["soon", True, float("nan"), []],
            "front": ["perhaps"],
            "client_id": [{}],
            "prompt_id": ["abc", 5],
            "partial_execution_targets": ["out", [5], []],
            "extra_data": [
                [],
                {"extra_pnginfo": 5},
                {"client_id": []},
                {"x": float("inf")},
                {"extra_pnginfo": {"雪": 1}},
            ],
        }.items()
        for value in values
    },
}
JUNK = [None, True, -1, 1.5, 2**70, float("nan"), "", "x", "\0", "雪", [], [[]], ["1", 9], {}, {"__value__": {}}]


@pytest.mark.parametrize("name", BODIES)
async def test_malformed_body_is_a_400(client, tmp_path, name):
    body = BODIES[name] if isinstance(BODIES[name], bytes) else json.dumps(BODIES[name]).encode()
    status, answer = await client.ask("POST", "/prompt", data=body)
    assert status == 400
    assert answer["error"].keys() == {"type", "message", "details", "extra_info"}
    assert str(tmp_path) not in json.dumps(answer)
    assert await client.get("/api/jobs") == await client.get("/api/jobs", status="pending")


def mutate(value, rng):
    if not isinstance(value, dict | list) or not value or rng.random() < 0.08:
        return rng.choice(JUNK)
    value, key = copy.copy(value), rng.choice(list(value) if isinstance(value, dict) else range(len(value)))
    value[key] = mutate(value[key], rng)
    return value


async def test_mutated_bodies_never_give_a_500(client):
    prompts = [
        text(),
        picture(),
        text_to_image(),
        {"1": n("Shape", **{"kind": "box", "kind.width": 1, "kind.fill": "none"})},
    ]
    statuses = set()
    for seed in range(1500):
        rng = random.Random(seed)
        extra_data = {"extra_pnginfo": {"workflow": {"id": "w"}}, "client_id": "c"}
        body = {"prompt": rng.choice(prompts)} | rng.choice([{}, {}, {"extra_data": extra_data, "number": 1}])
        statuses.add((await client.ask("POST", "/prompt", data=json.dumps(mutate(body, rng))))[0])
    assert statuses == {200, 400}
    assert await client.outputs(text("still here"), number=1e9) == {"out": {"text": ["still here"]}}


@pytest.mark.parametrize(
    "path",
    [
        "/history?max_items=many",
        "/history?max_items=-1",
        "/history?offset=1.5",
        f"/history?offset={10**30}",
        "/api/jobs?status=x",
        "/api/jobs?limit=0",
        "/api/jobs?sort_by=x",
        "/api/jobs?sort_order=x",
        "/view?filename=a&channel=x",
        "/view?filename=a&preview=webp;x",
        "/view?filename=a&type=x",
        "/view?filename=a%00",
        "/userdata",
        "/userdata?dir=a&recurse=x",
        "/internal/files/x",
    ],
)
async def test_bad_query_is_a_400(client, path):
    status, answer = await client.ask("GET", path)
    assert (status, type(answer["error"])) == (400, str)


@pytest.mark.parametrize(
    "path", ["/queue", "/history", "/interrupt", "/free", "/settings", "/api/jobs/cancel", "/upload/image"]
)
@pytest.mark.parametrize("body", [b"{", b"[]", b"7"])
async def test_bad_body_elsewhere_is_a_400(client, path, body):
    assert (await client.ask("POST", path, data=body))[0] == 400


async def test_limits(start):
    client = await start(max_upload_size=0.01, max_queue=2)
    assert (await client.ask("POST", "/prompt", json={"prompt": text("x" * 20_000)}))[0] == 413
    assert (await client.upload("big.png", b"x" * 20_000))[0] == 413
    statuses = [(await client.ask("POST", "/prompt", json={"prompt": shown(n("Hold", value=1))}))[0] for _ in range(3)]
    assert statuses == [200, 200, 429]


async def test_too_many_nodes(client):
    status, answer = await client.ask("POST", "/prompt", json={"prompt": {str(index): {} for index in range(100_001)}})
    assert (status, answer["error"]["type"]) == (400, "prompt_too_large")
