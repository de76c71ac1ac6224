"""The linear layer, which is nearly all of a Transformer's arithmetic, on the CPU's best kernels."""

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


class Linear(nn.Linear):
    def forward(self, x: Tensor) -> Tensor:
        if (
            USE_ONEDNN
            and x.is_cpu
            and x.dtype == torch.float32
            and x.numel() * self.out_features >= ONEDNN_FROM
            and not (torch.is_autocast_enabled("cpu") or torch.compiler.is_compiling())
        ):
            return _OneDnnLinear.apply(x, self.weight, self.bias)
        return nn.functional.linear(x, self.weight, self.bias)


def adopt_linear_layers(network: nn.Module) -> None:
    """Replace each of torch's linear layers with ours, on the same parameters."""
    for parent in list(network.modules()):
        for name, stock in parent.named_children():
            if type(stock) is nn.Linear:
                ours = Linear(stock.in_features, stock.out_features, device="meta")  # which draws no random number
                ours.weight, ours.bias = stock.weight, stock.bias
                parent.add_module(name, ours)
