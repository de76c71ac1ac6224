"""Running means of a model's statistics, kept on the device so that a step need not wait for them."""

from collections.abc import Mapping

import torch
from torch import Tensor


class Meter:
    def __init__(self) -> None:
        self.sums: dict[str, Tensor] = {}
        self.weights: dict[str, Tensor] = {}

    def add(self, stats: Mapping[str, Tensor | None], weight: Tensor) -> None:
        for name, value in stats.items():
            if value is not None:
                self.sums[name] = self.sums.get(name, 0) + value.detach().float().reshape(()) * weight.reshape(())
                self.weights[name] = self.weights.get(name, 0) + weight.reshape(())

    def means(self) -> dict[str, float]:
        """One NaN makes its mean NaN. The parts of a loss that a model does not use, always 0, are left out."""
        values = torch.stack([total / self.weights[name] for name, total in self.sums.items()]).tolist()
        return {name: value for name, value in zip(self.sums, values, strict=True) if value or name[:5] != "loss_"}
