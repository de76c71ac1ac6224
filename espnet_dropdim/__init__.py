"""DropDim for ESPnet. `import espnet_dropdim.plugin` registers the classes with ESPnet's tasks."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from espnet_dropdim.dropout import DropDimRandom, DropDimSpan
    from espnet_dropdim.inference.pipeline import Pipeline

__all__ = ["DropDimRandom", "DropDimSpan", "Pipeline"]


def __getattr__(name: str) -> Any:
    """Import torch only when a module is asked for, so that the command line starts at once."""
    if name in __all__:
        module = "inference.pipeline" if name == "Pipeline" else "dropout"
        return getattr(importlib.import_module(f"{__name__}.{module}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
