"""The classes that ESPnet builds."""

from espnet_dropdim import compat  # noqa: F401  (it must run before ESPnet's own modules are imported)
