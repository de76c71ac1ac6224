"""Training through ESPnet's tasks, with our own loop behind `Task.trainer`."""

from espnet_dropdim.espnet import tasks  # noqa: F401  (it imports what all of ESPnet's tasks share, and does so quickly)
