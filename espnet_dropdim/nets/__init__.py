"""The classes that ESPnet builds."""

from espnet_dropdim.espnet import versions  # noqa: F401  (it must run before ESPnet's own modules are imported)
