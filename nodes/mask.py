"""Nodes that work on masks."""

from execution.declare import node
from nodes.types import Image, Mask


@node("MaskToImage", title="Convert Mask to Image", category="image/mask")
def mask_to_image(mask: Mask) -> Image:
    """Shows a mask as a grey picture."""
    return mask.reshape(-1, *mask.shape[-2:], 1).expand(-1, -1, -1, 3)
