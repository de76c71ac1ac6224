"""Runs jobs under Slurm. Its own dependencies chain them, so nothing has to stay alive on the login node."""

import os
import signal
import time
from collections import deque
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

import submitit

from espnet_dropdim.launch import status
from espnet_dropdim.launch.cluster import Cluster, call
from espnet_dropdim.launch.jobs import Job, check_settings, finished
from espnet_dropdim.support.errors import UserError, exit_on_error
from espnet_dropdim.support.files import digest, locked
from espnet_dropdim.support.progress import log, show_progress
from espnet_dropdim.tasks import StageNumber

MOST_TIME_OUTS, LOG_LINES = 50, 20


class _Task(submitit.helpers.Checkpointable):
    """What runs on each node. When its time is nearly up or it is pre-empted, submitit queues it again."""

    def __init__(self, job: Job, gpus: int) -> None:
        self.job, self.gpus = job, gpus

    @exit_on_error()
    def __call__(self) -> None:
        show_progress()
        here, run = submitit.JobEnvironment(), self.job.run
        os.register_at_fork(after_in_child=lambda: signal.signal(signal.SIGUSR2, signal.SIG_IGN))  # data loaders
        machine = replace(run.machine, ngpu=self.gpus, nj=int(os.environ["SLURM_CPUS_PER_TASK"]))
        job = replace(self.job, run=run.on(machine))
        os.environ["OMP_NUM_THREADS"] = os.environ["SLURM_CPUS_PER_TASK"]
        if here.num_nodes > 1:
            first = call("scontrol", "show", "node", "--oneliner", here.hostnames[0])
            address = next(word for word in first.split() if word.startswith("NodeAddr=")).partition("=")[2]
            os.environ.update(MASTER_ADDR=address, MASTER_PORT=str(20000 + int(here.job_id) % 10000))
            os.environ.update(RANK=str(here.node), WORLD_SIZE=str(here.num_nodes))
        try:
            if self.gpus:
                from espnet_dropdim.support.devices import prepare_device

                prepare_device(self.gpus)
            if here.node:
                job.follow(here.node)
            else:
                job.work()
        except (UserError, OSError) as error:
            job.note_error(str(error))
            raise


def _mark(job: Job) -> str:
    """Part of its name in the queue, by which it is found again. No file can miss a job that was just submitted."""
    return f".{digest(str(job.folder))[:10]}."


def _name(job: Job) -> str:
    return f"{job.name[:60]}{_mark(job)}{job.request[:6]}"


def _queue() -> dict[str, tuple[str, str]]:
    """(id, state) by name, of this user's jobs."""
    listing = call("squeue", "--noheader", "--all", f"--user={os.getuid()}", "--format=%i|%T|%r|%j")
    rows = (line.split("|", 3) for line in listing.splitlines())
    return {
        name: (number, f"queued ({reason})" if state == "PENDING" else "running")
        for number, state, reason, name in rows
    }


def queued_states(jobs: Sequence[Job]) -> dict[Job, str]:
    queue = _queue()
    return {job: queue[_name(job)][1] for job in jobs if _name(job) in queue}


def _submit(job: Job, cluster: Cluster, needs: list[str], after: list[str]) -> str:
    machine = job.run.machine
    gpus = 0
    if job.uses_model and job.first <= StageNumber.DECODE:
        gpus = cluster.default_gpus() if machine.ngpu is None else machine.ngpu
    parameters = cluster.parameters(job.uses_model, gpus, machine.num_nodes if job.trains else 1)
    parameters["additional_parameters"] |= {"requeue": True, "kill-on-invalid-dep": "yes"}
    waits = [f"{kind}:{':'.join(ids)}" for kind, ids in (("afterok", needs), ("afterany", after)) if ids]
    executor = submitit.SlurmExecutor(job.folder, MOST_TIME_OUTS)
    executor.update_parameters(
        **parameters,
        job_name=_name(job),
        dependency=",".join(waits) or None,
        stderr_to_stdout=True,
        srun_args=["--kill-on-bad-exit=1", f"--cpus-per-task={parameters['cpus_per_task']}"],
        wckey=None,
    )
    job.note_error(None)
    try:
        return executor.submit(_Task(job, gpus)).job_id
    except submitit.core.utils.FailedJobError as error:
        raise UserError(f"Slurm refused {job.title}; check {cluster.path} and --ngpu: {str(error).strip()}") from None


