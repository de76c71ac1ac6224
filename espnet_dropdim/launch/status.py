"""How far a set of jobs is, read from their files, so that any process can say so at any moment."""

import statistics
from collections import Counter
from collections.abc import Collection, Mapping, Sequence

from tabulate import tabulate
from tqdm import tqdm

from espnet_dropdim.launch.jobs import Job

SECONDS_BETWEEN_SUMMARIES = 60


def states(jobs: Sequence[Job], done: Collection[Job], queued: Mapping[Job, str] | None = None) -> dict[Job, str]:
    """`queued` holds what Slurm says of the jobs that it has."""
    found: dict[Job, str] = {}
    for job in jobs:
        if queued and job in queued:
            found[job] = queued[job]
        elif job in done or job.is_running():
            found[job] = "done" if job in done else "running"
        else:
            found[job] = "failed" if job.error() or "failed" in (found[need] for need in job.needs) else "waiting"
    return found


def seconds_left(found: Mapping[Job, str]) -> float | None:
    """Of training, with as many at a time as are running now. One not begun is taken to be like its recipe's others."""
    epochs, seconds = {}, {}
    alike: dict[tuple, list[float]] = {}
    for job in found:
        if (history := job.history()) and history["epochs"]:
            epochs[job] = len(history["epochs"])
            seconds[job] = statistics.median(e["train"]["time"] + e["valid"]["time"] for e in history["epochs"])
            for kind in ((job.run.recipe, job.run.data), (job.run.recipe,), ()):
                alike.setdefault(kind, []).append(seconds[job])
    if not alike:
        return None
    left = []
    for job, state in found.items():
        if job.trains and state not in ("done", "failed"):
            others = alike.get((job.run.recipe, job.run.data)) or alike.get((job.run.recipe,)) or alike[()]
            to_go = max(job.run.max_epoch - epochs.get(job, 0), 0)
            left.append(to_go * seconds.get(job, statistics.mean(others)))
    running = sum(state == "running" for state in found.values())
    return max([sum(left) / max(running, 1), *left])


def summary(found: Mapping[Job, str]) -> str:
    counts = Counter(state.split()[0] for state in found.values())
    text = f"{len(found)} jobs: " + ", ".join(f"{count} {state}" for state, count in sorted(counts.items()))
    left = seconds_left(found)
    return text + (f"; about {tqdm.format_interval(left)} of training left" if left else "")


def table(found: Mapping[Job, str]) -> str:
    rows = []
    for job, state in found.items():
        history = job.history()
        epoch = history and f"{len(history['epochs'])}/{history['max_epoch']}"
        error = job.error() if state == "failed" else None
        rows.append([job.title, state, epoch, error and error.splitlines()[0][:80]])
    return f"{tabulate(rows, ['job', 'state', 'epoch', 'why'], 'github', disable_numparse=True)}\n\n{summary(found)}"
