"""Writes PNG files with one row filter and libdeflate, several times faster than Pillow's search over filters."""

import struct
import zlib
from collections.abc import Mapping

import deflate
import numpy as np
from numpy.typing import NDArray

SIGNATURE = b"\x89PNG\r\n\x1a\n"
COLOUR_TYPES = {1: 0, 2: 4, 3: 2, 4: 6}  # By number of channels.
FILTER_UP = 2


def chunk(kind: bytes, data: bytes | bytearray) -> bytes:
    return b"".join([struct.pack(">I", len(data)), kind, data, struct.pack(">I", zlib.crc32(data, zlib.crc32(kind)))])


def encode_png(levels: NDArray[np.uint8], text: Mapping[str, str]) -> bytes:
    """`levels` is [height, width, channels]. The text must be Latin-1."""
    height, width, channels = np.atleast_3d(levels).shape
    rows = levels.reshape(height, -1)
    filtered = np.empty((height, 1 + width * channels), np.uint8)
    filtered[:, 0], filtered[0, 1:] = FILTER_UP, rows[0]
    np.subtract(rows[1:], rows[:-1], out=filtered[1:, 1:])
    header = chunk(b"IHDR", struct.pack(">IIBBBBB", width, height, 8, COLOUR_TYPES[channels], 0, 0, 0))
    texts = [chunk(b"tEXt", f"{name}\0{value}".encode("latin-1")) for name, value in text.items()]
    return b"".join(
        [SIGNATURE, header, *texts, chunk(b"IDAT", deflate.zlib_compress(filtered, 1)), chunk(b"IEND", b"")]
    )
