"""A language model that carries its state from one window of a stream to the next, and the rule that anneals it."""

import math
from typing import Any

import torch
from espnet2.lm.espnet_model import ESPnetLanguageModel
from espnet2.schedulers.abs_scheduler import AbsValEpochStepScheduler
from torch import Tensor

from espnet_dropdim.nets.loss import Prediction

NO_TARGET = -1


def token_losses(logits: Tensor, targets: Tensor) -> Tensor:
    """In nats, in the shape of `targets`, and 0 where there is no target."""
    real = targets != NO_TARGET
    return Prediction(logits.flatten(0, -2)).cross_entropy((targets * real).flatten()).view(targets.shape) * real


class StreamModel(ESPnetLanguageModel):
    """Its weights are those of ESPnet's model. Each epoch starts without a state, so none is saved."""

    state: Any = None

    def forward(self, inputs: Tensor, targets: Tensor, first: bool, **_: Any) -> tuple[Tensor, dict, Tensor]:
        logits, state = self.lm(inputs, None if first else self.state)
        self.state = state.detach() if isinstance(state, Tensor) else state and tuple(x.detach() for x in state)
        count = (targets != NO_TARGET).sum()
        loss = token_losses(logits, targets).sum() / count.clamp(min=1)
        return loss, {"loss": loss.detach()}, count


class AnnealOnRise(AbsValEpochStepScheduler):
    """Multiplies the rate by `factor` whenever validation is worse than in the epoch before."""

    def __init__(self, optimizer: torch.optim.Optimizer, factor: float = 0.3) -> None:
        self.optimizer, self.factor, self.previous = optimizer, factor, math.inf

    def step(self, val: float, epoch: int | None = None) -> None:
        if not val <= self.previous:
            for group in self.optimizer.param_groups:
                group["lr"] *= self.factor
        self.previous = val

    def state_dict(self) -> dict[str, float]:
        return {"previous": self.previous}

    def load_state_dict(self, state: dict[str, float]) -> None:
        self.previous = state["previous"]
