"""What needs a model but is not plain decoding."""

from espnet_dropdim import plugin  # noqa: F401
