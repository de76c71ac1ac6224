"""Runs as jobs that wait for each other, on this machine or under Slurm."""

from collections.abc import Sequence

from espnet_dropdim.launch.jobs import Job
from espnet_dropdim.support.errors import UserError


def run_jobs(jobs: Sequence[Job]) -> UserError | None:
    """With the launcher that their options name. Returns an error that says what failed, if anything did."""
    options = jobs[0].run.options
    if options.launcher == "slurm":
        from espnet_dropdim.launch import cluster, slurm

        failures = slurm.launch(jobs, cluster.Cluster(options.slurm_config))
    else:
        from espnet_dropdim.launch import local

        failures = local.launch(jobs, options.nj)
    causes: dict[str, list[str]] = {}
    for job, why in failures.items():
        causes.setdefault(why, []).append(job.title)
    lines = [
        f"{names[0]}{f' and {len(names) - 1} more' * (len(names) > 1)} failed: {why}" for why, names in causes.items()
    ]
    return UserError("\n".join(lines)) if lines else None
