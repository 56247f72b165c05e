"""Plain data: what strict JSON can carry."""

import math
from collections.abc import Mapping
from typing import Any

MAX_DEPTH = 100
INTEGERS = range(-(2**63), 2**64)


def find_flaw(value: Any) -> str | None:
    """Why a value is not plain data, or None if it is."""
    level = [value]
    for _ in range(MAX_DEPTH):
        below: list[Any] = []
        for item in level:
            kind = type(item)
            if kind is dict:
                below += (*item, *item.values())
            elif kind is list or kind is tuple:
                below += item
            elif kind is float and not math.isfinite(item):
                return f"{item} is not a finite number"
            elif kind is int and item not in INTEGERS:
                return "an integer does not fit in 64 bits"
            elif kind not in (str, int, float, bool) and item is not None:
                return f"a {kind.__name__} is not JSON"
        if not (level := below):
            return None
    return f"it is nested more than {MAX_DEPTH} levels deep"


def to_plain(value: Any, depth: int = 0) -> Any:
    """Anything as plain data: NaN becomes null, and other objects become text."""
    if value is None or isinstance(value, bool) or (type(value) is int and value in INTEGERS):
        return value
    if isinstance(value, float):
        return float(value) if math.isfinite(value) else None
    if depth < MAX_DEPTH and isinstance(value, Mapping):
        return {to_text(key): to_plain(item, depth + 1) for key, item in value.items()}
    if depth < MAX_DEPTH and isinstance(value, list | tuple):
        return [to_plain(item, depth + 1) for item in value]
    return to_text(value)


def to_text(value: Any) -> str:
    """A value as text that UTF-8 can encode."""
    return str(value).encode(errors="replace").decode()
