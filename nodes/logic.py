"""Nodes that decide what runs."""

from typing import Annotated, Any

from execution.declare import Lazy, Match, Named, node
from execution.spec import Place

Switched = Annotated[Any, Match("switch")]


def chosen_branch(switch: bool) -> list[str]:
    return ["on_true" if switch else "on_false"]


@node(
    "ComfySwitchNode",
    title="If/Else Switch",
    category="utilities/logic",
    place=Place.INLINE,
    needs=chosen_branch,
    experimental=True,
)
def choose(
    switch: bool, on_false: Annotated[Switched, Lazy()], on_true: Annotated[Switched, Lazy()]
) -> Annotated[Switched, Named("output")]:
    """Passes on one of two values. The nodes that lead only to the other do not run."""
    return on_true if switch else on_false
