"""Training through ESPnet's tasks, with our own loop behind `Task.trainer`."""

from espnet_dropdim import plugin  # noqa: F401
