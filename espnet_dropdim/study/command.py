"""`espnet-dropdim study`: listing a study's trainings, running them, watching them, and reporting on them."""

import json
import re
import shlex
import shutil
import sys
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from espnet_dropdim.experiment.data_settings import DataSettings
from espnet_dropdim.experiment.folder import Experiment
from espnet_dropdim.launch import run_jobs, status
from espnet_dropdim.launch.jobs import Job, finished, list_jobs
from espnet_dropdim.recipe.layout import Layout
from espnet_dropdim.recipe.length_bonus import with_fixed_bonus
from espnet_dropdim.recipe.methods import Method
from espnet_dropdim.recipe.run import Decoding, Run
from espnet_dropdim.recipe.stages.score import publish
from espnet_dropdim.study import fairness
from espnet_dropdim.study.cells import Cell
from espnet_dropdim.study.disk import disk_for
from espnet_dropdim.study.estimate import estimate
from espnet_dropdim.study.grid import expand
from espnet_dropdim.study.labels import show
from espnet_dropdim.study.records import UNRECORDED, RecordFolder, RunRecord, measure
from espnet_dropdim.study.results import Result, collect
from espnet_dropdim.study.spec import Spec, StudyOptions, find_study, read_spec
from espnet_dropdim.support.errors import DamagedFile, UserError
from espnet_dropdim.support.files import digest
from espnet_dropdim.support.progress import log
from espnet_dropdim.tasks import StageNumber


@dataclass(frozen=True)
class Study:
    options: StudyOptions
    spec: Spec
    cells: list[Cell]
    jobs: list[Job]

    @property
    def changes(self) -> str:
        """The options that make it differ from its file."""
        changed = {"recipes": list(self.options.recipes)} | self.options.settings
        return shlex.join(word for key, value in changed.items() if value for word in (f"--{key}", show(value)))

    @property
    def command(self) -> str:
        """The command that makes these results, without the options that only say where and on what machine."""
        options = self.options
        words = ["espnet-dropdim", "study", options.study]
        for corpus in options.corpora:
            words += ["--corpus", corpus]
        if options.seeds:
            words += ["--seeds", str(options.seeds)]
        return f"{shlex.join(words)} {self.changes}".strip()

    @property
    def report_folder(self) -> Path:
        """Each variant of a study has a report of its own."""
        name, recipes = self.spec.name, show(list(self.options.recipes))
        if self.changes:
            names_a_corpus = recipes.isidentifier() and not self.options.settings
            name += f"_{recipes if names_a_corpus else digest(self.changes)[:6]}"
        return self.options.workdir / "reports" / name


def _plan(options: StudyOptions, to_train: bool) -> Study:
    """Looking at what has been trained needs no corpus, so it skips stage 1."""
    path = find_study(options.study)
    spec = read_spec(path)
    spec = replace(spec, seeds=options.seeds or spec.seeds)
    try:
        cells = expand(spec, options, StageNumber.DATA if to_train else StageNumber.PERTURB)
        if to_train:
            fairness.refuse_inherited_regularisers(cells)
        if to_train and not (options.settings or options.recipes):  # those may level two rows on purpose
            fairness.refuse_rows_that_change_nothing(cells)
    except UserError as error:
        raise UserError(f"{path}: {error}") from None
    if to_train:
        for note in fairness.same_run_notes(cells):
            print(note, file=sys.stderr)
    return Study(options, spec, cells, list_jobs([run for cell in cells for run in cell.runs]))


def _states(jobs: Sequence[Job]) -> dict[Job, str]:
    queued = None
    if shutil.which("squeue") and any(any(job.folder.glob("*_submission.sh")) for job in jobs):
        from espnet_dropdim.launch.slurm import queued_states

        queued = queued_states(jobs)
    return status.states(jobs, finished(jobs), queued)


