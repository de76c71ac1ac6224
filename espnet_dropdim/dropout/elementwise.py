"""Ordinary dropout, with a faster draw on a CPU, where torch's generator spends a slow call on each element."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

LEVELS = 2**16  # of one draw; the rate is rounded down to a multiple of 1 / LEVELS
_INTEGERS = {2: torch.int16, 4: torch.int32, 8: torch.int64}  # by size in bytes


def _draws_its_own(x: Tensor) -> bool:
    return x.is_cpu and not torch.compiler.is_compiling()


def dropout_scale(x: Tensor, rate: float) -> float:
    """What `dropout` multiplies the kept elements of x by."""
    return LEVELS / (LEVELS - int(rate * LEVELS)) if _draws_its_own(x) else 1 / (1 - rate)


def _masked(x: Tensor, keep: Tensor, scale: float) -> Tensor:
    """Multiplying a number's bits by 0 or 1 needs no conversion of the mask to floating point."""
    return (x.view(_INTEGERS[x.element_size()]) * keep).view(x.dtype).mul_(scale)


class _CpuDropout(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, rate: float) -> Tensor:
        bits = np.random.SFC64(int(torch.randint(2**62, ()))).random_raw((x.numel() + 3) // 4)
        draws = torch.from_numpy(bits.view(np.int16))[: x.numel()].view(x.shape)  # four from each random number
        keep, ctx.scale = draws.ge_(int(rate * LEVELS) - LEVELS // 2), dropout_scale(x, rate)
        ctx.save_for_backward(keep)
        return _masked(x, keep, ctx.scale)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None]:
        return _masked(grad, ctx.saved_tensors[0], ctx.scale), None


def dropout(x: Tensor, rate: float) -> Tensor:
    if rate == 0:
        return x
    return _CpuDropout.apply(x, rate) if _draws_its_own(x) and rate < 1 else torch.nn.functional.dropout(x, rate)
