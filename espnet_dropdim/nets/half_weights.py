"""A network's linear weights in half precision, copied all at once. Autocast would launch two kernels for each."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn

from espnet_dropdim.nets.linear import JoinedLinear, Linear


def _pieces(joined: Tensor, count: int) -> Sequence[Tensor]:
    return (joined,) if count == 1 else joined.chunk(count)


class _Copy(torch.autograd.Function):
    """Concatenates each group of parameters in `dtype`. A group has `counts` parameters of one shape."""

    @staticmethod
    def forward(ctx: Any, dtype: torch.dtype, counts: list[int], *parameters: Tensor) -> tuple[Tensor, ...]:
        ctx.set_materialize_grads(False)  # a layer that was skipped has no gradient
        ctx.counts, ctx.dtype = counts, parameters[0].dtype
        device, copies = parameters[0].device, []
        targets: list[Tensor] = []
        for count in counts:
            rows, *columns = parameters[len(targets)].shape
            copies.append(torch.empty(count * rows, *columns, dtype=dtype, device=device))
            targets += _pieces(copies[-1], count)
        torch._foreach_copy_(targets, parameters)
        return tuple(copies)

    @staticmethod
    def backward(ctx: Any, *grads: Tensor | None) -> tuple[Tensor | None, ...]:
        halves, fulls = [], []
        results: list[Tensor | None] = []
        for grad, count in zip(grads, ctx.counts, strict=True):
            if grad is None:
                results += [None] * count
                continue
            halves.append(grad)
            fulls.append(torch.empty_like(grad, dtype=ctx.dtype))
            results += _pieces(fulls[-1], count)
        if fulls:
            torch._foreach_copy_(fulls, halves)
        return None, None, *results


class HalfWeights:
    def __init__(self, network: nn.Module) -> None:
        modules = list(network.modules())
        joined = {module: module.parts for module in modules if isinstance(module, JoinedLinear)}
        parts = {part for own in joined.values() for part in own}
        single = {module: (module,) for module in modules if isinstance(module, Linear) and module not in parts}
        # For each copy: the layer that uses it, and the parameters that it joins.
        self.groups: list[tuple[Any, list[Tensor]]] = []
        if any(getattr(module, "gradient_checkpoint_layers", None) for module in modules):
            return  # those layers run again in the backward pass, when the copies are gone
        for layer, own in [*joined.items(), *single.items()]:
            if all(part.weight.requires_grad for part in own):
                self.groups.append((layer, [part.weight for part in own]))
                if own[0].bias is not None:
                    self.groups.append((layer, [part.bias for part in own]))

    @contextmanager
    def in_use(self, device: torch.device) -> Iterator[None]:
        """For one forward pass. Without autocast it does nothing."""
        groups = self.groups if torch.is_autocast_enabled(device.type) else []
        if groups:
            counts = [len(group) for _, group in groups]
            parameters = [parameter for _, group in groups for parameter in group]
            copies = _Copy.apply(torch.get_autocast_dtype(device.type), counts, *parameters)
            for (layer, _), copy in zip(groups, copies, strict=True):
                layer.copies.append(copy)
        try:
            yield
        finally:
            for layer, _ in groups:
                layer.copies.clear()