def list_trainings(options: StudyOptions, as_json: bool) -> None:
    study = _plan(options, to_train=True)
    swept = {run.experiment: cell.condition | cell.swept for cell in study.cells for run in cell.runs}
    names: dict[Experiment, dict[str, None]] = {}  # of the rows that share each training
    for cell in study.cells:
        for run in cell.runs:
            names.setdefault(run.experiment, {})[cell.name] = None
    columns = {run.experiment: cell.column for cell in study.cells for run in cell.runs}
    rows = []
    for job in (job for job in study.jobs if job.trains):
        run, purpose = job.run, "its encoder" if job.only_encoder else "a cascade"
        parts = [Method.parse(part) for part in run.method.split("+")]
        main_part = next((part for part in parts if part.has_noise), parts[-1])
        rows.append(
            {
                "task": run.task.name,
                "method": "+".join(part.name for part in parts),
                "seed": run.seed,
                "value": main_part.value,
                "site": main_part.site or "all",
                "recipe": run.recipe,
                "column": columns.get(run.experiment, run.recipe),
                "label": "; ".join(names.get(run.experiment, [f"{run.method}, for {purpose}"])),
                "swept": swept.get(run.experiment, {}),
                "exp": str(run.experiment.folder),
                "scored": not job.only_encoder,
            }
        )
    lines = ("{column}  {label}  seed {seed}  {exp}".format(**row) for row in rows)
    print(json.dumps(rows, indent=2) if as_json else "\n".join(lines))


def show_estimate(options: StudyOptions) -> None:
    estimate(_plan(options, to_train=True).jobs, options.workdir)


def show_status(options: StudyOptions) -> None:
    print(status.table(_states(_plan(options, to_train=False).jobs)))


def _measured(runs: Sequence[Run], cells: Sequence[Cell], records: RecordFolder | None) -> dict[Path, RunRecord]:
    """By decoding folder."""
    metrics = {run.decode_folder: cell.metric for cell in cells for run in cell.runs}
    measured = {}
    for run in runs:
        record = measure(run, [metrics.get(run.decode_folder, run.metric)])
        measured[run.decode_folder] = records.keep(run, record) if records else record
    return measured


def _check_that_the_headline_is_there(cells: Sequence[Cell], found: dict[Path, RunRecord]) -> None:
    """Another set or metric never stands in for the one that the study file names."""
    for cell in cells:
        records = [found[run.decode_folder] for run in cell.runs if run.decode_folder in found]
        if records and not any(record.find_set(cell.scored_on) for record in records):
            sets = ", ".join(each.name for each in records[0].sets)
            raise UserError(
                f"`scored_on` names {' or '.join(cell.scored_on)}, but {cell.name} in {cell.column} was scored on "
                f"{sets}. Correct it, and --report writes the report without training again"
            )
        leads_with_validation = any(r.find_set(cell.scored_on) is r.valid is not r.first_test for r in records)
        if leads_with_validation and not cell.is_tuning:
            raise UserError(
                f"`scored_on` names {records[0].valid.name}, which is the validation set. "
                "Write `scored_on: validation`, which also hides the test scores"
            )
        if records and not any(cell.metric in record.valid.scores for record in records):
            metrics = ", ".join(records[0].valid.scores)
            raise UserError(f"`metric` is {cell.metric}, but the records of {cell.name} hold only {metrics}")


def _recorded(runs: Sequence[Run], records: RecordFolder, corpora: dict[tuple, set[str]]) -> dict[Path, RunRecord]:
    """The records that stand in for runs which are not here, unless those here were trained on other data."""
    found = {}
    for run in runs:
        if run.experiment.folder.exists():
            continue
        record = records.load(run)
        if not record and (older := records.load(with_fixed_bonus(run))) and UNRECORDED in older.corpus:
            record = older
        if not record:
            continue
        here = corpora.get(_data_key(run))
        if here and UNRECORDED not in record.corpus and here.isdisjoint(record.corpus):
            log.info("the record of %s is of other training data than the work folder's, so it does not count", run.exp)
        else:
            found[run.decode_folder] = record
    return found


