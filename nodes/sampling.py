"""Nodes that denoise latents."""

from typing import Annotated, Literal

import comfy_models
from execution.declare import Range, node
from nodes.types import Conditioning, Fraction, Latent, Model, UsesPreviews

SamplerName = Literal["euler", "euler_ancestral", "heun", "dpmpp_2m", "ddpm", "lcm", "ddim"]
SchedulerName = Literal[
    "simple", "sgm_uniform", "karras", "exponential", "ddim_uniform", "beta", "normal", "linear_quadratic", "kl_optimal"
]


@node("KSampler", category="model/sampling")
def sample(
    *,
    model: Model,
    seed: Annotated[int, Range(0, 2**64 - 1, control_after_generate=True)] = 0,
    steps: Annotated[int, Range(1, 10_000)] = 20,
    cfg: Annotated[float, Range(0.0, 100.0, step=0.1, round=0.01)] = 8.0,
    sampler_name: SamplerName,
    scheduler: SchedulerName,
    positive: Conditioning,
    negative: Conditioning,
    latent_image: Latent,
    denoise: Fraction = 1.0,
    previews: UsesPreviews,
) -> Latent:
    """Adds noise to a latent and removes it step by step, towards the positive prompt and away from the negative."""
    sketch = model.family.latents.sketch
    samples = comfy_models.sampling.sample(
        model,
        latent_image["samples"],
        positive,
        negative,
        seed=seed,
        steps=steps,
        cfg=cfg,
        sampler=sampler_name,
        scheduler=scheduler,
        denoise=denoise,
        on_step=lambda step, total, denoised: previews.report(step, total, lambda: sketch(denoised)),
    )
    return {**latent_image, "samples": samples}
