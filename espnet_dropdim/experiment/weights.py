"""Reading weight files."""

import pickle
from pathlib import Path
from typing import Any

import torch

from espnet_dropdim.support.errors import UserError


def load_tensors(path: Path, advice: str = "restore it from a copy") -> Any:
    """A .pth file's content, on the CPU, without running any pickled code."""
    with path.open("rb") as file:
        try:
            return torch.load(file, map_location="cpu", weights_only=True)
        except (pickle.UnpicklingError, EOFError, RuntimeError, OSError):
            raise UserError(
                f"{path.absolute()} is damaged, or holds more than tensors and plain data; {advice}"
            ) from None


def load_state(module: torch.nn.Module, state: dict[str, Any], path: Path) -> None:
    """Every weight must be there and fit. ESPnet's own loading leaves missing ones random."""
    try:
        module.load_state_dict(state, strict=True)
    except RuntimeError as error:
        details = "\n".join(f"{line:.300}" for line in str(error).split("\n")[1:5])
        raise UserError(f"the weights in {path} do not fit the configured model:\n{details}") from None


def belongs_to_a_noise(name: str) -> bool:
    """Whether it is a learnt rate, or a weight of a user's own noise. Only training uses those."""
    return name.endswith(".rate_logit") or ".user_noise." in name


def load_strictly(module: torch.nn.Module, path: Path, prefix: str = "") -> None:
    """With a `prefix`, that part of another model, whose noises may be other ones: their weights are not taken."""
    state = {name.removeprefix(prefix): value for name, value in load_tensors(path).items() if name.startswith(prefix)}
    if prefix:
        state = {name: value for name, value in state.items() if not belongs_to_a_noise(name)}
        state |= {name: value for name, value in module.state_dict().items() if belongs_to_a_noise(name)}
    load_state(module, state, path)
