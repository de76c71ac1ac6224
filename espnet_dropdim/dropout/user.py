"""A user's own noise: `{type: "my_module:MyNoise", size: 0.1}` is `my_module.MyNoise(size=0.1)`.

Building a model imports nothing, so loading a trained one runs no code that its config names. Only our trainer calls
`import_user_noises`.
"""

import importlib
import inspect
from collections.abc import Mapping
from pathlib import Path

from torch import Tensor, nn

from espnet_dropdim.dropout.attention import AttentionNoise
from espnet_dropdim.dropout.base import needs_our_trainer
from espnet_dropdim.experiment.user_code import importing_from, source_file
from espnet_dropdim.support.errors import UserError


class UserNoise(AttentionNoise):
    """Holds the user's module at any site, and calls it in training only."""

    from_user = True

    def __init__(self, kind: str, arguments: Mapping[str, object]) -> None:
        super().__init__()
        module, _, name = kind.partition(":")
        if module.endswith(".py") or not all(part.isidentifier() for part in [*module.split("."), name]):
            raise UserError(f"expected a type such as my_module:MyNoise, for a class in my_module.py, not {kind!r}")
        self.kind, self.arguments = kind, dict(arguments)
        self.user_noise: nn.Module | None = None  # experiment/weights.py knows its weights by this name

    def _find_class(self) -> type[nn.Module]:
        module, _, name = self.kind.partition(":")
        with importing_from([Path.cwd()]):
            if not (file := source_file(module)):
                raise UserError(
                    f"{self.kind}: found no {module.replace('.', '/')}.py. Put it in the folder that you run the "
                    "command in, or on the PYTHONPATH"
                )
            found = getattr(importlib.import_module(module), name, None)
        if not (isinstance(found, type) and issubclass(found, nn.Module)):
            raise UserError(f"{self.kind}: {file} has no subclass of torch.nn.Module that is called {name}")
        return found

    def import_module(self) -> None:
        found = self._find_class()
        signature = inspect.signature(found) if found.__init__ is not nn.Module.__init__ else inspect.Signature()
        try:
            signature.bind(**self.arguments)
        except TypeError as error:
            raise UserError(f"{self.kind}: {error}; its keys are: {', '.join(signature.parameters)}") from None
        self.user_noise = found(**self.arguments)

    def forward(self, x: Tensor) -> Tensor:
        if not self.training:
            return x
        if self.user_noise is None:
            raise needs_our_trainer("a class of your own")
        y = self.user_noise(x.clone())  # it may work in place
        if not isinstance(y, Tensor) or y.shape != x.shape:
            returned = f"one of shape {tuple(y.shape)}" if isinstance(y, Tensor) else type(y).__name__
            raise UserError(f"{self.kind} must return a tensor of its input's shape, {tuple(x.shape)}, not {returned}")
        return y.to(x.dtype)

    def _load_from_state_dict(self, *arguments, **options) -> None:  # type: ignore[no-untyped-def]
        """Without the user's module, any weights that it had are skipped."""
        if self.user_noise is not None:
            super()._load_from_state_dict(*arguments, **options)


def import_user_noises(model: nn.Module) -> None:
    """Call it after ESPnet has initialised the model, so that the user's parameters keep their own first values."""
    for module in list(model.modules()):
        if isinstance(module, UserNoise):
            module.import_module()
