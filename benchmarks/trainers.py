"""Runs our training command or stock ESPnet's, in a fresh process, and reads what it reported."""

import importlib
import io
import multiprocessing
import os
import resource
from collections.abc import Callable, Mapping
from concurrent.futures import ProcessPoolExecutor
from contextlib import redirect_stderr
from dataclasses import dataclass
from multiprocessing import forkserver
from pathlib import Path
from unittest import mock

import torch
import yaml

from espnet_dropdim.support.config import Config
from espnet_dropdim.support.precision import choose_precision
from espnet_dropdim.support.processes import fork_data_loaders
from espnet_dropdim.tasks import TASKS

STOCK, OURS = "espnet2", "espnet_dropdim"


@dataclass
class Training:
    epochs: dict[int, dict[str, dict[str, float]]]  # ESPnet's statistics by epoch, phase and name
    peak_gigabytes: float  # of the GPU's memory, or without one of the process's

    def seconds_a_step(self, epoch: int, steps: int) -> float:
        """Loading the data included."""
        stats = self.epochs[epoch]["train"]
        return stats["train_time"] if "train_time" in stats else stats["time"] / steps


def start_server() -> None:
    """Import ESPnet once, in a process that forks every training. It must not touch CUDA, which survives no fork."""
    multiprocessing.set_forkserver_preload([f"espnet2.tasks.{task}" for task in TASKS])
    with mock.patch.dict(os.environ, CUDA_VISIBLE_DEVICES="", PYTORCH_NVML_BASED_CUDA_CHECK="1"):
        forkserver.ensure_running()


def give_stock_our_precision() -> None:
    """ESPnet's `use_amp` picks bfloat16 even where it is emulated, as on a V100. That would flatter us."""
    from espnet2.train import trainer

    trainer.autocast_args["dtype"] = choose_precision("auto", torch.device("cuda"))


def _call_in[Result](environment: Mapping[str, str], work: Callable[[], Result]) -> Result:
    os.environ.clear()
    os.environ.update(environment)
    fork_data_loaders()  # for stock ESPnet too, so that both sides load alike
    with redirect_stderr(io.StringIO()):  # an error comes back as an exception
        return work()


def in_fresh_process[Result](work: Callable[[], Result]) -> Result:
    """Call `start_server` first."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("forkserver")) as process:
        return process.submit(_call_in, dict(os.environ), work).result()


def train(package: str, task: str, config: Config, exp: Path) -> Training:
    if config.get("use_amp"):
        give_stock_our_precision()
    path = exp.with_name(f"{exp.name}.yaml")
    path.write_text(yaml.safe_dump(config | {"output_dir": str(exp), "log_level": "ERROR"}))
    importlib.import_module(f"{package}.bin.{task}_train").main(["--config", str(path)])
    peak = torch.cuda.max_memory_allocated() or 1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    checkpoint = torch.load(exp / "checkpoint.pth", "cpu", weights_only=False, mmap=True)
    return Training(checkpoint["reporter"]["stats"], peak / 1e9)
