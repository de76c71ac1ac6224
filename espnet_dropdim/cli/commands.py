"""The `espnet-dropdim` command. Each subcommand imports what it needs, so that the others start at once."""

import argparse
import json
import os
import shlex
import sys
from collections.abc import Sequence
from pathlib import Path

from espnet_dropdim.cli import compare, evaluate
from espnet_dropdim.cli.arguments import (
    Once,
    add_option,
    add_options,
    add_scoring_options,
    add_setting_options,
    as_type,
    attach_flags,
    given_options,
    metric_of,
)
from espnet_dropdim.recipe.options import (
    DATA_OPTIONS,
    MACHINE_OPTIONS,
    MODEL_OPTIONS,
    RUN_OPTIONS,
    RunOptions,
    language,
    whole_number,
)
from espnet_dropdim.support.errors import UserError, exit_on_error
from espnet_dropdim.tasks import StageNumber


def _run(args: argparse.Namespace) -> None:
    from espnet_dropdim.launch import run_jobs
    from espnet_dropdim.launch.jobs import list_jobs
    from espnet_dropdim.recipe.plan import plan
    from espnet_dropdim.recipe.runner import run_recipe
    from espnet_dropdim.recipe.stages.score import read_results, results_table

    run = plan(args.recipe, RunOptions().with_options(given_options(args)))
    if run.machine.launcher == "local":
        run_recipe(run)
    elif failure := run_jobs(list_jobs([run])):
        raise failure
    if run.stages[1] >= StageNumber.SCORE:
        print(f"\n{results_table(read_results(run))}\n\nResults are in {run.experiment.folder}")


def _study(args: argparse.Namespace) -> None:
    from espnet_dropdim.study import command
    from espnet_dropdim.study.spec import StudyOptions

    if args.json and not args.dry_run:
        raise UserError("--json goes with --dry_run; each run's figures are in its results.json")
    options = StudyOptions(
        study=args.study,
        workdir=args.workdir,
        corpora=args.corpus,
        recipes=args.recipes,
        seeds=args.seeds,
        records=args.records,
        machine=given_options(args, MACHINE_OPTIONS),
        settings=given_options(args, DATA_OPTIONS | MODEL_OPTIONS),
    )
    if args.dry_run:
        command.list_trainings(options, args.json)
    elif args.estimate:
        command.show_estimate(options)
    elif args.status:
        command.show_status(options)
    elif args.report:
        command.report(options)
    else:
        command.run(options)


def _export(args: argparse.Namespace) -> None:
    from espnet_dropdim.inference.export import export

    export(args.exp, args.out)
    print(f"The model is in {args.out}; its README.md says how plain ESPnet decodes with it")


def _score(args: argparse.Namespace) -> None:
    from espnet_dropdim.scoring.pairs import read_side_by_side

    metric = metric_of(args)
    references, (hypotheses,) = read_side_by_side(args.ref, [args.hyp], args.keyed)
    result = metric.score(references, hypotheses)
    print(json.dumps(result) if args.json else result["summary"])


def _doctor(args: argparse.Namespace) -> None:
    from espnet_dropdim.cli.doctor import check_corpus, check_gpus, check_slurm, check_torchaudio, versions

    print(versions())
    fit = [check_torchaudio(), check_gpus(), check_slurm(args.slurm_config)]
    if not all([*fit, not args.corpus or check_corpus(args.corpus, args.src_lang, args.tgt_lang)]):
        raise SystemExit(1)


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="espnet-dropdim", description="DropDim for ESPnet: recipes, studies and scores."
    )
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    def command(name: str, action: object, summary: str) -> argparse.ArgumentParser:
        subparser = commands.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        subparser.set_defaults(action=action)
        return subparser

    run = command("run", _run, "run one recipe's stages, from a corpus to a score")
    run.add_argument("recipe", metavar="RECIPE", help="a folder under egs2/, such as must_c/st1")
    add_options(run, RUN_OPTIONS | MACHINE_OPTIONS)
    add_setting_options(run)

    study = command("study", _study, "run a grid of recipes, methods and seeds, and write its report")
    study.add_argument("study", metavar="NAME_OR_YAML", help="a shipped study, such as demo or table1, or a study file")
    add_option(study, "corpus", action="append", default=[], metavar="[NAME=]PATH", help="with NAME=, one per corpus")
    add_option(
        study,
        "recipes",
        action="extend",
        nargs="+",
        default=[],
        metavar="NAME",
        help="recipes, or a corpus, in place of the study's",
    )
    add_options(study, MACHINE_OPTIONS)
    add_option(study, "workdir", type=Path, default=Path("work"), metavar="DIR", help="has a folder per corpus (work)")
    add_option(
        study, "seeds", type=as_type(whole_number(1)), metavar="N", help="how many, in place of the study's number"
    )
    add_option(
        study,
        "records",
        action=Once,
        type=Path,
        metavar="DIR",
        help="keeps each run's results; --report reads them too",
    )
    instead = study.add_mutually_exclusive_group()
    add_option(instead, "dry_run", action="store_true", help="list the trainings and stop")
    add_option(instead, "estimate", action="store_true", help="say what hours, GPU-hours and disk remain, and stop")
    add_option(instead, "status", action="store_true", help="show each job's progress and the time left, and stop")
    add_option(instead, "report", action="store_true", help="write the report from what has finished, and stop")
    add_option(study, "json", action="store_true", help="with --dry_run: list them as JSON")
    add_setting_options(study)

    summary = "transcribe or translate audio files, or translate lines of text"
    evaluate.add_infer_arguments(command("infer", evaluate.infer, summary))
    summary = "decode a whole set with a finished model or a cascade, and score it where it has references"
    evaluate.add_evaluate_arguments(command("evaluate", evaluate.evaluate, summary))

    export = command("export", _export, "write a model as one folder that plain ESPnet loads")
    export.add_argument("exp", type=Path, metavar="EXP_DIR")
    export.add_argument("out", type=Path, metavar="OUT_DIR")

    scoring = command("score", _score, "score hypotheses against references")
    add_option(scoring, "hyp", action=Once, type=Path, required=True, metavar="FILE")
    add_scoring_options(scoring)

    compare.add_arguments(command("compare", compare.run, compare.SUMMARY))

    doctor = command("doctor", _doctor, "check versions, GPU kernels, Slurm and a corpus, and change nothing")
    add_option(doctor, "slurm_config", action=Once, type=Path, metavar="FILE")
    add_option(doctor, "corpus", action=Once, type=Path, metavar="PATH")
    add_option(doctor, "src_lang", type=as_type(language), metavar="LANG")
    add_option(doctor, "tgt_lang", type=as_type(language), metavar="LANG")
    return parser


@exit_on_error()
def main(argv: Sequence[str] | None = None) -> None:
    from espnet_dropdim.support.progress import show_progress

    words = sys.argv[1:] if argv is None else argv
    args = build_parser().parse_args(attach_flags(words))
    os.environ["ESPNET_DROPDIM_COMMAND"] = shlex.join(["espnet-dropdim", *words])  # for the jobs' records
    show_progress()
    vars(args).pop("action")(args)
