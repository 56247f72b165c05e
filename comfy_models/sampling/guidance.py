"""Classifier-free guidance (Ho and Salimans 2022), written once for every family."""

from collections.abc import Sequence

import torch
from torch import Tensor

from comfy_models.blocks.denoiser import Denoiser
from comfy_models.model import Conditioning, Model

BATCH_CELLS = 8 * 128 * 128  # Latent cells in one evaluation; past this, joining passes only costs memory.


class Guide:
    """Denoises latents of one shape. Whatever no step changes is computed here, once."""

    def __init__(
        self,
        model: Model,
        denoiser: Denoiser,
        shape: torch.Size,
        positive: Conditioning,
        negative: Conditioning,
        cfg: float,
    ) -> None:
        self._levels, self._denoiser, self._dtype = model.levels, denoiser, model.device.dtypes["denoiser"]
        # The guided output is a weighted sum of passes, in which each side's conditions are averaged.
        sides = [(positive, cfg), (negative, 1 - cfg)]
        passes = [
            (
                share / len(side),
                [self._place(tensor, shape[0], model) for tensor in model.family.inputs(text, others, shape)],
            )
            for side, share in sides
            for text, others in side
            if share
        ]
        self._batches = [
            ([share for share, _ in group], denoiser.prepare(*map(torch.cat, zip(*(i for _, i in group), strict=True))))
            for group in join(passes, max(BATCH_CELLS // (shape[0] * shape[2:].numel()), 1))
        ]

    def __call__(self, x: Tensor, sigma: float) -> Tensor:
        scaled, timestep = self._levels.model_input(x, sigma).to(self._dtype), self._levels.timestep(sigma)
        guided = torch.zeros_like(x)
        for shares, prepared in self._batches:
            batch = torch.cat([scaled] * len(shares))
            outputs = self._denoiser.predict(batch, x.new_full([len(batch)], timestep), *prepared)
            for share, output in zip(shares, outputs.float().split(len(x)), strict=True):
                guided.add_(output, alpha=share)
        return self._levels.denoised(x, guided, sigma)

    def _place(self, tensor: Tensor, batch: int, model: Model) -> Tensor:
        return tensor[torch.arange(batch) % len(tensor)].to(model.device.where, self._dtype)


Pass = tuple[float, list[Tensor]]


def join(passes: Sequence[Pass], limit: int) -> list[list[Pass]]:
    """Passes whose inputs have the same shapes, at most `limit` together."""
    alike: dict[tuple[torch.Size, ...], list[Pass]] = {}
    for share, inputs in passes:
        alike.setdefault(tuple(tensor.shape for tensor in inputs), []).append((share, inputs))
    return [group[start : start + limit] for group in alike.values() for start in range(0, len(group), limit)]
