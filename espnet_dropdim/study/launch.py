"""Runs a study on this machine: the data once, then as many trainings at a time as there are cores."""

import logging
import multiprocessing
import os
import threading
import time
from collections.abc import Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ProcessPoolExecutor, wait
from concurrent.futures.process import BrokenProcessPool
from dataclasses import dataclass
from pathlib import Path

from espnet_dropdim.errors import UserError
from espnet_dropdim.progress import log
from espnet_dropdim.recipe.jobs import count_gpus
from espnet_dropdim.recipe.options import STAGES
from espnet_dropdim.recipe.plan import Run
from espnet_dropdim.recipe.runner import Results, run_stages, train_encoder


@dataclass(frozen=True)
class Job:
    run: Run
    scored: bool  # False for an ASR run that only gives ST its encoder

    @property
    def after(self) -> Path | None:
        return folder(self.run.pretrained) if isinstance(self.run.pretrained, Run) else None


def folder(run: Run) -> Path:
    return run.workdir / run.exp


def list_jobs(runs: Sequence[Run]) -> dict[Path, Job]:
    """One job per training, by experiment folder. Those that others wait for come first, and the quick MT last."""
    jobs = {folder(run.pretrained): Job(run.pretrained, False) for run in runs if isinstance(run.pretrained, Run)}
    return jobs | {folder(run): Job(run, True) for run in sorted(runs, key=lambda run: not run.task.speech)}


def _start_worker(threads: int) -> None:
    def exit_with_parent() -> None:
        parent = multiprocessing.parent_process()
        assert parent is not None
        parent.join()
        os._exit(1)

    os.environ.setdefault("OMP_NUM_THREADS", str(threads))  # before torch is imported
    log.addHandler(logging.NullHandler())
    threading.Thread(target=exit_with_parent, daemon=True).start()


def _work(job: Job) -> tuple[Results | None, float]:
    started = time.monotonic()
    if job.scored:
        results = run_stages(job.run, STAGES["train"], STAGES["score"])
    else:
        results = None
        train_encoder(job.run)
    return results, time.monotonic() - started


def launch(runs: Sequence[Run], cores: int, ngpu: int | None) -> tuple[dict[Path, Results], dict[Path, str]]:
    """(results, failures) by experiment folder. A run that fails does not stop the others."""
    for run in {run.recipe: run for run in runs}.values():
        log.info("preparing %s", run.recipe)
        run_stages(run, STAGES["data"], STAGES["stats"])

    waiting = list_jobs(runs)
    total, workers = len(waiting), 1 if count_gpus(ngpu) else min(cores, len(waiting))
    log.info("%d trainings, %d at a time; each logs to train.log in its folder", total, workers)
    results: dict[Path, Results] = {}
    failures: dict[Path, str] = {}
    running: dict[Future, Path] = {}
    context = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(workers, context, _start_worker, (cores // workers,)) as pool:
        while waiting or running:
            for path, job in list(waiting.items()):
                if job.after in failures:
                    failures[path] = f"it starts from {job.after}, which failed"
                    del waiting[path]
                elif len(running) < workers and (job.after is None or job.after in results):
                    running[pool.submit(_work, waiting.pop(path))] = path
            for future in wait(running, return_when=FIRST_COMPLETED).done:
                path = running.pop(future)
                try:
                    found, seconds = future.result()
                    results[path], outcome = found or {}, f"done in {seconds:.0f} s"
                except (UserError, OSError) as error:
                    failures[path], outcome = str(error), "failed"
                except BrokenProcessPool:
                    raise UserError(
                        "a training process was killed, perhaps for memory; run again with a lower --nj"
                    ) from None
                log.info("[%d/%d] %s: %s", len(results) + len(failures), total, Path(*path.parts[-3:]), outcome)
    return results, failures
