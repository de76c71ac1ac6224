"""Running means of a model's statistics."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

import torch
from torch import Tensor


class Readings:
    """Numbers that a device is still computing. They are fetched together, so the host waits for it once."""

    def __init__(self, batches: list[tuple[Mapping[str, Tensor | None], Tensor | int]]) -> None:
        """Each batch's statistics and weight."""
        self.batches = [({k: v for k, v in stats.items() if v is not None}, weight) for stats, weight in batches]
        values = [value for stats, weight in self.batches for value in (*stats.values(), weight)]
        self.values = torch.stack([value.detach().reshape(()) for value in values if isinstance(value, Tensor)])

    def fetch(self) -> list[tuple[dict[str, float], float]]:
        values = iter(self.values.tolist())
        return [
            ({name: next(values) for name in stats}, next(values) if isinstance(weight, Tensor) else weight)
            for stats, weight in self.batches
        ]


@dataclass
class Meter:
    sums: dict[str, float] = field(default_factory=dict)
    weights: dict[str, float] = field(default_factory=dict)

    def add(self, stats: Mapping[str, float], weight: float) -> None:
        for name, value in stats.items():
            self.sums[name] = self.sums.get(name, 0.0) + value * weight
            self.weights[name] = self.weights.get(name, 0.0) + weight

    def means(self, combine: Callable[[Tensor], Tensor] = lambda totals: totals) -> dict[str, float]:
        """`combine` adds up the ranks. One NaN makes its mean NaN. A loss's unused parts, always 0, are left out."""
        sums, weights = combine(torch.tensor([[*self.sums.values()], [*self.weights.values()]], dtype=torch.float64))
        means = zip(self.sums, (sums / weights).tolist(), strict=True)
        return {name: mean for name, mean in means if mean or not name.startswith("loss_")}
