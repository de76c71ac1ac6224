"""The linear layer, which is nearly all of a Transformer's arithmetic, on the CPU's best kernels."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

_CPU = torch.cpu.get_capabilities()
# torch sends float32 products to MKL, which leaves AVX-512 unused on AMD's processors. oneDNN uses it.
USE_ONEDNN = bool(_CPU.get("avx512_f") and "AMD" in _CPU.get("cpu_name", "") and torch.backends.mkldnn.is_available())
ONEDNN_FROM = 2**22  # multiplications; a smaller product gains less than oneDNN takes to start


def _onednn(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    return torch.ops.mkldnn._linear_pointwise(x, weight, bias, "none", [], "")


class _OneDnnLinear(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        ctx.save_for_backward(x, weight)
        return _onednn(x, weight, bias)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        (x, weight), needed = ctx.saved_tensors, ctx.needs_input_grad
        rows = grad.reshape(-1, grad.size(-1))
        return (
            _onednn(grad.contiguous(), weight.t()) if needed[0] else None,
            _onednn(rows.t(), x.reshape(-1, x.size(-1)).t()) if needed[1] else None,
            rows.sum(0) if needed[2] else None,
        )


def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    if (
        USE_ONEDNN
        and x.is_cpu
        and x.dtype == torch.float32
        and x.numel() * len(weight) >= ONEDNN_FROM
        and not (torch.is_autocast_enabled("cpu") or torch.compiler.is_compiling())
    ):
        return _OneDnnLinear.apply(x, weight, bias)
    return nn.functional.linear(x, weight, bias)


class Linear(nn.Linear):
    def __init__(self, *args: Any, **options: Any) -> None:
        super().__init__(*args, **options)
        self.copies: list[Tensor] = []  # of the weight and bias in half precision, during a training step

    def forward(self, x: Tensor) -> Tensor:
        return linear(x, *(self.copies or (self.weight, self.bias)))


class JoinedLinear(nn.Module):
    """Linear layers that read the same input, as one product with their outputs side by side.

    The parameters stay with those layers, and so keep their names in a checkpoint.
    """

    def __init__(self, parts: Sequence[nn.Linear]) -> None:
        super().__init__()
        self.parts = tuple(parts)
        self.in_features, self.out_features = parts[0].in_features, sum(part.out_features for part in parts)
        self.copies: list[Tensor] = []

    @property
    def weight(self) -> Tensor:
        return torch.cat([part.weight for part in self.parts])

    @property
    def bias(self) -> Tensor:
        return torch.cat([part.bias for part in self.parts])

    def forward(self, x: Tensor) -> Tensor:
        return linear(x, *(self.copies or (self.weight, self.bias)))