def submit(jobs: Sequence[Job], cluster: Cluster) -> dict[Job, str]:
    """Queue what is neither done nor queued already. Returns the id of each job that is not done."""
    with ExitStack() as stack:
        for workdir in sorted({job.run.workdir for job in jobs}):
            if "%" in str(workdir):
                raise UserError(
                    f"Slurm cannot write logs under {workdir}, since it holds a %; choose another --workdir"
                )
            stack.enter_context(locked(workdir / "jobs/.submit.lock"))
        stack.callback(signal.signal, signal.SIGHUP, signal.signal(signal.SIGHUP, signal.SIG_IGN))
        queue, done = _queue(), finished(jobs)
        ids = {job: queue[_name(job)][0] for job in jobs if _name(job) in queue}
        missing = [job for job in jobs if job not in done and job not in ids]
        for place, problem in check_settings(missing).items():
            raise UserError(f"{missing[place].title}: {problem}")
        for job in missing:
            # It also waits, whatever their outcome, for jobs that write the same folders.
            after = [number for name, (number, _) in queue.items() if _mark(job) in name]
            if not job.uses_model:
                after += [ids[other] for other in ids if not other.uses_model and other.run.workdir == job.run.workdir]
            ids[job] = _submit(job, cluster, [ids[need] for need in job.needs if need in ids], after)
    log.info("%d jobs: %d submitted, %d already queued", len(jobs), len(missing), len(ids) - len(missing))
    return ids


def _succeeded(job: Job) -> bool:
    if not (job.error() or job.is_done()):
        time.sleep(5)  # a shared disk may lag behind the queue
    return job.is_done()


def _why(job: Job, number: str) -> str:
    path = Path(job.folder, f"{number}_0_log.out")
    if not path.exists():
        return f"Slurm job {number} was cancelled before it began"
    with path.open(encoding="utf-8", errors="replace") as file:
        tail = "".join(f"    {line}" for line in deque(file, LOG_LINES))
    return f"{job.error() or f'Slurm job {number} was cancelled or killed'}\n  The end of {path}:\n{tail.rstrip()}"


def launch(jobs: Sequence[Job], cluster: Cluster) -> dict[Job, str]:
    """Submit, and watch until the jobs have left the queue. Returns why each job that failed did."""
    waiting, failures = submit(jobs, cluster), {}
    done, pause, summarised = set(jobs) - set(waiting), 1.0, time.monotonic()
    if waiting:
        log.info("You may close this terminal: the jobs go on, and the same command watches them again.")
    while waiting:
        time.sleep(pause)
        pause = min(1.05 * pause, 30)
        try:
            queued = queued_states(list(waiting))
        except UserError as error:  # a busy controller is no reason to stop watching
            log.warning("%s", error)
            continue
        for job in [job for job in jobs if job in waiting and job not in queued]:
            if any(need in waiting for need in job.needs):
                continue
            number = waiting.pop(job)
            if failed := [need for need in job.needs if need in failures]:
                failures[job] = f"it needs {failed[0].title}, which failed"
            elif _succeeded(job):
                done.add(job)
            else:
                failures[job] = _why(job, number)
                job.note_error(failures[job])
            outcome = "done" if job in done else "failed"
            log.info("[%d/%d] %s: %s", len(done) + len(failures), len(jobs), job.title, outcome)
        if time.monotonic() - summarised > status.SECONDS_BETWEEN_SUMMARIES:
            log.info("%s", status.summary(status.states(jobs, done, queued)))
            summarised = time.monotonic()
    return failures
