"""What an experiment says about itself beside its weights: how it was made, and how far it is."""

import datetime
import importlib.metadata
import os
import platform
import shlex
import shutil
import subprocess
import sys

import torch
from espnet2.utils.yaml_no_alias_safe_dump import yaml_no_alias_safe_dump

from espnet_dropdim.experiment import formats
from espnet_dropdim.experiment.folder import Experiment
from espnet_dropdim.support.config import SHARE, Config
from espnet_dropdim.support.files import atomic
from espnet_dropdim.training.checkpoints import EpochStats
from espnet_dropdim.training.loop import Loop

PACKAGES = ("espnet_dropdim", "espnet", "torch", "numpy", "sentencepiece")


def _commit() -> str | None:
    """Of this package's own checkout, ending in -dirty where it has been edited."""
    if not ((SHARE / ".git").exists() and shutil.which("git")):
        return None
    command = ["git", "-C", str(SHARE), "describe", "--always", "--dirty", "--abbrev=40", "--exclude=*"]
    return subprocess.run(command, capture_output=True, text=True, check=False).stdout.strip() or None


def write_config(experiment: Experiment, settings: Config) -> None:
    with atomic(experiment.config_file) as partial, partial.open("w", encoding="utf-8") as file:
        yaml_no_alias_safe_dump(settings, file, indent=4, sort_keys=False)


def note_start(experiment: Experiment, seed: int, inputs: dict[str, str], epoch: int, loop: Loop) -> None:
    """Add to provenance.json, since a run may go on elsewhere or with other versions."""
    start = {
        "time": datetime.datetime.now(datetime.UTC).isoformat(timespec="seconds"),
        "first_epoch": epoch,
        "command": os.environ.get("ESPNET_DROPDIM_COMMAND") or shlex.join(sys.orig_argv),
        "versions": {"python": platform.python_version()} | {p: importlib.metadata.version(p) for p in PACKAGES},
        "git_commit": _commit(),
        "hardware": {
            "cpu": torch.cpu.get_capabilities().get("cpu_name"),
            "threads": torch.get_num_threads(),
            "gpu": torch.cuda.get_device_name(loop.device) if loop.device.type == "cuda" else None,
            "ranks": loop.place.world,
            "precision": str(loop.dtype).removeprefix("torch."),
        },
    }
    record = {"seed": seed, "data": inputs, "starts": [*experiment.starts(), start]}
    formats.PROVENANCE.write(experiment.provenance_file, record)


def write_history(experiment: Experiment, max_epoch: int, stats: EpochStats, loop: Loop) -> None:
    """history.json: what a study's progress and curves need, readable without torch."""
    on_gpu = loop.device.type == "cuda"
    record = {
        "max_epoch": max_epoch,
        "parameters": sum(parameter.numel() for parameter in loop.parameters),
        "gpu_share": torch.cuda.max_memory_reserved() / torch.cuda.mem_get_info()[1] if on_gpu else None,
        "epochs": list(stats.values()),
    }
    formats.HISTORY.write(experiment.history_file, record)
