"""Runs jobs on this machine: the data here, then each training in a process of its own, as many as fit."""

import multiprocessing
import os
import shutil
import subprocess
import time
from collections.abc import Callable, Mapping, Sequence
from functools import cache, partial
from unittest import mock

from espnet_dropdim.launch import status
from espnet_dropdim.launch.jobs import Job, check_settings, finished
from espnet_dropdim.recipe.model_jobs import count_gpus
from espnet_dropdim.support.errors import OutOfGpuMemory, UserError
from espnet_dropdim.support.processes import Child, wait_for_any
from espnet_dropdim.support.progress import log

MOST_ON_A_GPU = 4
PRELOADED = [f"espnet_dropdim.{name}" for name in ("plugin", "training.command", "inference.decode")]
PRELOADED += ["torch._dynamo", "matplotlib.pyplot"]  # an optimiser imports the first


def _work(job: Job, threads: int) -> None:
    import torch

    torch.set_num_threads(threads)
    job.work()


def _start(work: Callable[[], object], job: Job, environment: Mapping[str, str]) -> Child:
    """A server that has imported ESPnet once forks the runs on the CPU. CUDA would not survive the fork."""
    if count_gpus(job.run.machine.ngpu):
        return Child(work, environment, None)
    multiprocessing.set_forkserver_preload(PRELOADED)
    with mock.patch.dict(os.environ, CUDA_VISIBLE_DEVICES=""):
        return Child(work, environment, None, "forkserver")


def _refused(jobs: Sequence[Job]) -> dict[Job, str]:
    """Those whose settings will not do, found before hours of data stages."""
    if all(job.uses_model for job in jobs) or not any(job.trains for job in jobs):
        return {}
    child = _start(partial(check_settings, jobs), jobs[-1], {})
    try:
        while not child.poll():
            wait_for_any([child])
    finally:
        child.stop()
    return {jobs[place]: problem for place, problem in (child.result or {}).items()}


def _visible_gpus() -> list[str]:
    import torch

    named = os.environ.get("CUDA_VISIBLE_DEVICES")
    return (named.split(",") if named else [str(n) for n in range(torch.cuda.device_count())])[
        : torch.cuda.device_count()
    ]


@cache
def _one_process_a_card() -> bool:
    """Whether a GPU here is in exclusive-process mode."""
    if not shutil.which("nvidia-smi"):
        return False
    command = ["nvidia-smi", "--query-gpu=compute_mode", "--format=csv,noheader"]
    return "Exclusive" in subprocess.run(command, capture_output=True, text=True, check=False).stdout


def choose_gpus(wanted: int, share: float, taken: Mapping[str, list[float]]) -> list[str] | None:
    """The least loaded GPUs that have room for this `share` of their memory, or None. `taken` is what each holds."""
    roomy = [gpu for gpu, shares in taken.items() if len(shares) < MOST_ON_A_GPU and sum(shares) + share <= 1]
    return sorted(roomy, key=lambda gpu: sum(taken[gpu]))[:wanted] if len(roomy) >= wanted else None


def share_cores(pending: int, cores: int) -> tuple[int, int]:
    """How many jobs run at a time, and the threads of each."""
    slots = max(1, min(cores, pending))
    return slots, int(os.environ.get("OMP_NUM_THREADS", "").partition(",")[0] or cores // slots)


class _Scheduler:
    def __init__(self, jobs: Sequence[Job], pending: int, cores: int) -> None:
        self.jobs = jobs
        self.slots, self.threads = share_cores(pending, cores)
        self.running: dict[Job, tuple[Child, list[str], float]] = {}  # its process, its GPUs and when it began
        self.alone: set[Job] = set()

    def _share(self, job: Job) -> float:
        """Of a GPU's memory: all, until a run of that recipe has shown in an epoch what it takes."""
        histories = [other.history() for other in self.jobs if other.run.recipe == job.run.recipe]
        seen = [history["gpu_share"] for history in histories if history and history["gpu_share"]]
        if job in self.alone or not seen or count_gpus(job.run.machine.ngpu) > 1 or _one_process_a_card():
            return 1.0
        return min(1.0, 1.25 * max(seen) + 0.05)

    def start(self, job: Job) -> bool:
        """Whether there was room."""
        if len(self.running) >= self.slots:
            return False
        gpus: list[str] | None = []
        if wanted := count_gpus(job.run.machine.ngpu):
            shares = {other: self._share(other) for other in self.running}
            taken = {gpu: [shares[j] for j, held in self.running.items() if gpu in held[1]] for gpu in _visible_gpus()}
            if wanted > len(taken):
                raise UserError(f"--ngpu is {wanted}, but torch sees {len(taken)} GPUs; --ngpu 0 uses the CPU")
            gpus = choose_gpus(wanted, self._share(job), taken)
        if gpus is None:
            return False
        environment = {"CUDA_VISIBLE_DEVICES": ",".join(gpus)} if gpus else {}
        child = _start(partial(_work, job, self.threads), job, environment)
        self.running[job] = child, gpus, time.monotonic()
        return True


def launch(jobs: Sequence[Job], cores: int) -> dict[Job, str]:
    """Returns why each job that failed did. One that fails stops only those that need it."""
    done, failures = finished(jobs), {}
    waiting = [job for job in jobs if job not in done]
    scheduler, summarised = _Scheduler(jobs, sum(job.uses_model for job in waiting), cores), time.monotonic()
    log.info("%d jobs, of which %d are up to date; each training logs to train.log in its folder", len(jobs), len(done))
    for job in waiting:
        job.note_error(None)

    def end(job: Job, error: object, seconds: float) -> None:
        if error is None:
            done.add(job)
        else:
            failures[job] = str(error)
            job.note_error(str(error))
        outcome = "failed" if error else f"done in {seconds:.0f} s"
        log.info("[%d/%d] %s: %s", len(done) + len(failures), len(jobs), job.title, outcome)

    for job, problem in _refused(waiting).items():
        waiting.remove(job)
        end(job, problem, 0)
    if failures:  # an encoder or data that only refused runs need is not made
        for job in reversed(list(waiting)):
            if (job.only_encoder or not job.uses_model) and not any(job in other.needs for other in waiting):
                waiting.remove(job)
    try:
        while waiting or scheduler.running:
            for job in list(waiting):
                started = time.monotonic()
                if failed := [need for need in job.needs if need in failures]:
                    end(job, f"it needs {failed[0].title}, which failed", 0)
                elif not done.issuperset(job.needs):
                    continue
                elif not job.uses_model:
                    log.info("preparing %s", job.title)
                    try:
                        job.work()
                        end(job, None, time.monotonic() - started)
                    except (UserError, OSError) as error:
                        end(job, error, 0)
                elif not scheduler.start(job):
                    continue
                waiting.remove(job)
            if scheduler.running:
                wait_for_any([child for child, *_ in scheduler.running.values()], 20)
            for job, (child, gpus, started) in list(scheduler.running.items()):
                if child.poll():
                    child.stop()
                    del scheduler.running[job]
                    if isinstance(child.error, OutOfGpuMemory) and job not in scheduler.alone and len(gpus) == 1:
                        scheduler.alone.add(job)
                        waiting.append(job)
                    else:
                        end(job, child.error, time.monotonic() - started)
            if time.monotonic() - summarised > status.SECONDS_BETWEEN_SUMMARIES:
                log.info("%s", status.summary(status.states(jobs, done)))
                summarised = time.monotonic()
    finally:
        for child, *_ in scheduler.running.values():
            child.stop()
    return failures
