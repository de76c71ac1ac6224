"""`espnet-dropdim study`."""

import argparse
import json
import shlex
import shutil
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from espnet_dropdim.launch import run_jobs, status
from espnet_dropdim.launch.jobs import Job, finished, list_jobs
from espnet_dropdim.recipe.methods import Method
from espnet_dropdim.recipe.options import option_names, setting_names
from espnet_dropdim.study.grid import Cell, expand, show
from espnet_dropdim.study.spec import Spec, find_study, read_spec
from espnet_dropdim.support.errors import UserError
from espnet_dropdim.support.files import digest


def _listing(cells: Sequence[Cell], jobs: Sequence[Job], as_json: bool) -> str:
    conditions = {run.workdir / run.exp: cell.condition | cell.swept for cell in cells for run in cell.runs}
    rows = {}
    for job in (job for job in jobs if job.trains):
        run, folder = job.run, job.run.workdir / job.run.exp
        parts = [Method.parse(part) for part in run.options.method.split("+")]
        rows[folder] = {
            "task": run.task.name,
            "method": "+".join(part.name for part in parts),
            "seed": run.options.seed,
        }
        main = next((part for part in parts if part.has_noise), parts[-1])
        rows[folder] |= {"value": main.value, "site": main.site or "all", "recipe": run.recipe}
        rows[folder] |= {"swept": conditions.get(folder, {}), "exp": str(folder), "scored": not job.only_encoder}
    if as_json:
        return json.dumps(list(rows.values()), indent=2)
    return "\n".join("{recipe}  {method}  seed {seed}  {exp}".format(**row) for row in rows.values())


def _states(jobs: Sequence[Job]) -> dict[Job, str]:
    queued = None
    if shutil.which("squeue") and any(any(job.folder.glob("*_submission.sh")) for job in jobs):
        from espnet_dropdim.launch.slurm import queued_states

        queued = queued_states(jobs)
    return status.states(jobs, finished(jobs), queued)


def _variant(spec: Spec, args: argparse.Namespace) -> tuple[Path, str]:
    """The report's folder, and the options that changed the study. Each such variant has a report of its own."""
    changed = {key: vars(args)[key] for key in ("recipes", *setting_names()) if vars(args)[key]}
    words = shlex.join(word for key, value in changed.items() for word in (f"--{key}", show(value)))
    plain = list(changed) == ["recipes"] and show(args.recipes).isidentifier()
    suffix = f"_{args.recipes[0] if plain else digest(words)[:6]}" if changed else ""
    return args.workdir / "reports" / f"{spec.name}{suffix}", words


def _outcomes(states: dict[Job, str], folder: Path | None, fill_in: bool) -> dict[Path, Any]:
    """Each run's record, or else its state. `folder` keeps the records, and may fill in for runs that are not here."""
    from espnet_dropdim.study import records

    outcomes: dict[Path, Any] = {}
    for job, state in states.items():
        run, finished = job.run, None
        if state == "done":
            finished = records.measure(run)
            if folder:
                records.keep(folder, run, finished)
        elif folder and fill_in and not (run.workdir / run.exp).exists():
            finished = records.load(folder, run)
        outcomes[run.workdir / run.decode_folder] = finished or state
    return outcomes


def study(args: argparse.Namespace) -> None:
    if args.json and not args.dry_run:
        raise UserError("--json goes with --dry_run; each run's figures are in its results.json")
    path = find_study(args.study)
    spec = read_spec(path)
    spec = replace(spec, seeds=args.seeds or spec.seeds)
    given = {
        key: value for key, value in vars(args).items() if key in option_names() and key not in ("corpus", "workdir")
    }
    try:
        cells = expand(spec, args.workdir, args.recipes or [], args.corpus, given)
    except UserError as error:
        raise UserError(f"{path}: {error}") from None
    jobs = list_jobs([run for cell in cells for run in cell.runs])
    if args.dry_run or args.status:
        print(_listing(cells, jobs, args.json) if args.dry_run else status.table(_states(jobs)))
        return

    if args.records and not args.report:
        args.records.mkdir(parents=True, exist_ok=True)
    failure = None if args.report else run_jobs(jobs)
    found = {job: state for job, state in _states(jobs).items() if job.uses_model and not job.only_encoder}
    if args.records and not args.records.is_dir() and "done" not in found.values():
        raise UserError(f"--records {args.records}: there is no such folder, and no run here has finished")
    if args.report or not failure or "done" in found.values():
        from espnet_dropdim.study.report.write import write_report
        from espnet_dropdim.study.results import collect

        outcomes = _outcomes(found, args.records, args.report)
        results = collect(cells, outcomes)
        if recorded := sum(not isinstance(each, str) for each in outcomes.values()) - [*found.values()].count("done"):
            spec = replace(spec, description=f"{spec.description} {recorded} run(s) are read from records.".strip())
        if args.report and not any(result.finished for result in results) and _variant(spec, args)[0].exists():
            raise UserError("no run of this study has finished with these options, so its report is left as it is")
        print(f"\n{write_report(spec, results, *_variant(spec, args))}")
    if failure:
        raise failure
