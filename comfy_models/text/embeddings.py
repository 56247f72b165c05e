"""Textual inversion (Gal et al. 2022): learned vectors that stand in a prompt like tokens."""

from pathlib import Path

import torch
from torch import Tensor

from comfy_models.weights import ModelFileError, map_file


def read_embedding(path: Path, encoder: str) -> Tensor:
    """[vectors, width] for the named encoder, or whatever vectors the file holds if it names none."""
    content = map_file(path)
    content = dict(content.get("string_to_param", content))
    if any(name.startswith("bundle_emb.") for name in map(str, content)):  # Several, to be used together.
        parts = [content[name] for name in content if name.endswith((".string_to_param.*", f".{encoder}"))]
    else:
        parts = [content.get(encoder, next(iter(content.values()), None))]
    if not parts or not all(isinstance(part, Tensor) and part.ndim in (1, 2) for part in parts):
        raise ModelFileError(path, "it is not a text embedding.")
    return torch.cat([torch.atleast_2d(part.detach().float()) for part in parts])
