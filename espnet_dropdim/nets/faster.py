"""Faster stand-ins for the modules that ESPnet's networks are built from, on the same parameters."""

from typing import Any

from torch import Tensor, nn

from espnet_dropdim.dropout.elementwise import dropout
from espnet_dropdim.nets.convolutions import Conv1d, SubsamplingConvolutions
from espnet_dropdim.nets.linear import Linear


class Dropout(nn.Dropout):
    def forward(self, x: Tensor) -> Tensor:
        return dropout(x, self.p) if self.training else x


def _stand_in(parent: nn.Module, stock: nn.Module) -> nn.Module | None:
    if type(stock) is nn.Linear:
        ours = Linear(stock.in_features, stock.out_features, device="meta")  # which draws no random number
        ours.weight, ours.bias = stock.weight, stock.bias
        return ours
    if type(stock) is nn.Conv1d and stock.padding_mode == "zeros" and not isinstance(stock.padding, str):
        sizes: Any = stock.kernel_size, stock.stride, stock.padding, stock.dilation, stock.groups
        conv = Conv1d(stock.in_channels, stock.out_channels, *sizes, device="meta")  # type: ignore[misc]
        conv.weight, conv.bias = stock.weight, stock.bias
        return conv
    if type(stock).__name__ == "Swish":
        return nn.SiLU()
    if type(stock) is nn.Dropout:
        return Dropout(stock.p)
    subsamples = type(parent).__name__ in {f"Conv2dSubsampling{factor}" for factor in ("", 1, 2, 6, 8)}
    if subsamples and type(stock) is nn.Sequential and stock is parent.conv:
        return SubsamplingConvolutions(*stock)
    return None


def use_faster_modules(network: nn.Module) -> None:
    for parent in list(network.modules()):
        for name, stock in parent.named_children():
            if (ours := _stand_in(parent, stock)) is not None:
                parent.add_module(name, ours)
