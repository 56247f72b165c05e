#!/usr/bin/env python3
"""Write stand-in model files: real tensor names and shapes, seeded random values.

    make_models.py MODELS_DIR sd15 sd15_small

Each name is a file under manifests/. The values depend only on the tensor's name and the
manifest's `salt`, so every machine writes the same bytes. Needs torch and numpy.
"""

import argparse
import base64
import gzip
import json
import math
import re
import struct
import zlib
from collections.abc import Iterator
from functools import cache
from pathlib import Path

import numpy as np
import torch

MANIFESTS = Path(__file__).parent / "manifests"
POOL_SIZE = 16_777_213  # Prime, so no row length lines up with the wrap-around.
DTYPES = {
    "F32": torch.float32,
    "F16": torch.float16,
    "BF16": torch.bfloat16,
    "F8_E4M3": torch.float8_e4m3fn,
    "I64": torch.int64,
    "I32": torch.int32,
    "I8": torch.int8,
    "U8": torch.uint8,
}


@cache
def pool() -> np.ndarray:
    """Standard normal values. RandomState's stream is frozen across NumPy releases."""
    return np.random.RandomState(0).standard_normal(POOL_SIZE).astype(np.float32)


def default_spread(name: str, shape: list[int]) -> tuple[float, float]:
    """Mean and deviation that keep activations near unit size."""
    if len(shape) >= 2 and math.prod(shape) > max(shape):
        return 0.0, math.prod(shape[1:]) ** -0.5
    if re.search(r"(weight|scale|gamma)$", name):
        return 1.0, 0.1
    return 0.0, 0.02


def tensor_chunks(name: str, spec: dict, manifest: dict) -> Iterator[bytes]:
    """A tensor's bytes: the pool from an offset that its name picks, wrapping round."""
    if "base64" in spec:
        yield base64.b64decode(spec["base64"])
        return
    mean, deviation = default_spread(name, spec["shape"])
    for pattern, spread in manifest.get("spreads", {}).items():
        if re.search(pattern, name):
            mean, deviation = spread
    start = zlib.crc32((manifest.get("salt", "") + name).encode()) % POOL_SIZE
    left = math.prod(spec["shape"])
    while left:
        values = torch.from_numpy(pool()[start : start + left])
        yield (values * deviation + mean).to(DTYPES[spec["dtype"]]).view(torch.uint8).numpy().tobytes()
        start, left = 0, left - len(values)


def make(name: str, models: Path, manifests: Path = MANIFESTS) -> Path:
    """Write one manifest's safetensors file, a tensor at a time, unless it is already there."""
    manifest = json.loads(gzip.decompress((manifests / f"{name}.json.gz").read_bytes()))
    target = models / manifest["file"]
    if target.exists():
        return target
    tensors = sorted(manifest["tensors"].items(), key=lambda item: -DTYPES[item[1]["dtype"]].itemsize)
    header: dict = {"__metadata__": manifest["metadata"]} if "metadata" in manifest else {}
    offset = 0
    for key, spec in tensors:
        size = math.prod(spec["shape"]) * DTYPES[spec["dtype"]].itemsize
        header[key] = {"dtype": spec["dtype"], "shape": spec["shape"], "data_offsets": [offset, offset + size]}
        offset += size
    encoded = json.dumps(header).encode()
    encoded += b" " * (-len(encoded) % 8)
    target.parent.mkdir(parents=True, exist_ok=True)
    partial = target.with_suffix(".partial")
    with partial.open("wb") as out:
        out.write(struct.pack("<Q", len(encoded)) + encoded)
        for key, spec in tensors:
            out.writelines(tensor_chunks(key, spec, manifest))
    return partial.rename(target)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("models", type=Path, help="the server's models folder")
    parser.add_argument("names", nargs="+", help="manifest names")
    options = parser.parse_args()
    for manifest_name in options.names:
        print(make(manifest_name, options.models))
