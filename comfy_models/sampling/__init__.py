"""Turns noise into latents."""

from comfy_models.sampling.loop import sample

__all__ = ["sample"]
