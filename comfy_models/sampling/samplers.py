"""Samplers step a noisy latent down a list of sigmas.

Each is a generator that yields a Query and is sent the denoised latent. It owns no loop over a model, so whoever
drives it can report progress, stop, or answer the queries of several runs in one batch.
"""

import math
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from itertools import pairwise
from typing import NamedTuple

import torch
from torch import Tensor


class Query(NamedTuple):
    step: int
    x: Tensor
    sigma: float


Sampling = Generator[Query, Tensor, Tensor]
Sampler = Callable[[Tensor, Sequence[float], int], Sampling]


def fresh_noise(like: Tensor, seed: int) -> Iterator[Tensor]:
    # On the CPU the seed itself has already made the starting noise.
    generator = torch.Generator(like.device).manual_seed((seed + like.is_cpu) % 2**64)
    while True:
        yield torch.randn(like.shape, dtype=like.dtype, device=like.device, generator=generator)


def move(x: Tensor, denoised: Tensor, sigma: float, target: float) -> Tensor:
    """Along the straight line to the denoised latent, until the noise level is `target`."""
    return torch.lerp(denoised, x, target / sigma)


def euler(x: Tensor, sigmas: Sequence[float], seed: int) -> Sampling:
    """Karras et al. 2022, algorithm 1 without its correction."""
    for step, (sigma, target) in enumerate(pairwise(sigmas)):
        x = move(x, (yield Query(step, x, sigma)), sigma, target)
    return x


def euler_ancestral(x: Tensor, sigmas: Sequence[float], seed: int) -> Sampling:
    """Ho et al. 2020: step below the next level, and make up the difference with fresh noise."""
    noise = fresh_noise(x, seed)
    for step, (sigma, target) in enumerate(pairwise(sigmas)):
        kept = target**2 / sigma
        x = move(x, (yield Query(step, x, sigma)), sigma, kept)
        if target:
            x = x + next(noise) * math.sqrt(max(target**2 - kept**2, 0))
    return x


def heun(x: Tensor, sigmas: Sequence[float], seed: int) -> Sampling:
    """Karras et al. 2022, algorithm 1."""
    for step, (sigma, target) in enumerate(pairwise(sigmas)):
        slope = (x - (yield Query(step, x, sigma))) / sigma
        if target:
            guess = x + slope * (target - sigma)
            slope = (slope + (guess - (yield Query(step, guess, target))) / target) / 2
        x = x + slope * (target - sigma)
    return x


def dpmpp_2m(x: Tensor, sigmas: Sequence[float], seed: int) -> Sampling:
    """Lu et al. 2022, DPM-Solver++(2M): extrapolate the denoised latent, in log sigma, to the middle of the step."""
    previous = None
    for step, (sigma, target) in enumerate(pairwise(sigmas)):
        estimate = denoised = yield Query(step, x, sigma)
        if previous is not None and target and sigmas[step - 1] != sigma:
            reach = math.log(sigma / target) / math.log(sigmas[step - 1] / sigma) / 2
            estimate = denoised + (denoised - previous) * reach
        x, previous = move(x, estimate, sigma, target), denoised
    return x


def lcm(x: Tensor, sigmas: Sequence[float], seed: int) -> Sampling:
    """Luo et al. 2023: denoise fully, then add all of the next level's noise."""
    noise = fresh_noise(x, seed)
    for step, (sigma, target) in enumerate(pairwise(sigmas)):
        x = yield Query(step, x, sigma)
        if target:
            x = x + next(noise) * target
    return x


SAMPLERS: Mapping[str, Sampler] = {
    "euler": euler,
    "euler_ancestral": euler_ancestral,
    "heun": heun,
    "dpmpp_2m": dpmpp_2m,
    "ddpm": euler_ancestral,
    "lcm": lcm,
    "ddim": euler,
}
