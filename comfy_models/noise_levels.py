"""The noise levels that a model was trained on, and what its output means."""

from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

LAST_SIGNAL = 4.8973451890853435e-08  # Stands in for zero, which would make the highest noise level infinite.


@dataclass(frozen=True)
class NoiseLevels:
    """One sigma for each timestep, rising. The model predicts the noise, or else the velocity."""

    sigmas: Tensor
    log_sigmas: Tensor
    predicts_velocity: bool = False

    @classmethod
    def stable_diffusion(cls, predicts_velocity: bool = False, zero_terminal_snr: bool = False) -> Self:
        betas = torch.linspace(0.00085**0.5, 0.012**0.5, 1000, dtype=torch.float64) ** 2
        signal = torch.cumprod(1 - betas, dim=0)
        if zero_terminal_snr:  # Lin et al. 2023
            amplitude = signal.sqrt()
            signal = ((amplitude - amplitude[-1]) * amplitude[0] / (amplitude[0] - amplitude[-1])) ** 2
            signal[-1] = LAST_SIGNAL
        sigmas = ((1 - signal) / signal).sqrt()
        return cls(sigmas.float(), sigmas.log().float(), predicts_velocity)

    @property
    def lowest(self) -> float:
        return float(self.sigmas[0])

    @property
    def highest(self) -> float:
        return float(self.sigmas[-1])

    # The next two work in float32. A sigma halfway between two timesteps is common, and rounding decides between them.

    def timestep(self, sigma: float) -> int:
        return int((torch.tensor(sigma).log() - self.log_sigmas).abs().argmin())

    def sigma(self, timesteps: Tensor) -> Tensor:
        below, above = self.log_sigmas[timesteps.floor().long()], self.log_sigmas[timesteps.ceil().long()]
        return ((1 - timesteps.frac()) * below + timesteps.frac() * above).exp()

    def add_noise(self, latents: Tensor, noise: Tensor, sigma: float) -> Tensor:
        is_top = sigma >= self.highest * (1 - 1e-5)
        return latents + noise * ((1 + sigma**2) ** 0.5 if is_top else sigma)

    def model_input(self, x: Tensor, sigma: float) -> Tensor:
        return x / (1 + sigma**2) ** 0.5

    def denoised(self, x: Tensor, output: Tensor, sigma: float) -> Tensor:
        if self.predicts_velocity:
            return x / (1 + sigma**2) - output * (sigma / (1 + sigma**2) ** 0.5)
        return x - output * sigma
