"""Latent spaces, and latents as files."""

from collections.abc import Mapping
from dataclasses import dataclass

import safetensors.torch
import torch
from torch import Tensor

Colour = tuple[float, float, float]


@dataclass(frozen=True)
class LatentFormat:
    scale: float  # From the VAE's units to the denoiser's.
    colours: tuple[Colour, ...]  # What each channel adds to red, green and blue.
    colour_bias: Colour = (0.0, 0.0, 0.0)

    def sketch(self, latents: Tensor) -> Tensor:
        """A rough [height, width, 3] picture in 0..1 of the first latent, from the denoiser's units."""
        colours = latents[0].movedim(0, -1).float().cpu() @ torch.tensor(self.colours) + torch.tensor(self.colour_bias)
        return (colours + 1) / 2


def empty(batch: int, channels: int, height: int, width: int) -> Tensor:
    return torch.zeros(batch, channels, height, width)


def to_bytes(latents: Tensor, metadata: Mapping[str, str]) -> bytes:
    tensors = {"latent_tensor": latents.contiguous(), "latent_format_version_0": torch.empty(0)}
    return safetensors.torch.save(tensors, dict(metadata) or None)
