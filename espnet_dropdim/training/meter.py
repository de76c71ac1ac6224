"""Running means of a model's statistics, kept on the device so that a step need not wait for them."""

from collections.abc import Callable, Mapping

import torch
from torch import Tensor


class Meter:
    def __init__(self) -> None:
        self.sums: dict[str, Tensor] = {}
        self.weights: dict[str, Tensor] = {}

    def add(self, stats: Mapping[str, Tensor | None], weight: Tensor | int) -> None:
        weight = torch.as_tensor(weight, device=next(x.device for x in stats.values() if x is not None))
        for name, value in stats.items():
            if value is not None:
                self.sums[name] = self.sums.get(name, 0) + value.detach().float().reshape(()) * weight.reshape(())
                self.weights[name] = self.weights.get(name, 0) + weight.reshape(())

    def means(self, combine: Callable[[Tensor], Tensor] = lambda totals: totals) -> dict[str, float]:
        """`combine` adds up the ranks. One NaN makes its mean NaN. A loss's unused parts, always 0, are left out."""
        totals = combine(torch.stack([*self.sums.values(), *(weight.float() for weight in self.weights.values())]))
        values = torch.div(*totals.chunk(2)).tolist()
        return {name: value for name, value in zip(self.sums, values, strict=True) if value or name[:5] != "loss_"}
