"""Runs as jobs that wait for each other, on this machine or under Slurm."""

from collections.abc import Sequence

from espnet_dropdim.launch.jobs import Job
from espnet_dropdim.support.errors import UserError


def run_jobs(jobs: Sequence[Job]) -> UserError | None:
    """With the launcher that their options name. Returns an error that says what failed, if anything did."""
    machine = jobs[0].run.machine
    if machine.launcher == "slurm":
        from espnet_dropdim.launch import cluster, slurm

        failures = slurm.launch(jobs, cluster.Cluster(machine.slurm_config))
    else:
        from espnet_dropdim.launch import local

        failures = local.launch(jobs, machine.nj)
    causes: dict[str, list[str]] = {}
    for job, why in failures.items():
        causes.setdefault(why, []).append(job.title)
    lines = []
    for why, titles in causes.items():
        others = f" and {len(titles) - 1} more" if len(titles) > 1 else ""
        lines.append(f"{titles[0]}{others} failed: {why}")
    return UserError("\n".join(lines)) if lines else None
