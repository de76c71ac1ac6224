"""Concrete dropout (Gal et al. 2017) with one mask a sample: DropDim with a learnt rate."""

import math
from numbers import Real

import torch
from torch import Tensor, nn

from espnet_dropdim.dropout.base import PerSampleNoise, checked_rate
from espnet_dropdim.support.errors import UserError

TEMPERATURE, EPSILON = 0.1, 1e-6


def _log_odds(p: Tensor) -> Tensor:
    return ((p + EPSILON) / (1 - p + EPSILON)).log()


class Concrete(PerSampleNoise):
    """`rate` is where the rate starts. `weight` scales the penalty, and `length_scale` its weight term."""

    def __init__(
        self, rate: float = 0.1, weight: float = 0.1, length_scale: float = 0.01, schedule: str = "constant"
    ) -> None:
        super().__init__()
        if schedule != "constant":
            raise UserError("a learnt rate cannot follow a schedule")
        if checked_rate(rate) == 0:
            raise UserError("a learnt rate must start above 0")
        for name, value in (("weight", weight), ("length_scale", length_scale)):
            if not isinstance(value, Real) or not 0 <= float(value) < math.inf:
                raise UserError(f"{name} must be a number, 0 or more, not {value!r}")
        self.penalty_weight, self.length_scale = weight, length_scale
        self.rate_logit = nn.Parameter(torch.tensor(math.log(rate / (1 - rate))))
        self.readers: list[Tensor] = []  # the weights (outputs, dim) that read what this noise gives

    def extra_repr(self) -> str:
        return f"rate={self.rate.item():.3f}"

    @property
    def rate(self) -> Tensor:
        return self.rate_logit.sigmoid().clamp(EPSILON, 1 - EPSILON)

    def draw(self, masks: Tensor) -> Tensor:
        self.supplied_progress("a learnt rate")  # the trainer that supplies it also adds the penalty
        rate = self.rate
        dropped = torch.sigmoid((_log_odds(rate) + _log_odds(masks.uniform_())) / TEMPERATURE)  # Equation 5
        return (1 - dropped) / (1 - rate)

    def penalty(self) -> Tensor:
        """Gal et al.'s, per unit: the weight term pulls the rate down, and the entropy towards one half."""
        p = self.rate
        squares = sum(weight.square().sum() / weight.size(1) for weight in self.readers)
        entropy = -(p * p.log() + (1 - p) * (-p).log1p())
        return self.penalty_weight * (self.length_scale**2 / 2 * squares / (1 - p) - entropy)


def learnt_rates(model: nn.Module) -> dict[str, Concrete]:
    return {name: module for name, module in model.named_modules() if isinstance(module, Concrete)}
