"""The `espnet-dropdim` command. Each subcommand imports what it needs, so that the others start at once."""

import argparse
import json
import sys
from collections.abc import Sequence
from pathlib import Path

from espnet_dropdim.errors import UserError, exit_on_error
from espnet_dropdim.recipe.options import add_machine_options, add_option, add_run_options, language, whole_number
from espnet_dropdim.scoring.metrics import METRICS, score


def _run(args: argparse.Namespace) -> None:
    from espnet_dropdim.recipe.plan import plan
    from espnet_dropdim.recipe.runner import run_stages
    from espnet_dropdim.recipe.score_stages import results_table

    run = plan(args.recipe, args)
    if results := run_stages(run, args.stage, args.stop_stage):
        print(f"\n{results_table(results)}\n\nResults are in {run.workdir / run.exp}")


def _study(args: argparse.Namespace) -> None:
    from espnet_dropdim.files import write_lines
    from espnet_dropdim.study.grid import find_study, read_study
    from espnet_dropdim.study.launch import launch, list_jobs
    from espnet_dropdim.study.table import study_table

    if args.json and not args.dry_run:
        raise UserError("--json goes with --dry_run; each run's figures are in its results.json")
    path = find_study(args.study)
    description, runs = read_study(path, args)
    if args.dry_run:
        rows = [
            {"task": job.run.task.name, "method": job.run.options.method, "seed": job.run.options.seed}
            | {"recipe": job.run.recipe, "exp": str(folder), "scored": job.scored}
            for folder, job in list_jobs(runs).items()
        ]
        print(
            json.dumps(rows, indent=2)
            if args.json
            else "\n".join("{recipe}  {method}  seed {seed}  {exp}".format(**row) for row in rows)
        )
        return
    results, failures = launch(runs, args.nj, runs[0].options.ngpu)
    report = "\n\n".join(filter(None, [description, study_table(runs, results)]))
    write_lines(args.workdir / f"{path.stem}.md", [report])
    print(f"\n{report}")
    if failures:
        raise UserError("\n".join(f"{folder} failed: {why}" for folder, why in failures.items()))


def _score(args: argparse.Namespace) -> None:
    from espnet_dropdim.scoring.pairs import read_aligned, read_keyed

    result = score(args.metric, *(read_keyed if args.keyed else read_aligned)(args.ref, args.hyp), args.lowercase)
    print(json.dumps(result) if args.json else result["summary"])


def _doctor(args: argparse.Namespace) -> None:
    from espnet_dropdim.doctor import check_corpus, versions

    print(versions())
    if args.corpus and not check_corpus(args.corpus, args.src_lang, args.tgt_lang):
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
    add_run_options(run)

    study = command("study", _study, "run a grid of recipes, methods and seeds, and print its table")
    study.add_argument("study", metavar="NAME_OR_YAML", help="demo, or a study file")
    add_machine_options(study)
    add_option(
        study,
        "workdir",
        type=Path,
        default=Path("work"),
        metavar="DIR",
        help="holds a folder per corpus (default: work)",
    )
    add_option(study, "seeds", type=whole_number(1), metavar="N", help="how many, in place of the study's number")
    add_option(study, "dry_run", action="store_true", help="list the trainings and stop")
    add_option(study, "json", action="store_true", help="with --dry_run: list them as JSON")

    scoring = command("score", _score, "score hypotheses against references")
    add_option(scoring, "metric", choices=METRICS, required=True, help="bleu is multi-bleu; it and wer lowercase")
    add_option(scoring, "ref", type=Path, required=True, metavar="FILE")
    add_option(scoring, "hyp", type=Path, required=True, metavar="FILE")
    add_option(scoring, "keyed", action="store_true", help="the files are Kaldi tables, `id text`")
    add_option(scoring, "lowercase", action="store_true", help="ignore case in sacrebleu and chrf, as the recipes do")
    add_option(scoring, "json", action="store_true")

    doctor = command("doctor", _doctor, "show versions, and check a corpus without changing anything")
    add_option(doctor, "corpus", type=Path, metavar="PATH")
    add_option(doctor, "src_lang", type=language, metavar="LANG")
    add_option(doctor, "tgt_lang", type=language, metavar="LANG")
    return parser


def _attach_flags(words: Sequence[str]) -> list[str]:
    """argparse takes the value in `--asr_args --max_epoch=3` for an option of its own."""
    attached: list[str] = []
    for word in words:
        if attached and attached[-1].startswith("--") and attached[-1].endswith(("_args", "-args")):
            word = f"{attached.pop()}={word}"
        attached.append(word)
    return attached


@exit_on_error()
def main(argv: Sequence[str] | None = None) -> None:
    from espnet_dropdim.progress import show_progress

    args = build_parser().parse_args(_attach_flags(sys.argv[1:] if argv is None else argv))
    show_progress()
    vars(args).pop("action")(args)