def _data_key(run: Run) -> tuple[object, ...]:
    return run.workdir, run.task, run.data.src_lang, run.data.tgt_lang


def _choose_decodings(results: Sequence[Result], here: dict[Path, RunRecord]) -> None:
    """A model that has no decoding of its own yet gets the validation set's choice, or else its recipe's."""
    chosen = [run for result in results if result.chosen for run in result.cell.runs]
    plain = [run for result in results if not result.cell.swept for run in result.cell.runs]
    for run in [*chosen, *(run for run in plain if run.inference == run.own_inference)]:
        if run.decoding is Decoding.TRIED and run.decode_folder in here:
            publish(Layout(run), Decoding.CHOSEN_UNLESS_ANOTHER_IS)


def _report(study: Study, from_records: bool, required: bool = True) -> None:
    """Without `required`, a study in which nothing has finished gets no report."""
    from espnet_dropdim.study.report.write import write_report

    folder = study.options.records
    states = {job.run: state for job, state in _states(study.jobs).items() if job.uses_model and not job.only_encoder}
    done = [run for run, state in states.items() if state == "done"]
    if folder and not folder.is_dir() and not done:
        raise UserError(f"--records {folder}: there is no such folder, and no run here has finished")
    if not (done or required):
        return
    records = RecordFolder(folder) if folder else None
    here, recorded, spec = _measured(done, study.cells, records), {}, study.spec
    if records and from_records:
        corpora = {_data_key(run): set(here[run.decode_folder].corpus) for run in done}
        recorded = _recorded([run for run in states if run not in done], records, corpora)
    if recorded:
        spec = replace(spec, description=f"{spec.description} {len(recorded)} run(s) are read from records.".strip())
    if from_records and not (here or recorded) and study.report_folder.exists():
        raise UserError("no run of this study has finished with these options, so its report is left as it is")
    failed = {run.decode_folder for run, state in states.items() if state == "failed"}
    _check_that_the_headline_is_there(study.cells, here | recorded)
    results = collect(study.cells, here | recorded, failed)
    _choose_decodings(results, here)
    print(f"\n{write_report(spec, results, study.report_folder, study.command, here.keys())}")


def _was_trained_on_the_papers_cases(study: Study) -> bool:
    """Whether its folders hold runs from before their recipe took raw text."""
    for job in study.jobs:
        with suppress(DamagedFile):
            record = job.run.experiment.record()
            if record and record.other_cases(job.run.data) and not record.other_cases(DataSettings()):
                return True
    return False


def report(options: StudyOptions) -> None:
    study = _plan(options, to_train=False)
    if _was_trained_on_the_papers_cases(study):
        as_trained = replace(options, settings=DataSettings().cases | options.settings)
        study = replace(_plan(as_trained, to_train=False), options=options)
    _report(study, from_records=True)


def _shown(path: Path) -> str:
    return str(path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path)


def _suggest_next_steps(study: Study) -> None:
    first, program = study.cells[0].runs[0], "espnet-dropdim"
    if not shutil.which(program):  # as under run.sh, whose environment is not activated
        program = _shown(Path(sys.executable).with_name(program))
    names = {"{program}": program, "{model}": _shown(first.experiment.folder), "{workdir}": _shown(first.workdir)}
    for purpose, command in study.spec.next_steps.items():
        filled = re.sub("|".join(map(re.escape, names)), lambda match: shlex.quote(names[match[0]]), str(command))
        print(f"To {purpose}:\n  {filled}")


def run(options: StudyOptions) -> None:
    study = _plan(options, to_train=True)
    if options.records:
        options.records.mkdir(parents=True, exist_ok=True)
    done = finished(study.jobs)
    disk_for([job for job in study.jobs if job not in done], options.workdir).refuse_if_short()
    failure = run_jobs(study.jobs)
    _report(study, from_records=False, required=not failure)
    if failure:
        raise failure
    if not options.recipes:
        _suggest_next_steps(study)
