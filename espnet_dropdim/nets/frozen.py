"""Linear layers for decoding. Their weights no longer change, so they are joined, cast and laid out only once."""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor, nn

from espnet_dropdim.nets.linear import USE_ONEDNN, JoinedLinear, Linear
from espnet_dropdim.support.precision import onednn_has_bfloat16

Product = Callable[[Tensor], Tensor]
Prepare = Callable[[Tensor, Tensor | None], Product]  # from a weight and a bias
AnyLinear = Linear | JoinedLinear

USUAL_ROWS = 320  # of a search step, which oneDNN lays the weights out for


class FrozenLinear(nn.Module):
    """`prepare` makes the product from the weight and bias at the first call, since some layers are never called."""

    def __init__(self, linear: AnyLinear, prepare: Prepare) -> None:
        super().__init__()
        self._product: Product = partial(self._first_product, linear, prepare)

    def _first_product(self, linear: AnyLinear, prepare: Prepare, x: Tensor) -> Tensor:
        self._product = prepare(linear.weight.detach(), None if linear.bias is None else linear.bias.detach())
        return self._product(x)

    def forward(self, x: Tensor) -> Tensor:
        return self._product(x)


def _onednn_is_faster(weight: Tensor) -> bool:
    if not weight.is_cpu:
        return False
    if weight.dtype == torch.bfloat16:
        return onednn_has_bfloat16()
    return weight.dtype == torch.float32 and USE_ONEDNN


def _float_product(dtype: torch.dtype, weight: Tensor, bias: Tensor | None) -> Product:
    weight, bias = weight.to(dtype), None if bias is None else bias.to(dtype)
    if not _onednn_is_faster(weight):
        return lambda x: nn.functional.linear(x, weight, bias)
    packed = torch.ops.mkldnn._reorder_linear_weight(weight, USUAL_ROWS)
    return lambda x: torch.ops.mkldnn._linear_pointwise(x.to(dtype), packed, bias, "none", [], "")


def replace_modules(network: nn.Module, kind: type, replacement: Callable) -> None:
    for parent in list(network.modules()):
        for name, child in list(parent.named_children()):
            if isinstance(child, kind):
                parent.add_module(name, replacement(child))


def freeze(network: nn.Module, dtype: torch.dtype) -> None:
    """From now on the network's linear layers compute in `dtype`, and can be neither trained, moved nor saved."""
    for kind in (Linear, JoinedLinear):
        replace_modules(network, kind, partial(FrozenLinear, prepare=partial(_float_product, dtype)))
