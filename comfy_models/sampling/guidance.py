"""Classifier-free guidance (Ho and Salimans 2022), written once for every family."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from comfy_models.blocks.denoiser import Denoiser
from comfy_models.model import Conditioning, Model

BATCH_CELLS = 8 * 128 * 128  # Latent cells in one evaluation; past this, joining passes only costs memory.
MAX_REPEATS = 4


@dataclass(frozen=True)
class Pass:
    """One evaluation of the model. The guided output is the sum of the passes, each times its share."""

    share: float
    text: Tensor
    conditions: Mapping[str, Any]


def plan_passes(positive: Conditioning, negative: Conditioning, cfg: float, repeats_text: bool) -> list[Pass]:
    sides = [(positive, cfg), (negative, 1 - cfg)]
    passes = [Pass(share / len(side), text, others) for side, share in sides for text, others in side if share]
    lengths = [each.text.shape[1] for each in passes]
    if repeats_text and (common := math.lcm(*lengths)) <= MAX_REPEATS * min(lengths):  # So that they fit one batch.
        return [Pass(p.share, p.text.repeat(1, common // p.text.shape[1], 1), p.conditions) for p in passes]
    return passes


def join(passes: Sequence[Pass], limit: int) -> list[list[Pass]]:
    """Passes whose texts have the same shape, at most `limit` together."""
    alike: dict[torch.Size, list[Pass]] = {}
    for each in passes:
        alike.setdefault(each.text.shape[1:], []).append(each)
    return [group[start : start + limit] for group in alike.values() for start in range(0, len(group), limit)]


class Guide:
    """Denoises latents of one shape. Whatever no step changes is computed here, once."""

    def __init__(self, model: Model, denoiser: Denoiser, shape: torch.Size, passes: Sequence[Pass]) -> None:
        self._model, self._denoiser, self._shape = model, denoiser, shape
        self._dtype = model.device.dtypes["denoiser"]
        groups = join(passes, max(BATCH_CELLS // (shape[0] * shape[2:].numel()), 1))
        self._batches = [(group, self._prepare(group)) for group in groups]

    def __call__(self, x: Tensor, sigma: float) -> Tensor:
        levels = self._model.levels
        scaled, timestep = levels.model_input(x, sigma).to(self._dtype), levels.timestep(sigma)
        guided = torch.zeros_like(x)
        for group, prepared in self._batches:
            batch = torch.cat([scaled] * len(group))
            outputs = self._denoiser.predict(batch, x.new_full([len(batch)], timestep), *prepared)
            for each, output in zip(group, outputs.float().split(len(x)), strict=True):
                guided.add_(output, alpha=each.share)
        return levels.denoised(x, guided, sigma)

    def _prepare(self, group: Sequence[Pass]) -> list[Tensor]:
        inputs = [self._model.family.inputs(each.text, each.conditions, self._shape) for each in group]
        return self._denoiser.prepare(*map(self._stack, zip(*inputs, strict=True)))

    def _stack(self, tensors: Sequence[Tensor]) -> Tensor:
        """One row for each latent of each pass, on the device."""
        rows = torch.cat([tensor[torch.arange(self._shape[0]) % len(tensor)] for tensor in tensors])
        return rows.to(self._model.device.where, self._dtype)
