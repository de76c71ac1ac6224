"""Beam search, and the inference job around it."""

from espnet_dropdim import plugin  # noqa: F401
