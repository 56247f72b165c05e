"""Nodes that hold one value, to be shared between others."""

from functools import partial
from typing import Annotated

from execution.declare import Range, Socket, node
from execution.spec import Place
from nodes.limits import MAX_RESOLUTION
from nodes.types import Line, Text

LARGEST = 2**63 - 1
Offset = Annotated[int, Range(0, MAX_RESOLUTION)]
Extent = Annotated[int, Range(1, MAX_RESOLUTION)]
primitive = partial(node, category="utilities/primitive", place=Place.INLINE)


@primitive("PrimitiveString", title="Text")
def string(value: Line) -> str:
    return value


@primitive("PrimitiveStringMultiline", title="Text (Multiline)", essentials_category="Basics")
def multiline_string(value: Text) -> str:
    return value


@primitive("PrimitiveInt", title="Int")
def integer(value: Annotated[int, Range(-LARGEST, LARGEST, control_after_generate="fixed")]) -> int:
    return value


@primitive("PrimitiveFloat", title="Float")
def number(value: Annotated[float, Range(-LARGEST, LARGEST, step=0.1)]) -> float:
    return value


@primitive("PrimitiveBoolean", title="Boolean")
def boolean(value: bool) -> bool:
    return value


@primitive("PrimitiveBoundingBox", title="Bounding Box")
def bounding_box(
    x: Offset = 0, y: Offset = 0, width: Extent = 512, height: Extent = 512
) -> Annotated[dict[str, int], Socket("BOUNDING_BOX")]:
    return {"x": x, "y": y, "width": width, "height": height}
