"""Textual inversion (Gal et al. 2022): learned vectors that stand in a prompt like tokens."""

from pathlib import Path

from torch import Tensor

from comfy_models.weights import ModelFileError, map_file


def read_embedding(path: Path, encoder: str) -> Tensor:
    """[vectors, width] for the named encoder, or whatever vectors the file holds if it names none."""
    content = map_file(path)
    content = content.get("string_to_param", content)
    vectors = content.get(encoder, next(iter(content.values()), None))
    if not isinstance(vectors, Tensor) or vectors.ndim not in (1, 2):
        raise ModelFileError(path, "it is not a text embedding.")
    return vectors.detach().float().reshape(-1, vectors.shape[-1])
