"""Reading weight files."""

import pickle
from pathlib import Path
from typing import Any

import torch

from espnet_dropdim.errors import UserError


def load_tensors(path: Path) -> Any:
    """A .pth file's content, on the CPU, without running any pickled code."""
    try:
        return torch.load(path, map_location="cpu", weights_only=True)
    except (pickle.UnpicklingError, EOFError, RuntimeError):
        raise UserError(f"{path} is damaged, or holds more than tensors and plain data") from None


def load_strictly(module: torch.nn.Module, path: Path, prefix: str = "") -> None:
    """Load the weights whose names start with `prefix`. ESPnet's own loading leaves missing ones random."""
    state = {name.removeprefix(prefix): value for name, value in load_tensors(path).items() if name.startswith(prefix)}
    try:
        module.load_state_dict(state, strict=True)
    except RuntimeError as error:
        details = "\n".join(f"{line:.300}" for line in str(error).split("\n")[1:5])
        raise UserError(f"the weights in {path} do not fit the configured model:\n{details}") from None
