"""How a prompt tells links from constants."""

from dataclasses import dataclass
from typing import Any

Prompt = dict[str, dict[str, Any]]
LITERAL = "__value__"


@dataclass(frozen=True, slots=True)
class Link:
    node: str
    slot: int


def is_link(value: Any) -> bool:
    return isinstance(value, list) and len(value) == 2 and isinstance(value[0], str) and type(value[1]) is int


def read_value(value: Any) -> Any:
    """An input of a prompt as a Link or a bare constant."""
    if is_link(value):
        return Link(*value)
    return value[LITERAL] if isinstance(value, dict) and LITERAL in value else value


def write_constant(value: Any) -> Any:
    """A constant as a prompt stores it: wrapped only where it would be read as something else."""
    return value if read_value(value) is value else {LITERAL: value}
