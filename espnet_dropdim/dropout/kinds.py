"""Noises on (batch, time, dim) tensors."""

from functools import cache

import torch
from torch import Tensor

from espnet_dropdim.dropout.base import PerSampleNoise, RateNoise, checked_count
from espnet_dropdim.dropout.elementwise import dropout
from espnet_dropdim.support.errors import UserError


def rescaled(keep: Tensor, dim: int = -1) -> Tensor:
    """Algorithm 1, lines 7 and 8: the mask `keep`, of zeros and ones, scaled by size / kept along `dim`.

    A mask that would drop everything drops nothing.
    """
    return (keep / keep.mean(dim, keepdim=True)).nan_to_num_(1)


class DropDimRandom(RateNoise, PerSampleNoise):
    """Drop each embedding dimension with probability `rate`, at every time step of a sample."""

    def draw(self, masks: Tensor) -> Tensor | None:
        rate = self.rate * self.strength
        return rescaled(masks.uniform_().ge_(rate)) if rate else None


class Variational(RateNoise, PerSampleNoise):
    """Gal and Ghahramani 2016: DropDim(random)'s mask, scaled by 1 / (1 − rate) instead of by what it kept."""

    def draw(self, masks: Tensor) -> Tensor | None:
        rate = self.rate * self.strength
        return masks.uniform_().ge_(rate) / (1 - rate) if rate else None


@cache
def _dimensions(width: int, device: torch.device) -> Tensor:
    return torch.arange(width, dtype=torch.float32, device=device)


class DropDimSpan(PerSampleNoise):
    """Drop one run of 0 to `max_span` adjacent dimensions, at every time step of a sample."""

    def __init__(self, max_span: int, schedule: str = "constant") -> None:
        super().__init__(schedule)
        self.max_span = checked_count(max_span, "max_span", 0)

    def check_width(self, width: int) -> None:
        if self.max_span > width:
            raise UserError(f"max_span must be from 0 to the model's width, {width}, not {self.max_span}")

    def draw(self, masks: Tensor) -> Tensor | None:
        """A span is three numbers, so the host draws it."""
        max_span = round(self.max_span * self.strength)
        if max_span == 0:
            return None
        samples, width = masks.shape
        self.check_width(width)
        length = torch.randint(max_span + 1, (samples, 1)) % width  # a span over everything drops nothing
        start = torch.randint(2**62, (samples, 1)) % (width - length + 1)
        spans = torch.stack([start, start + length, width / (width - length).to(masks.dtype)])
        first, end, scale = spans.to(masks.device, non_blocking=True)
        dims = _dimensions(width, masks.device)
        return ((dims < first) | (dims >= end)) * scale


class Gaussian(RateNoise):
    """Multiply each element by N(1, rate / (1 − rate)), which has ordinary dropout's mean and variance."""

    def forward(self, x: Tensor) -> Tensor:
        rate = self.rate * self.strength
        if rate == 0:
            return x
        return (x * torch.empty(x.shape, device=x.device).normal_(1, (rate / (1 - rate)) ** 0.5)).to(x.dtype)


class Bernoulli(RateNoise):
    """Ordinary dropout. At DropDim's place it is the paper's dropout*."""

    def forward(self, x: Tensor) -> Tensor:
        return dropout(x, self.rate * self.strength)
