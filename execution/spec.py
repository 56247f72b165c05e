"""The one description of a node that validation, execution and the editor all read."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum
from typing import Any

ANY = "*"
COMBO = "COMBO"
MATCH_TYPE = "COMFY_MATCHTYPE_V3"
DYNAMIC_COMBO = "COMFY_DYNAMICCOMBO_V3"
AUTOGROW = "COMFY_AUTOGROW_V3"


class Place(Enum):
    """Where a synchronous node runs."""

    INLINE = "inline"  # On the scheduler's thread: for nodes that take microseconds.
    DEVICE = "device"  # On the thread that owns the device, one node at a time.
    FILES = "files"  # On the thread that writes results, beside other work.


@dataclass(frozen=True, slots=True)
class Function:
    """A callable of a node, and what each of its parameters is filled with."""

    call: Callable[..., Any]
    inputs: frozenset[str] | None  # None takes every input.
    services: Mapping[str, str] = field(default_factory=dict)
    hidden: Mapping[str, str] = field(default_factory=dict)
    is_async: bool = False

    def takes(self, name: str) -> bool:
        """Whether it receives the input, alone or inside its dotted group."""
        return self.inputs is None or name in self.inputs or name.partition(".")[0] in self.inputs


@dataclass(frozen=True, slots=True)
class Growth:
    """The slots of an input that the editor adds to as they are wired."""

    item: "Input"
    names: tuple[str, ...]
    minimum: int
    prefix: str | None = None


@dataclass(frozen=True, slots=True)
class Input:
    type: str
    options: Mapping[str, Any] = field(default_factory=dict)  # Shown to the editor as they are.
    required: bool = True
    link_only: bool = False
    choices: Sequence[Any] | Function | None = None
    branches: Mapping[str, Mapping[str, "Input"]] | None = None  # The inputs that each choice brings with it.
    growth: Growth | None = None

    @property
    def lazy(self) -> bool:
        return bool(self.options.get("lazy"))

    @property
    def raw_link(self) -> bool:
        return bool(self.options.get("rawLink"))


@dataclass(frozen=True, slots=True)
class Output:
    type: str
    name: str
    is_list: bool = False
    match_group: str | None = None


@dataclass(frozen=True, slots=True)
class NodeSpec:
    type: str
    execute: Function
    inputs: Mapping[str, Input]
    outputs: tuple[Output, ...]
    title: str
    category: str
    description: str = ""
    version: int = 1
    place: Place = Place.DEVICE
    is_output: bool = False
    whole_lists: bool = False
    validate: Function | None = None  # Replaces the range and choice checks of the inputs that it takes.
    check: Function | None = None  # A further check, made once all of its inputs are valid constants.
    fingerprint: Function | None = None  # Sums up whatever, besides the inputs, the result depends on.
    needs: Function | None = None  # Names the lazy inputs to evaluate next.
    labels: Mapping[str, Any] = field(default_factory=dict)  # Further keys of the editor's definition.

    @property
    def reads_graph(self) -> bool:
        return "DYNPROMPT" in self.execute.hidden.values()


class InputError(ValueError):
    """A mistake in one input, raised by a node or its validator."""

    def __init__(self, name: str, message: str) -> None:
        super().__init__(message)
        self.name = name
