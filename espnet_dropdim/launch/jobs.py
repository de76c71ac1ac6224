"""The jobs that a set of runs needs: each piece of data and each training once."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from espnet_dropdim.recipe.layout import Layout
from espnet_dropdim.recipe.plan import Run
from espnet_dropdim.recipe.runner import (
    FILTER,
    STATS,
    TRAIN,
    check_early,
    encoder_file,
    is_done,
    needs_encoder,
    run_stages,
    working_in,
)
from espnet_dropdim.recipe.stages import train as train_stage
from espnet_dropdim.support.errors import UserError
from espnet_dropdim.support.files import digest, locked, read_record, write_lines


@dataclass(frozen=True, eq=False)
class Job:
    run: Run
    first: int
    last: int
    needs: tuple["Job", ...] = ()
    only_encoder: bool = False  # an ASR run that is trained for ST to start from, and not scored

    @property
    def trains(self) -> bool:
        return self.first <= TRAIN <= self.last

    @property
    def uses_model(self) -> bool:
        return self.last >= TRAIN

    @property
    def name(self) -> str:
        return self.run.exp.name if self.uses_model else f"data_{Layout(self.run).stats.name}"

    @property
    def title(self) -> str:
        return f"{self.run.workdir.name}/{self.run.exp}" if self.uses_model else f"the data of {self.run.recipe}"

    @property
    def folder(self) -> Path:
        """For its lock, its last error and Slurm's files."""
        return self.run.workdir / "jobs" / self.name

    @property
    def request(self) -> str:
        """A fingerprint of what it is asked to do."""
        run = self.run
        asked = [run.config, run.options.seed, run.inference, run.analyses] if self.uses_model else run.corpus_path
        return digest([asked, self.first, self.last])

    def _parts(self) -> Iterable[tuple[Run, int, int]]:
        if not self.only_encoder or needs_encoder(self.run):
            yield self.run, self.first, self.last
        asr = self.run.pretrained
        if not self.uses_model and self.last >= STATS and isinstance(asr, Run) and needs_encoder(asr):
            yield asr, FILTER, STATS

    def is_done(self) -> bool:
        """Ask only once the jobs that it needs are done."""
        return all(is_done(*part) for part in self._parts())

    def is_running(self) -> bool:
        try:
            if self.folder.exists():
                with locked(self.folder / ".lock", shared=True, busy="running"):
                    pass
        except UserError:
            return True
        return False

    def work(self) -> None:
        """Where another process has the same job, this waits for it and then finds little to do."""
        with locked(self.folder / ".lock"):
            self.note_error(None)
            for part in self._parts():
                run_stages(*part, wait=True, checked=self.only_encoder)

    def follow(self, node: int) -> None:
        """On a node other than the first: only join the training."""
        for run, first, _ in self._parts():
            if not is_done(run, first, TRAIN):
                with working_in(run.workdir):
                    train_stage.run_trainer(Layout(run), encoder_file(Layout(run)), f"train.node{node}.log")

    def note_error(self, message: str | None) -> None:
        (self.folder / "error").unlink(missing_ok=True)
        if message is not None:
            write_lines(self.folder / "error", [message])

    def error(self) -> str | None:
        path = self.folder / "error"
        return path.read_text(encoding="utf-8").strip() if path.exists() else None

    def history(self) -> dict | None:
        return read_record(self.run.workdir / self.run.exp / "history.json") if self.trains else None


def list_jobs(runs: Iterable[Run]) -> list[Job]:
    """Each job comes after those that it needs. Encoders that others wait for come early, and quick text runs last."""
    runs = sorted(runs, key=lambda run: not run.task.speech)
    data: dict[Path, Job] = {}
    for run in runs:
        first, last = run.stages
        if first < TRAIN:
            job = Job(run, first, min(last, STATS))
            data.setdefault(job.folder, job)

    def job_for(run: Run, owner: Run) -> Job:
        prepared = data.get(Job(owner, 1, STATS).folder)
        return Job(run, max(owner.stages[0], TRAIN), owner.stages[1], (prepared,) if prepared else ())

    jobs: dict[tuple[Path, Path], Job] = {}
    scored = {(run.workdir, run.exp): run for run in runs if run.stages[1] >= TRAIN}
    encoders: dict[tuple[Path, Path], Job] = {}
    for run in scored.values():
        if isinstance(asr := run.pretrained, Run) and run.stages[0] <= TRAIN and (asr.workdir, asr.exp) not in encoders:
            if own := scored.get((asr.workdir, asr.exp)):
                job = jobs[own.workdir, own.decode_folder] = job_for(own, own)
            else:
                job = jobs[asr.workdir, asr.exp] = replace(job_for(asr, run), last=TRAIN, only_encoder=True)
            encoders[asr.workdir, asr.exp] = job
    trainers = dict(encoders)
    for run in runs:
        if run.stages[1] >= TRAIN:
            job, asr = job_for(run, run), run.pretrained
            if isinstance(asr, Run) and job.trains:
                job = replace(job, needs=(*job.needs, encoders[asr.workdir, asr.exp]))
            earlier = trainers.setdefault((run.workdir, run.exp), job)
            if earlier is not job and job.trains:  # the same model, decoded in another way
                job = replace(job, first=TRAIN + 1, needs=(earlier,))
            jobs.setdefault((run.workdir, run.decode_folder), job)
    return [*data.values(), *jobs.values()]


def check_settings(jobs: Sequence[Job]) -> dict[int, str]:
    """What ESPnet has against the settings of each of these jobs, by its place. It needs no data."""
    verdicts: dict[str, str | None] = {}
    problems = {}
    for place, job in enumerate(jobs):
        key = digest([job.run.recipe, job.run.config, job.run.inference, job.run.options.pretrained_asr])
        if job.trains and key not in verdicts:
            verdicts[key] = None
            try:
                check_early(job.run)
            except UserError as error:
                verdicts[key] = str(error)
        if job.trains and (problem := verdicts[key]):
            problems[place] = problem
    return problems


def finished(jobs: Iterable[Job]) -> set[Job]:
    done: set[Job] = set()
    for job in jobs:
        if done.issuperset(job.needs) and job.is_done():
            done.add(job)
    return done
