"""Noises on (batch, time, dim) tensors."""

import numpy as np
import torch
from torch import Tensor

from espnet_dropdim.dropout.base import Noise, RateNoise, checked_count
from espnet_dropdim.support.errors import UserError


def drop_and_rescale(x: Tensor, keep: Tensor, dim: int = -1) -> Tensor:
    """Algorithm 1, lines 7 and 8: apply the boolean mask `keep` and scale by size / kept along `dim`.

    The count is an integer and the scale at least float32, since the paper's count over the whole
    T × D mask overflows float16. A mask that would drop everything drops nothing.
    """
    keep = keep | ~keep.any(dim, keepdim=True)
    kept = keep.sum(dim, keepdim=True).to(torch.promote_types(x.dtype, torch.float32))
    return (x * (keep * (keep.size(dim) / kept))).to(x.dtype)


def _per_sample(x: Tensor, size: int) -> tuple[int, ...]:
    """The shape of a draw that is made once per sample and shared over time."""
    if x.dim() != 3:
        raise ValueError(f"DropDim takes a (batch, time, dim) tensor, not one of shape {tuple(x.shape)}")
    return (x.size(0), 1, size)


def draw_per_sample(x: Tensor) -> Tensor:
    """A uniform number for each sample and dimension."""
    return torch.rand(_per_sample(x, x.size(-1)), device=x.device)


class DropDimRandom(RateNoise):
    """Drop each embedding dimension with probability `rate`, at every time step of a sample."""

    per_sample = True

    def forward(self, x: Tensor) -> Tensor:
        rate = self.rate * self.strength
        if rate == 0:
            return x
        return drop_and_rescale(x, draw_per_sample(x) >= rate)


class Variational(RateNoise):
    """Gal and Ghahramani 2016: DropDim(random)'s mask, scaled by 1 / (1 − rate) instead of by what it kept."""

    per_sample = True

    def forward(self, x: Tensor) -> Tensor:
        rate = self.rate * self.strength
        if rate == 0:
            return x
        return (x * ((draw_per_sample(x) >= rate) / (1 - rate))).to(x.dtype)


class Gaussian(RateNoise):
    """Multiply each element by N(1, rate / (1 − rate)), which has ordinary dropout's mean and variance."""

    def forward(self, x: Tensor) -> Tensor:
        rate = self.rate * self.strength
        if rate == 0:
            return x
        return (x * torch.empty(x.shape, device=x.device).normal_(1, (rate / (1 - rate)) ** 0.5)).to(x.dtype)


class DropDimSpan(Noise):
    """Drop one run of 0 to `max_span` adjacent dimensions, at every time step of a sample."""

    per_sample = True

    def __init__(self, max_span: int, schedule: str = "constant") -> None:
        super().__init__(schedule)
        self.max_span = checked_count(max_span, "max_span", 0)

    def check_width(self, width: int) -> None:
        if self.max_span > width:
            raise UserError(f"max_span must be from 0 to the model's width, {width}, not {self.max_span}")

    def forward(self, x: Tensor) -> Tensor:
        max_span = round(self.max_span * self.strength)
        if max_span == 0:
            return x
        width = x.size(-1)
        self.check_width(width)
        length = torch.randint(max_span + 1, _per_sample(x, 1), device=x.device)
        start = torch.randint(2**62, length.shape, device=x.device) % (width - length + 1)
        dims = torch.arange(width, device=x.device)
        return drop_and_rescale(x, (dims < start) | (dims >= start + length))


def draw_dropped(x: Tensor, rate: float) -> tuple[Tensor, float]:
    """1 for each element of x that is dropped and 0 for the others, and the scale for those others.

    torch's CPU generator spends a slow draw on each element. Cutting a fast generator's 64-bit draws in four
    is many times quicker, and rounds the rate down to a multiple of 2 ** -16.
    """
    if not x.is_cpu or torch.compiler.is_compiling():
        return torch.rand_like(x, dtype=torch.float32) < rate, 1 / (1 - rate)
    dropped = int(rate * 2**16)
    bits = np.random.SFC64(int(torch.randint(2**62, ()))).random_raw((x.numel() + 3) // 4)
    draws = torch.from_numpy(bits.view(np.int16))[: x.numel()].view(x.shape)
    return draws.lt_(dropped - 2**15), 2**16 / (2**16 - dropped)


class Bernoulli(RateNoise):
    """Ordinary dropout. At DropDim's place it is the paper's dropout*."""

    def forward(self, x: Tensor) -> Tensor:
        rate = self.rate * self.strength
        if rate == 0:
            return x
        if not x.is_cpu or torch.compiler.is_compiling():
            return torch.nn.functional.dropout(x, rate)
        dropped, scale = draw_dropped(x, rate)
        return (x * torch.rsub(dropped.to(torch.promote_types(x.dtype, torch.float32)), scale, alpha=scale)).to(x.dtype)
