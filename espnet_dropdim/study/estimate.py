"""`study --estimate`: the hours, GPU-hours and disk that a study's remaining jobs will take."""

import logging
import re
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from tabulate import tabulate

from espnet_dropdim.launch.jobs import Job, finished
from espnet_dropdim.recipe.model_jobs import count_gpus
from espnet_dropdim.recipe.run import Run
from espnet_dropdim.study.disk import disk_for
from espnet_dropdim.study.sizes import Speed, find_workload, published_sizes
from espnet_dropdim.support.files import digest
from espnet_dropdim.support.progress import log

# Runs that differ only in these settings take about as long an epoch, and are timed once.
_LITTLE_TIME = re.compile(
    r"seed|max_epoch|patience|keep_nbest_models|lsm_weight|optim|scheduler|dropout|after_residual|block_input|in_attention"
)


def _kind(run: Run) -> str:
    settings = {key: value for key, value in run.identity.settings.items() if not _LITTLE_TIME.search(key)}
    return digest([run.recipe, run.workdir, run.data, settings, run.inference.get("beam_size")])


def _measure(runs: Sequence[Run], gpus: int, folder: Path) -> list[Speed]:
    """On the device that the runs will have."""
    workloads = [(run, find_workload(run)) for run in runs]
    from espnet_dropdim.study.timing import measure_speeds

    level = log.level
    log.setLevel(logging.ERROR)  # the trials' epochs and losses mean nothing
    try:
        return measure_speeds(workloads, gpus, folder)
    finally:
        log.setLevel(level)


def _speeds(jobs: Sequence[Job], folder: Path) -> tuple[dict[str, Speed], int]:
    """By kind of run, and the GPUs of one run."""
    runs = {_kind(job.run): job.run for job in reversed(jobs)}
    machine = jobs[0].run.machine
    log.info("timing a few steps and decodings of %d kind(s) of run", len(runs))
    if machine.launcher == "slurm":
        from espnet_dropdim.launch.cluster import Cluster
        from espnet_dropdim.launch.slurm import call_in_a_job

        cluster = Cluster(machine.slurm_config)
        gpus = cluster.gpus_for(machine.ngpu)
        speeds = call_in_a_job(partial(_measure, list(runs.values()), gpus, folder), cluster, gpus, folder)
    else:
        import torch

        from espnet_dropdim.launch.local import share_cores

        gpus = count_gpus(machine.ngpu)
        torch.set_num_threads(share_cores(len(jobs), machine.nj)[1])
        speeds = _measure(list(runs.values()), gpus, folder)
    return dict(zip(runs, speeds, strict=True)), gpus


def _hours(job: Job, speed: Speed) -> float:
    history = job.history()
    epochs = job.run.max_epoch - (len(history["epochs"]) if history else 0) if job.trains else 0
    return (max(epochs, 0) * speed.epoch + (0 if job.only_encoder else speed.decoding)) / 3600


def _table(hours: dict[Job, float], speeds: dict[str, Speed], gpus: int) -> str:
    by_recipe: dict[str, list[Job]] = {}
    for job in hours:
        by_recipe.setdefault(job.run.recipe, []).append(job)
    rows = []
    for recipe, jobs in [*by_recipe.items(), ("all", list(hours))]:
        epoch = None if recipe == "all" else sum(speeds[_kind(job.run)].epoch for job in jobs) / len(jobs)
        total = sum(hours[job] for job in jobs)
        rows.append([recipe, sum(job.trains for job in jobs), epoch, total, total * gpus])
    headers = ["recipe", "trainings", "seconds an epoch", "hours", "GPU-hours"]
    return tabulate(rows, headers, "github", floatfmt=("", "", ".1f", ".2f", ".2f"))


def _longest_chain(hours: dict[Job, float]) -> float:
    ends: dict[Job, float] = {}
    for job, own in hours.items():  # each comes after those that it needs
        ends[job] = own + max((ends.get(need, 0.0) for need in job.needs), default=0.0)
    return max(ends.values())


def estimate(jobs: Sequence[Job], workdir: Path) -> None:
    """Print it. A study that will not fit on the disk ends in that error."""
    done = finished(jobs)
    remaining = [job for job in jobs if job not in done]
    with_a_model = [job for job in remaining if job.uses_model]
    if not with_a_model:
        print("No training or decoding remains.")
        return
    speeds, gpus = _speeds(with_a_model, workdir.absolute() / "jobs/estimate")
    hours = {job: _hours(job, speeds[_kind(job.run)]) for job in with_a_model}
    trainings, device = sum(job.trains for job in remaining), f"{gpus} GPU{'s' * (gpus > 1)}" if gpus else "the CPU"
    print(f"\n{trainings} of {sum(job.trains for job in jobs)} trainings remain, each on {device}.\n")
    print(_table(hours, speeds, gpus))
    print(
        f"\nThe hours are those of training and decoding, one run after another on one node. "
        f"With all at once, the longest chain of runs takes {_longest_chain(hours):.2f} hours."
    )
    one_a_corpus = {job.run.workdir: job.run for job in remaining}
    for name in sorted({sizes.name for run in one_a_corpus.values() if (sizes := published_sizes(run))}):
        print(f"The corpus has not been read, so these figures use the published sizes of {name}.")
    disk = disk_for(remaining, workdir, absent_too=True)
    print(f"Disk: {disk}.")
    disk.refuse_if_short()
