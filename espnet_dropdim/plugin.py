"""Importing this module adds our encoders, decoder, language model and scheduler to all four of ESPnet's tasks."""

from espnet_dropdim.espnet.tasks import espnet_task
from espnet_dropdim.tasks import TASKS

ESPNET_TASKS = {name: espnet_task(name) for name in TASKS}
