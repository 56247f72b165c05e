"""The changes to pictures that routes make. Decoders are imported on first use, to keep start-up short."""

from pathlib import Path
from typing import TYPE_CHECKING

from server.wire import Refusal

if TYPE_CHECKING:
    from PIL import Image


def read_first_frame(source: Path | bytes) -> tuple["Image.Image", dict[str, str]]:
    """The picture, upright and in 8 bits, and its text chunks."""
    from nodes.storage import pictures

    try:
        return pictures.read_still(source, source.name if isinstance(source, Path) else "The upload")
    except pictures.UnreadablePicture as error:
        raise Refusal(400, str(error)) from None


def write(image: "Image.Image", format: str, **options: object) -> bytes:
    from nodes.storage import pictures

    try:
        return pictures.encode(image, format, **options)
    except (OSError, ValueError) as error:
        raise Refusal(400, f"The picture cannot be written as {format}: {error}") from None


def compress(path: Path, format: str, quality: int) -> bytes:
    image, _ = read_first_frame(path)
    return write(image.convert("RGB") if format == "jpeg" else image, format, quality=quality)


def isolate(path: Path, channel: str) -> bytes:
    """A PNG of the colours alone, or a black one that carries the alpha."""
    image, _ = read_first_frame(path)
    if channel == "rgb":
        return write(image.convert("RGB"), "png", compress_level=1)
    return write(image.convert("RGBA").point([0] * 768 + list(range(256))), "png", compress_level=1)


def apply_mask(original: Path, mask: bytes) -> bytes:
    """The original's pixels and text, with the alpha of the mask."""
    from PIL.PngImagePlugin import PngInfo

    (image, text), (painted, _) = read_first_frame(original), read_first_frame(mask)
    if painted.size != image.size:
        raise Refusal(400, f"The mask's size {painted.size} is not the original's {image.size}.")
    image, chunks = image.convert("RGBA"), PngInfo()
    image.putalpha(painted.convert("RGBA").getchannel("A"))
    for name, value in text.items():
        chunks.add_text(name, value)
    return write(image, "png", pnginfo=chunks, compress_level=4)
