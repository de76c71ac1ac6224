"""DropDim for ESPnet. `import espnet_dropdim.plugin` registers the classes with ESPnet's tasks."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from espnet_dropdim.dropout import DropDimRandom, DropDimSpan

__all__ = ["DropDimRandom", "DropDimSpan"]


def __getattr__(name: str) -> Any:
    """Import torch only when a module is asked for, so that the command line starts at once."""
    if name in __all__:
        from espnet_dropdim import dropout

        return getattr(dropout, name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
