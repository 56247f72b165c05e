"""A network that is not loaded yet: small enough to keep in any cache."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Generic, Literal

import torch

from comfy_models.weights import M, ModelFileError, Weights, fill, map_file, outline

Role = Literal["denoiser", "text", "vae"]
QUANTISATION_SUFFIXES = (".scale_weight", ".weight_scale", ".comfy_quant", ".absmax")


@dataclass(frozen=True)
class WeightFile:
    path: Path = field(repr=False)
    version: Hashable  # Changes when the file does.


@dataclass(frozen=True)
class Network(Generic[M]):
    file: WeightFile
    name: str
    role: Role
    select: Callable[[Weights], Weights]  # Picks its weights out of the file, under the module's names.
    build: Callable[[Weights], M]  # Makes the module, reading only shapes.

    @property
    def key(self) -> Hashable:
        return self.file, self.name

    def load(self, device: torch.device, dtype: torch.dtype, make_room: Callable[[int], None]) -> M:
        content = map_file(self.file.path)
        try:
            if not (weights := self.select(content)):
                raise ValueError("there are no weights at all")
            if any(name.endswith(QUANTISATION_SUFFIXES) for name in weights):
                raise ValueError("the weights are quantised, which is not supported")
            module = outline(lambda: self.build(weights))
            make_room(sum(parameter.numel() for parameter in module.parameters()) * dtype.itemsize)
            return fill(module, weights, device, dtype)
        except KeyError as error:
            raise ModelFileError(self.file.path, f"its {self.name} lacks {error}.") from None
        except ValueError as error:
            raise ModelFileError(self.file.path, f"in its {self.name}, {error}.") from None
