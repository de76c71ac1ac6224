"""Slurm's queue: what is in it, and adding one job to it."""

import contextlib
import io
import os
import re
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from unittest import mock

import submitit

from espnet_dropdim.launch.cluster import call
from espnet_dropdim.support.config import Config
from espnet_dropdim.support.errors import UserError

MOST_TIME_OUTS, LOG_LINES = 50, 20

# What an allocation sets to describe itself. A job that inherits these fails, on CPU binding for one.
_OF_AN_ALLOCATION = re.compile(r"(SLURMD?|SRUN|PMIX?|SUBMITIT)_.*|CUDA_VISIBLE_DEVICES|GPU_DEVICE_ORDINAL")
_OF_THE_SITE = ("SLURM_CONF", "SLURM_CONF_SERVER", "SLURM_CLUSTERS", "SLURM_JWT")
# Such as QOSMaxSubmitJobPerUserLimit and AssocGrpSubmitJobsLimit; or the controller's own table of jobs is full.
_NO_PLACE = re.compile(r"(Max|Grp)Submit|temporarily (unavailable|unable)")


class Refused(UserError):
    """sbatch did not take a job."""


class QueueIsFull(Refused):
    """It may take the same job later."""


@dataclass(frozen=True)
class Queued:
    number: str
    state: str
    name: str


def read_queue() -> list[Queued]:
    """This user's jobs, with each element of an array, as a site's limit counts them."""
    listing = call("squeue", "--noheader", "--all", "--array", f"--user={os.getuid()}", "--format=%i|%T|%r|%j")
    rows = (line.split("|", 3) for line in listing.splitlines())
    return [
        Queued(number, f"queued ({reason})" if state == "PENDING" else "running", name)
        for number, state, reason, name in rows
    ]


@contextlib.contextmanager
def _outside_any_allocation() -> Iterator[None]:
    with mock.patch.dict(os.environ):
        if "SLURM_JOB_ID" in os.environ:
            for name in list(os.environ):
                if _OF_AN_ALLOCATION.fullmatch(name) and name not in _OF_THE_SITE:
                    del os.environ[name]
        yield


def check_log_folder(folder: Path) -> None:
    if "%" in str(folder):
        raise UserError(f"Slurm cannot write logs under {folder}, since it holds a %; choose another --workdir")


def sbatch(task: Callable[[], object], folder: Path, parameters: Config) -> submitit.Job:
    """`parameters` are those of submitit's SlurmExecutor."""
    executor = submitit.SlurmExecutor(folder, MOST_TIME_OUTS)
    executor.update_parameters(
        **parameters,
        stderr_to_stdout=True,
        srun_args=["--kill-on-bad-exit=1", f"--cpus-per-task={parameters['cpus_per_task']}"],
        wckey=None,
    )
    before = set(folder.glob("*"))
    try:
        with _outside_any_allocation(), contextlib.redirect_stderr(io.StringIO()):  # submitit prints what it raises
            return executor.submit(task)
    except submitit.core.utils.FailedJobError as error:
        for path in {*folder.glob("*.pkl"), *folder.glob(".submission_file_*")} - before:
            path.unlink()
        raise (QueueIsFull if _NO_PLACE.search(str(error)) else Refused)(str(error).strip()) from None


def why_it_failed(folder: Path, number: str, error: str | None) -> str:
    """With the end of its log."""
    path = folder / f"{number}_0_log.out"
    if not path.exists():
        return f"Slurm job {number} was cancelled before it began"
    with path.open(encoding="utf-8", errors="replace") as file:
        tail = "".join(f"    {line}" for line in deque(file, LOG_LINES))
    return f"{error or f'Slurm job {number} was cancelled or killed'}\n  The end of {path}:\n{tail.rstrip()}"
