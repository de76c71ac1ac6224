"""The linear layer, which is nearly all of a Transformer's arithmetic, on the CPU's best kernels."""

from typing import Any

import torch
from torch import Tensor, nn

from espnet_dropdim.support.errors import UserError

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
    for module in network.modules():
        if type(module) is nn.Linear:
            module.__class__ = Linear


class Int8Linear(nn.Module):
    """For decoding on a CPU. Each output unit and each input row has its own scale, so no row depends on its batch."""

    def __init__(self, linear: nn.Linear) -> None:
        super().__init__()
        # Without VNNI, two products are summed in 16 bits, which holds them only if the weights have 7.
        levels = 127 if _CPU.get("avx512_vnni") or _CPU.get("avx_vnni") else 63
        weight = linear.weight.detach().float()
        self.scales = weight.abs().amax(1).clamp_(min=1e-12) / levels
        self.zero_points = torch.zeros(len(weight), dtype=torch.long)
        rounded = (weight / self.scales.unsqueeze(1)).round()
        self.packed = torch.ops.onednn.qlinear_prepack(rounded.to(torch.int8), None)
        self.bias = torch.zeros(len(weight)) if linear.bias is None else linear.bias.detach().float()
        self.sums = rounded.sum(1) * self.scales

    def forward(self, x: Tensor) -> Tensor:
        rows = x.reshape(-1, x.size(-1))
        low = rows.amin(1, keepdim=True)
        step = (rows.amax(1, keepdim=True) - low).div_(255).clamp_(min=1e-12)
        levels = (rows - (low - step / 2)).mul_(1 / step).int().to(torch.uint8)  # rows ≈ low + step × levels
        y = torch.ops.onednn.qlinear_pointwise(
            levels, 1.0, 0, self.packed, self.scales, self.zero_points, None, 1.0, 0, torch.float32, "none", [], ""
        )
        return torch.addcmul(self.bias, y, step, out=y).addcmul_(low, self.sums).view(*x.shape[:-1], -1)


def quantise(network: nn.Module) -> None:
    if _CPU.get("architecture") != "x86_64" or not next(network.parameters()).is_cpu:
        raise UserError("precision int8 needs an x86-64 CPU and --ngpu 0")
    for module in list(network.modules()):
        for name, child in module.named_children():
            if type(child) in (nn.Linear, Linear):
                setattr(module, name, Int8Linear(child))  # type: ignore[arg-type]
