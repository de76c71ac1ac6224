"""What every noise shares: a schedule, and checked settings."""

import math
from collections.abc import Callable
from numbers import Integral, Real

import torch
from torch import Tensor, nn

from espnet_dropdim.support.errors import UserError, check_names

SCHEDULES: dict[str, Callable[[float], float]] = {
    "constant": lambda t: 1.0,
    "linear": lambda t: t,
    "exponential": lambda t: 2**t - 1,
    "sigmoid": lambda t: 0.5 + 0.5 * math.tanh(5 * (t - 0.5)) / math.tanh(2.5),  # logistic, from (0, 0) to (1, 1)
}


def needs_our_trainer(feature: str) -> UserError:
    return UserError(
        f"a noise with {feature} needs espnet_dropdim's trainer, since ESPnet's would ignore that: "
        "train with `python -m espnet_dropdim.bin.<task>_train`, or under `--python espnet-dropdim-python`"
    )


class Noise(nn.Module):
    """Only a learnt rate is a parameter. Any other noise leaves a checkpoint's keys as they are."""

    per_sample = False  # whether one mask serves all of a sample's time steps
    from_user = False  # whether it is a user's own module, which each layer has anew and which is given whole batches

    def __init__(self, schedule: str = "constant") -> None:
        super().__init__()
        check_names([schedule], SCHEDULES, "schedule")
        self.schedule = schedule
        self.progress: float | None = 1.0  # None until a trainer supplies it

    @property
    def strength(self) -> float:
        """The share of the full rate or span that applies now; 0 in eval."""
        if not self.training:
            return 0.0
        return 1.0 if self.schedule == "constant" else SCHEDULES[self.schedule](self.supplied_progress("a schedule"))

    def supplied_progress(self, needed_for: str) -> float:
        if self.progress is None:
            raise needs_our_trainer(needed_for)
        return self.progress

    def check_width(self, width: int) -> None:
        """Refuse settings that do not fit vectors of this size."""

    def extra_repr(self) -> str:
        return ", ".join(f"{k}={v}" for k, v in vars(self).items() if k[0] != "_" and k not in ("training", "progress"))


class RateNoise(Noise):
    """A noise that drops a share of something."""

    def __init__(self, rate: float, schedule: str = "constant") -> None:
        super().__init__(schedule)
        self.rate = checked_rate(rate)


class PerSampleNoise(Noise):
    """Multiplies all the time steps of a sample by one mask."""

    per_sample = True

    def draw(self, masks: Tensor) -> Tensor | None:
        """Masks like `masks` (samples, dim), which it may overwrite. None where the noise is off."""
        raise NotImplementedError

    def masks(self, samples: int, x: Tensor) -> Tensor | None:
        """(samples, dim) for vectors like those of x. They are at least float32, so that their scale is exact."""
        return self.draw(x.new_empty(samples, x.size(-1), dtype=torch.promote_types(x.dtype, torch.float32)))

    def forward(self, x: Tensor) -> Tensor:
        if not self.training:
            return x
        if x.dim() != 3:
            raise ValueError(f"DropDim takes a (batch, time, dim) tensor, not one of shape {tuple(x.shape)}")
        masks = self.masks(len(x), x)
        return x if masks is None else (x * masks.unsqueeze(1)).to(x.dtype)


def set_progress(model: nn.Module, progress: float) -> None:
    """Tell every schedule how far training is, from 0 to 1. Past 1 the last value holds."""
    for module in model.modules():
        if isinstance(module, Noise):
            module.progress = min(progress, 1.0)


def checked_rate(rate: object, name: str = "rate") -> float:
    if isinstance(rate, bool) or not isinstance(rate, Real) or not 0 <= float(rate) < 1:
        raise UserError(f"{name} must be a number in [0, 1), the share that is dropped, not {rate!r}")
    return float(rate)


def checked_count(count: object, name: str, least: int) -> int:
    if isinstance(count, bool) or not isinstance(count, Integral) or int(count) < least:
        raise UserError(f"{name} must be a whole number, {least} or more, not {count!r}")
    return int(count)
