"""The noises at each sub-block of one forward pass. Masks that hold for a whole sample are drawn together."""

import itertools
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor, nn

from espnet_dropdim.dropout import Noise, PerSampleNoise
from espnet_dropdim.nets.transformer.packing import Packing

Transform = Callable[[Tensor], Tensor]


class Sites(NamedTuple):
    """Of one sub-block."""

    block_input: Transform
    after_residual: Transform


def _unchanged(x: Tensor) -> Tensor:
    return x


def _on_padded_batch(noise: nn.Module, packing: Packing, x: Tensor) -> Tensor:
    return packing.pack(noise(packing.pad(x)))


def _uses(noise: nn.Module, count: int, x: Tensor, packing: Packing) -> list[Transform]:
    if not isinstance(noise, Noise) or (noise.from_user and noise.training):  # any module that takes (batch, time, dim)
        return [_unchanged if isinstance(noise, nn.Identity) else partial(_on_padded_batch, noise, packing)] * count
    if not noise.training:
        return [_unchanged] * count
    if not (isinstance(noise, PerSampleNoise) and noise.per_sample):
        return [noise] * count
    masks = noise.masks(packing.batch * count, x)
    if masks is None:
        return [_unchanged] * count
    masks = packing.spread(masks.view(packing.batch, count, -1))
    return [partial(torch.mul, other=mask) for mask in masks.unbind(-2)]


def draw_noises(noises: Sequence[nn.Module], x: Tensor, packing: Packing) -> list[Transform]:
    """For each of `noises`, the function that applies it once to a tensor like x, which `packing` has packed."""
    return [use for noise, run in itertools.groupby(noises) for use in _uses(noise, len(list(run)), x, packing)]
