"""Gathers what a node's calls returned into one list of values for each output."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from execution.cache import Entry
from execution.plain import to_plain
from execution.results import ExecutionBlocker, Result, Ui
from execution.spec import NodeSpec


@dataclass(frozen=True, slots=True)
class Spliced:
    """The whole list of a link that a subgraph gave as an output."""

    items: list[Any]


def split_outputs(spec: NodeSpec, value: Any) -> tuple[Any, ...]:
    """One value for each slot. A node with a single output returns it bare, and one with several a tuple."""
    count = len(spec.outputs)
    if count == 1 or isinstance(value, ExecutionBlocker):
        return (value,) * count
    values = tuple(value) if isinstance(value, tuple | list) else () if value is None else (value,)
    if len(values) < count:
        raise ValueError(f"{spec.type} declares {count} outputs but returned {len(values)}.")
    return values[:count]


def merge_ui(shown: Iterable[Ui | None]) -> Ui | None:
    merged: dict[str, list[Any]] = {}
    for ui in filter(None, shown):
        for name, items in to_plain(ui).items():
            merged.setdefault(name, []).extend(items if isinstance(items, list) else [items])
    return merged or None


def gather(spec: NodeSpec, replies: Iterable[Any]) -> Entry:
    outputs: list[list[Any]] = [[] for _ in spec.outputs]
    shown = []
    for reply in replies:
        if isinstance(reply, Result):
            shown.append(reply.ui)
            reply = reply.value
        for slot, items, value in zip(spec.outputs, outputs, split_outputs(spec, reply), strict=True):
            if isinstance(value, Spliced):
                items += value.items
            elif slot.is_list and not isinstance(value, ExecutionBlocker):
                items.extend(value)
            else:
                items.append(value)
    return Entry(outputs, merge_ui(shown) if shown else None)
