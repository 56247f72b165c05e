"""Converts between pictures and latents."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from comfy_models.autoencoder import Autoencoder
from comfy_models.device import Device
from comfy_models.network import Network


@dataclass(frozen=True)
class Vae:
    """Pictures are [batch, height, width, channels] in 0..1. Results are float32, on the CPU."""

    network: Network[Autoencoder]
    device: Device
    scale: int = 8

    def decode(self, latents: Tensor) -> Tensor:
        pictures = self._each(latents, Autoencoder.decode).movedim(1, -1)
        with torch.inference_mode():
            return pictures.add_(1).div_(2).clamp_(0, 1).contiguous()

    def encode(self, pictures: Tensor) -> Tensor:
        height, width = pictures.shape[1:3]
        if min(height, width) < self.scale:
            raise ValueError(f"A picture of {width}x{height} is too small: each side needs {self.scale} pixels.")
        for axis, length in ((1, height), (2, width)):
            excess = length % self.scale
            pictures = pictures.narrow(axis, excess // 2, length - excess)
        return self._each(pictures[..., :3].movedim(-1, 1) * 2 - 1, Autoencoder.encode).contiguous()

    def _each(self, batch: Tensor, convert: Callable[[Autoencoder, Tensor], Tensor]) -> Tensor:
        """One sample at a time, so that device memory does not grow with the batch."""
        where, dtype = self.device.where, self.device.dtypes["vae"]

        def work(module: Autoencoder) -> Tensor:
            samples = (sample.to(where, dtype, memory_format=torch.channels_last) for sample in batch.split(1))
            return torch.cat([convert(module, sample).float().cpu() for sample in samples])

        return self.device.run(self.network, work)
