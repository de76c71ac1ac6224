"""Linear layers in 8-bit integers, for decoding on a CPU."""

import torch
from torch import Tensor, nn

from espnet_dropdim.nets.linear import JoinedLinear, Linear
from espnet_dropdim.support.errors import UserError

_CPU = torch.cpu.get_capabilities()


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
            if type(child) in (nn.Linear, Linear, JoinedLinear):
                setattr(module, name, Int8Linear(child))  # type: ignore[arg-type]
