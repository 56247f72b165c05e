"""Converts a constant to its input's type."""

from typing import Any

from execution.plain import find_flaw
from execution.spec import Input
from execution.validation.problems import quote

TRUTH = {"true": True, "false": False, "1": True, "0": False, "yes": True, "no": False, "on": True, "off": False}


def to_boolean(value: Any) -> bool:
    return TRUTH[value.strip().lower()] if isinstance(value, str) else bool(value)


CONVERTERS: dict[str, tuple[Any, str]] = {
    "INT": (int, "a whole number"),
    "FLOAT": (float, "a number"),
    "STRING": (str, "text"),
    "BOOLEAN": (to_boolean, "true or false"),
}


def convert(item: Input, value: Any) -> Any:
    """The value as the node will get it. Raises a ValueError that can be shown to the user."""
    if item.link_only:
        raise ValueError(f"it takes a link to a node that gives {item.type}, not the constant {quote(value)}")
    if not (flaw := find_flaw(value)) and item.type in CONVERTERS:
        converter, expected = CONVERTERS[item.type]
        try:
            if not isinstance(value, str | int | float):
                raise ValueError
            value = converter(value)
        except (ValueError, KeyError):
            raise ValueError(f"{quote(value)} is not {expected}") from None
        flaw = find_flaw(value)
    if flaw:
        raise ValueError(flaw)
    return value
