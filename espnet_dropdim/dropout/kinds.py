"""Noises on (batch, time, dim) tensors."""

import torch
from torch import Tensor

from espnet_dropdim.dropout.base import Noise, RateNoise, checked_count
from espnet_dropdim.errors import UserError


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


class DropDimRandom(RateNoise):
    """Drop each embedding dimension with probability `rate`, at every time step of a sample."""

    def forward(self, x: Tensor) -> Tensor:
        rate = self.rate * self.strength
        if rate == 0:
            return x
        return drop_and_rescale(x, torch.rand(_per_sample(x, x.size(-1)), device=x.device) >= rate)


class DropDimSpan(Noise):
    """Drop one run of 0 to `max_span` adjacent dimensions, at every time step of a sample."""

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


class Bernoulli(RateNoise):
    """Ordinary dropout. At DropDim's place it is the paper's dropout*."""

    def forward(self, x: Tensor) -> Tensor:
        rate = self.rate * self.strength
        if rate == 0:
            return x
        if x.device.type != "cpu":
            return torch.nn.functional.dropout(x, rate)
        # torch's CPU dropout spends one draw on each element. Cutting each 64-bit draw in four is
        # several times faster, and rounds the rate down to a multiple of 2 ** -16.
        dropped = int(rate * 2**16)
        draws = torch.empty((x.numel() + 3) // 4, dtype=torch.int64).random_(-(2**63), None)
        draws = draws.view(torch.int16)[: x.numel()].view(x.shape)
        keep = draws.ge_(dropped - 2**15).to(torch.promote_types(x.dtype, torch.float32))
        return (x * keep.mul_(2**16 / (2**16 - dropped))).to(x.dtype)
