"""Random graphs, edited between runs, give what a naive interpreter gives, in every cache mode."""

import random

import pytest

from tests.support.graphs import n
from tests.support.harness import CACHE_MODES, Harness

BLOCKED = object()
PARAMETERS = {
    "Add": ["a", "b"],
    "Count": ["size"],
    "Sum": ["values"],
    "Sleep": ["value"],
    "Double": ["value"],
    "Gate": ["value"],
    "Volatile": ["value"],
    "Borrow": ["source"],
    "Rounds": ["first", "second"],
    "ComfySwitchNode": ["switch", "on_false", "on_true"],
    "Show": ["value"],
}
FUNCTIONS = {
    "Add": lambda a, b: [a + b],
    "Count": lambda size: list(range(size % 4)),
    "Double": lambda value: [2 * value],
    "Gate": lambda value: [BLOCKED if value % 3 == 0 else value],
    "Borrow": lambda source: [source + 1],
    "Rounds": lambda first, second: [first + second if first % 2 else first],
    "ComfySwitchNode": lambda switch, on_false, on_true: [on_true if switch else on_false],
}


def random_node(rng, index):
    kind = rng.choice(list(PARAMETERS))

    def argument():
        return f"@{rng.randrange(index)}" if index and rng.random() < 0.8 else rng.randrange(6)

    return n(kind, **{name: argument() for name in PARAMETERS[kind]}, **({"every": 3} if kind == "Gate" else {}))


def rows_of(columns):
    count = max(map(len, columns)) if all(columns) else 0
    return [[column[min(index, len(column) - 1)] for column in columns] for index in range(count)]


def interpret(prompt, node_id):
    node = prompt[node_id]
    kind, given = node["class_type"], node["inputs"]

    def read(name):
        return interpret(prompt, given[name][0]) if isinstance(given[name], list) else [given[name]]

    def read_if(name, needed):
        return read(name) if needed or not isinstance(given[name], list) else [None]

    if kind == "Sum":
        return [BLOCKED if BLOCKED in (values := read("values")) else sum(values)]
    if kind == "ComfySwitchNode":
        taken = {bool(switch) for switch in read("switch") if switch is not BLOCKED}
        columns = [read("switch"), read_if("on_false", False in taken), read_if("on_true", True in taken)]
    elif kind == "Rounds":
        columns = [read("first"), read_if("second", any(v is not BLOCKED and v % 2 for v in read("first")))]
    else:
        columns = [read(name) for name in PARAMETERS[kind]]
    function = FUNCTIONS.get(kind, lambda value: [value])
    return [value for row in rows_of(columns) for value in ([BLOCKED] if BLOCKED in row else function(*row))]


@pytest.mark.parametrize("mode", CACHE_MODES)
async def test_results_equal_a_naive_interpreter(mode):
    with Harness(**CACHE_MODES[mode]) as harness:
        for seed in range(150):
            rng = random.Random(seed)
            prompt = {str(index): random_node(rng, index) for index in range(12)} | {"out": n("Show", value="@11")}
            for _ in range(5):
                seen = await harness.run(prompt)
                for node_id in (key for key, node in prompt.items() if node["class_type"] == "Show"):
                    expected = [value for value in interpret(prompt, node_id) if value is not BLOCKED]
                    assert seen[node_id] == expected, (seed, node_id, prompt)
                finished = [node_id for event, node_id in seen.log if event == "finished"]
                assert len(finished) == len(set(finished)), (seed, prompt)
                edited = rng.randrange(12)
                prompt = {**prompt, str(edited): random_node(rng, edited)}
