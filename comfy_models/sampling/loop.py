"""Drives a sampler with a guided model."""

from collections.abc import Callable

import torch
from torch import Tensor

from comfy_models.blocks.denoiser import Denoiser
from comfy_models.device import require_finite
from comfy_models.model import Conditioning, Model
from comfy_models.sampling.guidance import Guide, plan_passes
from comfy_models.sampling.samplers import SAMPLERS, Sampling
from comfy_models.sampling.schedulers import schedule

ACTIVATIONS_PER_CELL = 10_000  # A rough peak for one guidance pass.
OnStep = Callable[[int, int, Tensor], None]  # Steps done, steps in all, and the denoised latent so far.


def sample(
    model: Model,
    latents: Tensor,
    positive: Conditioning,
    negative: Conditioning,
    *,
    seed: int,
    steps: int,
    cfg: float,
    sampler: str,
    scheduler: str,
    denoise: float,
    on_step: OnStep,
) -> Tensor:
    """Latents go in and come out in the VAE's units, on the CPU."""
    if not (sigmas := schedule(model.levels, scheduler, steps, denoise)):
        return latents
    scale = model.family.latents.scale
    # Drawn on the CPU, so that a seed starts from the same noise on every device.
    noise = torch.randn(latents.shape, generator=torch.Generator().manual_seed(seed))
    start = model.levels.add_noise(latents * scale, noise, sigmas[0])

    def work(denoiser: Denoiser) -> Tensor:
        guide = Guide(model, denoiser, latents.shape, plan_passes(positive, negative, cfg, model.family.repeats_text))
        sampling = SAMPLERS[sampler](start.to(model.device.where), sigmas, seed)
        return require_finite(drive(sampling, guide, len(sigmas) - 1, on_step).cpu(), model.network) / scale

    return model.device.run(model.network, work, len(latents) * latents.shape[2:].numel() * ACTIVATIONS_PER_CELL)


def drive(sampling: Sampling, guide: Callable[[Tensor, float], Tensor], steps: int, on_step: OnStep) -> Tensor:
    query, reported = next(sampling), 0
    while True:
        denoised = guide(query.x, query.sigma)
        if query.step >= reported:
            reported = query.step + 1
            if not denoised.is_cpu:  # Or progress and cancelling would run far ahead of the device.
                torch.accelerator.synchronize(denoised.device)
            on_step(reported, steps, denoised)
        try:
            query = sampling.send(denoised)
        except StopIteration as finished:
            return finished.value
