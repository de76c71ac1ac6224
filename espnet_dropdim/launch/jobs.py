"""The jobs that a set of runs needs: each piece of data and each training once."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from espnet_dropdim.experiment.folder import Experiment
from espnet_dropdim.recipe.layout import Layout
from espnet_dropdim.recipe.run import Run
from espnet_dropdim.recipe.runner import check_early, is_done, run_stages
from espnet_dropdim.recipe.stages.train import needs_encoder, run_trainer
from espnet_dropdim.support.config import Config
from espnet_dropdim.support.errors import UserError
from espnet_dropdim.support.files import digest, locked, working_in, write_lines
from espnet_dropdim.tasks import StageNumber

STATS, TRAIN = StageNumber.STATS, StageNumber.TRAIN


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
        if not self.uses_model:
            return f"data_{Layout(self.run).stats.name}"
        return self.run.exp.name if self.trains else f"{self.run.exp.name}.{self.run.decode_folder.name}"

    @property
    def title(self) -> str:
        if not self.uses_model:
            return f"the data of {self.run.recipe}"
        folder = self.run.experiment.folder if self.trains else self.run.decode_folder
        return str(folder.relative_to(self.run.workdir.parent))

    @property
    def folder(self) -> Path:
        """For its lock, its last error and Slurm's files."""
        return self.run.workdir / "jobs" / self.name

    @property
    def request(self) -> str:
        """A fingerprint of what it is asked to do."""
        run = self.run
        measurements = [(each.name, each.settings) for each in run.measurements]
        asked = [run.fingerprint, measurements] if self.uses_model else run.corpus_path
        return digest([asked, self.trains, self.last])

    def _parts(self) -> Iterable[tuple[Run, int, int]]:
        if not self.only_encoder or needs_encoder(self.run):
            yield self.run, self.first, self.last
        asr = self.run.pretrained
        if not self.uses_model and self.last >= STATS and isinstance(asr, Run) and needs_encoder(asr):
            yield asr, StageNumber.FILTER, STATS

    def is_done(self) -> bool:
        """Ask only once the jobs that it needs are done."""
        try:
            return all(is_done(*part) for part in self._parts())
        except FileNotFoundError:  # stage 1 has not run
            return False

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
                run_stages(*part, wait=True)

    def follow(self, node: int) -> None:
        """On a node other than the first: only join the training."""
        for run, first, _ in self._parts():
            if not is_done(run, first, TRAIN):
                with working_in(run.workdir):
                    run_trainer(Layout(run), f"train.node{node}.log")

    def note_error(self, message: str | None) -> None:
        (self.folder / "error").unlink(missing_ok=True)
        if message is not None:
            write_lines(self.folder / "error", [message])

    def error(self) -> str | None:
        path = self.folder / "error"
        return path.read_text(encoding="utf-8").strip() if path.exists() else None

    def history(self) -> Config | None:
        return self.run.experiment.history() if self.trains else None


def list_jobs(runs: Iterable[Run]) -> list[Job]:
    """Each job comes after those that it needs. Encoders that others wait for come early, and quick text runs last."""
    runs = [part for run in runs for part in (run, run.transcriber) if part]
    runs = sorted(runs, key=lambda run: not run.task.speech)
    data_jobs: dict[Path, Job] = {}
    for run in runs:
        first, last = run.stages
        if first < TRAIN:
            job = Job(run, first, min(last, STATS))
            data_jobs.setdefault(job.folder, job)

    def model_job(run: Run, data_of: Run) -> Job:
        data_job = data_jobs.get(Job(data_of, StageNumber.DATA, STATS).folder)
        first, last = data_of.stages
        return Job(run, max(first, TRAIN), last, (data_job,) if data_job else ())

    runs = [run for run in runs if run.stages[1] >= TRAIN]
    scored = {run.experiment: run for run in reversed(runs)}
    trainers: dict[Experiment, Job] = {}
    for run in runs:
        asr = run.pretrained
        if isinstance(asr, Run) and run.stages[0] <= TRAIN and asr.experiment not in trainers:
            if own := scored.get(asr.experiment):
                trainers[asr.experiment] = model_job(own, own)
            else:
                trainers[asr.experiment] = replace(model_job(asr, run), last=TRAIN, only_encoder=True)

    jobs = {job.run.decode_folder: job for job in trainers.values()}
    for run in runs:
        job = model_job(run, run)
        if isinstance(run.pretrained, Run) and job.trains:
            job = replace(job, needs=(*job.needs, trainers[run.pretrained.experiment]))
        trainer = trainers.setdefault(run.experiment, job)
        if trainer is not job and job.trains:  # the same model, decoded in another way
            job = replace(job, first=StageNumber.DECODE, needs=(trainer,))
        if run.transcriber:
            job = replace(job, needs=(*job.needs, jobs[run.transcriber.decode_folder]))
            if job.trains:
                trainers[run.experiment] = job
        jobs.setdefault(run.decode_folder, job)
    return [*data_jobs.values(), *jobs.values()]


def check_settings(jobs: Sequence[Job]) -> dict[int, str]:
    """What ESPnet has against the settings of each of these jobs, by its place. It needs no data."""
    verdicts: dict[str, str | None] = {}  # the seeds of one setting share a verdict
    problems = {}
    for place, job in enumerate(jobs):
        if not job.trains:
            continue
        run = job.run
        start = run.pretrained.config if isinstance(run.pretrained, Run) else run.pretrained
        key = digest([run.recipe, run.config, run.inference, start])
        if key not in verdicts:
            verdicts[key] = None
            try:
                check_early(run)
            except UserError as error:
                verdicts[key] = str(error)
        if problem := verdicts[key]:
            problems[place] = problem
    return problems


def finished(jobs: Iterable[Job]) -> set[Job]:
    done: set[Job] = set()
    for job in jobs:
        if done.issuperset(job.needs) and job.is_done():
            done.add(job)
    return done
