"""Runs jobs under Slurm. Its own dependencies chain them, so once all are queued nothing has to stay alive here."""

import os
import signal
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path

import submitit

from espnet_dropdim.launch import status
from espnet_dropdim.launch.cluster import Cluster, call
from espnet_dropdim.launch.jobs import Job, check_settings, finished
from espnet_dropdim.launch.sbatch import (
    Queued,
    QueueIsFull,
    Refused,
    check_log_folder,
    read_queue,
    sbatch,
    why_it_failed,
)
from espnet_dropdim.support.errors import UserError, exit_on_error
from espnet_dropdim.support.files import digest, locked
from espnet_dropdim.support.progress import log, show_progress
from espnet_dropdim.support.signals import PostponedStop
from espnet_dropdim.tasks import StageNumber

SHORT_JOB_MINUTES = 30
SECONDS_OF_DISK_LAG = 5  # a shared disk may lag behind the queue
SECONDS_BETWEEN_TRIES = 120  # after a full queue, where none of this user's jobs has left it


class _Task(submitit.helpers.Checkpointable):
    """What runs on each node. When its time is nearly up or it is pre-empted, submitit queues it again."""

    def __init__(self, job: Job, gpus: int) -> None:
        self.job, self.gpus = job, gpus

    @exit_on_error()
    def __call__(self) -> None:
        show_progress()
        here, run = submitit.JobEnvironment(), self.job.run
        os.register_at_fork(after_in_child=lambda: signal.signal(signal.SIGUSR2, signal.SIG_IGN))  # for workers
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
                from espnet_dropdim.support.devices import choose_device

                choose_device(self.gpus)  # only checks, so that each card is left to its own process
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


def _among(jobs: Sequence[Job], queue: list[Queued]) -> dict[Job, Queued]:
    by_name = {entry.name: entry for entry in queue}
    return {job: by_name[_name(job)] for job in jobs if _name(job) in by_name}


def queued_states(jobs: Sequence[Job]) -> dict[Job, str]:
    return {job: entry.state for job, entry in _among(jobs, read_queue()).items()}


def count_gpus(job: Job, cluster: Cluster) -> int:
    """On each of its nodes."""
    if not job.uses_model or job.first > StageNumber.DECODE:
        return 0
    return cluster.gpus_for(job.run.machine.ngpu)


@contextmanager
def _outliving_the_terminal() -> Iterator[None]:
    before = signal.signal(signal.SIGHUP, signal.SIG_IGN)
    try:
        yield
    finally:
        signal.signal(signal.SIGHUP, before)


def _succeeded(job: Job) -> bool:
    if not (job.error() or job.is_done()):
        time.sleep(SECONDS_OF_DISK_LAG)
    return job.is_done()


def _pauses() -> Iterator[float]:
    """The seconds to wait before each look at the queue. They grow, so that a long wait spares the controller."""
    pause = 1.0
    while True:
        yield pause
        pause = min(1.05 * pause, 30)


class _Launch:
    """Each job goes from `held` to `submitted`, and from there to `done` or `failures`."""

    def __init__(self, jobs: Sequence[Job], cluster: Cluster) -> None:
        self.jobs, self.cluster = jobs, cluster
        self.held: list[Job] = []  # in order, so that a job is submitted after those that it needs
        self.submitted: dict[Job, str] = {}  # with its number in Slurm
        self.done: set[Job] = set()
        self.failures: dict[Job, str] = {}
        self.pauses, self.summarised = _pauses(), time.monotonic()
        self.full_at, self.refused = 0, 0.0  # the length of the queue when it was last full, and the time

    @contextmanager
    def _alone(self) -> Iterator[None]:
        """So that two commands do not submit the same job."""
        with ExitStack() as stack:
            for workdir in sorted({job.run.workdir for job in self.jobs}):
                check_log_folder(workdir)
                stack.enter_context(locked(workdir / "jobs/.submit.lock"))
            yield

    def begin(self) -> None:
        """Queue what is neither done nor queued already, as far as there are places."""
        with self._alone():
            self.submitted = {job: entry.number for job, entry in _among(self.jobs, read_queue()).items()}
            self.done = finished(self.jobs) - set(self.submitted)
            self.held = [job for job in self.jobs if job not in self.done and job not in self.submitted]
            for place, problem in check_settings(self.held).items():
                raise UserError(f"{self.held[place].title}: {problem}")
            for job in self.held:
                job.note_error(None)
            already = len(self.submitted)
            self._fill(read_queue())
        log.info("%d jobs: %d submitted, %d already queued", len(self.jobs), len(self.submitted) - already, already)

    def _submit(self, job: Job, queue: list[Queued]) -> str:
        needs = [self.submitted[need] for need in job.needs if need in self.submitted]
        # It also waits, whatever their outcome, for jobs that write the same folders.
        after = [entry.number for entry in queue if _mark(job) in entry.name]
        if not job.uses_model:
            beside = [other for other in self.submitted if other.run.workdir == job.run.workdir]
            after += [self.submitted[other] for other in beside if not other.uses_model]
        waits = [f"{kind}:{':'.join(ids)}" for kind, ids in (("afterok", needs), ("afterany", after)) if ids]
        gpus = count_gpus(job, self.cluster)
        parameters = self.cluster.parameters(job.uses_model, gpus, job.run.machine.num_nodes if job.trains else 1)
        parameters |= {"job_name": _name(job), "dependency": ",".join(waits) or None}
        return sbatch(_Task(job, gpus), job.folder, parameters).job_id

    def _fill(self, queue: list[Queued]) -> None:
        """Submit held jobs until the queue is full."""
        length, found = len(queue), _among(self.held, queue)
        for job in list(self.held):
            if job in found:  # another command has submitted it
                self.submitted[job] = found[job].number
            elif self.cluster.max_jobs and length >= self.cluster.max_jobs:
                return
            else:
                try:
                    self.submitted[job] = self._submit(job, queue)
                except Refused as error:
                    # A limit of the user's own that takes no job at all will never have a place.
                    if isinstance(error, QueueIsFull) and (length or "PerUser" not in str(error)):
                        self.full_at, self.refused = length, time.monotonic()
                        return
                    raise Refused(f"Slurm refused {job.title}; check {self.cluster.path} and --ngpu: {error}") from None
                length += 1
            self.held.remove(job)

    def _may_have_a_place(self, queue: list[Queued]) -> bool:
        if self.cluster.max_jobs and len(queue) >= self.cluster.max_jobs:
            return False
        return not self.refused or len(queue) < self.full_at or time.monotonic() - self.refused > SECONDS_BETWEEN_TRIES

    def _end(self, job: Job, failure: str | None) -> None:
        if failure:
            self.failures[job] = failure
        else:
            self.done.add(job)
        ended = len(self.done) + len(self.failures)
        log.info("[%d/%d] %s: %s", ended, len(self.jobs), job.title, "failed" if failure else "done")

    def _note_those_that_ended(self, queued: dict[Job, Queued]) -> None:
        for job in self.jobs:
            failed = [need for need in job.needs if need in self.failures]
            if job in self.held and failed:
                self.held.remove(job)
            elif job not in self.submitted or job in queued or any(need in self.submitted for need in job.needs):
                continue
            number = self.submitted.pop(job, "")
            if failed:
                self._end(job, f"it needs {failed[0].title}, which failed")
            elif _succeeded(job):
                self._end(job, None)
            else:
                self._end(job, why_it_failed(job.folder, number, job.error()))
                job.note_error(self.failures[job])

    def watch(self) -> None:
        """Look at the queue once more, a little later."""
        time.sleep(next(self.pauses))
        try:
            queue = read_queue()
            queued = _among(list(self.submitted), queue)
            self._note_those_that_ended(queued)
            if self.held and self._may_have_a_place(queue):
                with self._alone():
                    self._fill(read_queue())
        except UserError as error:  # a busy controller is no reason to stop watching
            if isinstance(error, Refused) and not self.submitted:
                raise
            log.warning("%s", error)
            return
        if time.monotonic() - self.summarised > status.SECONDS_BETWEEN_SUMMARIES:
            states = {job: queued[job].state if job in queued else "queued" for job in self.submitted}
            log.info("%s", status.summary(status.states(self.jobs, self.done, states)))
            self.summarised = time.monotonic()


def launch(jobs: Sequence[Job], cluster: Cluster) -> dict[Job, str]:
    """Submit, and watch until the jobs have left the queue. Returns why each job that failed did."""
    progress = _Launch(jobs, cluster)
    with _outliving_the_terminal():
        progress.begin()
        if progress.held:
            log.info(
                "The queue is full, so this command submits the other %d as places come free. It goes on if the "
                "terminal closes; if it is stopped, run it again.",
                len(progress.held),
            )
        while progress.held:
            progress.watch()
    if progress.submitted:
        log.info("You may close this terminal: the jobs go on, and the same command watches them again.")
    while progress.submitted:
        progress.watch()
    return progress.failures


@exit_on_error()
def _on_the_node[Result](work: Callable[[], Result]) -> Result:
    show_progress()
    os.environ["OMP_NUM_THREADS"] = os.environ["SLURM_CPUS_PER_TASK"]
    return work()


def _wait_or_cancel(job_id: str) -> None:
    """Wait until the job has left the queue. Ctrl-C or SIGTERM cancels it, since no one would read its result."""

    def interrupt() -> None:
        raise KeyboardInterrupt

    pauses = _pauses()
    with PostponedStop(interrupt):
        try:
            log.info("waiting for Slurm job %s", job_id)
            while any(entry.number == job_id for entry in read_queue()):
                time.sleep(next(pauses))
        except KeyboardInterrupt:
            call("scancel", job_id)
            raise


def call_in_a_job[Result](work: Callable[[], Result], cluster: Cluster, gpus: int, folder: Path) -> Result:
    """What `work` returns in one short job with a training's resources."""
    check_log_folder(folder)
    parameters = cluster.parameters(True, gpus, 1)
    parameters |= {"time": min(parameters["time"], SHORT_JOB_MINUTES), "job_name": folder.name}
    try:
        job = sbatch(partial(_on_the_node, work), folder, parameters)
    except Refused as error:
        raise Refused(f"Slurm refused the job; check {cluster.path} and --ngpu: {error}") from None
    _wait_or_cancel(job.job_id)
    if not job.paths.result_pickle.exists():
        time.sleep(SECONDS_OF_DISK_LAG)
    if job.paths.result_pickle.exists():
        outcome, result = submitit.core.utils.pickle_load(job.paths.result_pickle)
        if outcome == "success":
            return result
    raise UserError(why_it_failed(folder, job.job_id, f"Slurm job {job.job_id} failed"))
