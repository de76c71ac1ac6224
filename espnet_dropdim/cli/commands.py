"""The `espnet-dropdim` command. Each subcommand imports what it needs, so that the others start at once."""

import argparse
import json
import os
import shlex
import sys
from collections.abc import Sequence
from pathlib import Path

from espnet_dropdim.recipe.options import (
    add_machine_options,
    add_option,
    add_run_options,
    add_setting_options,
    language,
    whole_number,
)
from espnet_dropdim.scoring.metrics import METRICS, score
from espnet_dropdim.support.errors import exit_on_error


def _run(args: argparse.Namespace) -> None:
    from espnet_dropdim.recipe.plan import plan
    from espnet_dropdim.recipe.runner import SCORE, run_stages
    from espnet_dropdim.recipe.stages.score import results_table

    run = plan(args.recipe, args)
    first, last = run.stages
    if args.launcher == "slurm":
        from espnet_dropdim.launch import run_jobs
        from espnet_dropdim.launch.jobs import list_jobs

        if failure := run_jobs(list_jobs([run])):
            raise failure
        if last < SCORE:
            return
        first = last + 1  # the jobs did it all, and only their results are read here
    if results := run_stages(run, first, last):
        print(f"\n{results_table(results)}\n\nResults are in {run.workdir / run.exp}")


def _study(args: argparse.Namespace) -> None:
    from espnet_dropdim.study.command import study

    study(args)


def _infer(args: argparse.Namespace) -> None:
    from espnet_dropdim.inference.pipeline import infer_files

    for line in infer_files(args.model, args.files, args.inference_args, args.ngpu, args.src_lang, args.tgt_lang):
        print(line, flush=True)


def _export(args: argparse.Namespace) -> None:
    from espnet_dropdim.inference.export import export

    export(args.exp, args.out)
    print(f"The model is in {args.out}; its README.md says how plain ESPnet decodes with it")


def _score(args: argparse.Namespace) -> None:
    from espnet_dropdim.scoring.pairs import read_aligned, read_keyed

    result = score(args.metric, *(read_keyed if args.keyed else read_aligned)(args.ref, args.hyp), args.lowercase)
    print(json.dumps(result) if args.json else result["summary"])


def _doctor(args: argparse.Namespace) -> None:
    from espnet_dropdim.cli.doctor import check_corpus, check_gpus, check_slurm, versions

    print(versions())
    fit = [check_gpus(), check_slurm(args.slurm_config)]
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
    add_run_options(run)

    study = command("study", _study, "run a grid of recipes, methods and seeds, and write its report")
    study.add_argument("study", metavar="NAME_OR_YAML", help="a shipped study, such as demo or table1, or a study file")
    add_option(study, "corpus", action="append", default=[], metavar="[NAME=]PATH", help="with NAME=, one per corpus")
    add_option(study, "recipes", nargs="+", metavar="NAME", help="recipes, or a corpus, in place of the study's")
    add_machine_options(study)
    add_option(study, "workdir", type=Path, default=Path("work"), metavar="DIR", help="has a folder per corpus (work)")
    add_option(study, "seeds", type=whole_number(1), metavar="N", help="how many, in place of the study's number")
    add_option(study, "records", type=Path, metavar="DIR", help="keeps each run's results; --report reads them too")
    instead = study.add_mutually_exclusive_group()
    add_option(instead, "dry_run", action="store_true", help="list the trainings and stop")
    add_option(instead, "status", action="store_true", help="show each job's progress and the time left, and stop")
    add_option(instead, "report", action="store_true", help="write the report from what has finished, and stop")
    add_option(study, "json", action="store_true", help="with --dry_run: list them as JSON")
    add_setting_options(study)
    study.set_defaults(nj=None)  # so that the study file may set it

    infer = command("infer", _infer, "transcribe or translate audio files, or translate lines of text")
    infer.add_argument("model", type=Path, metavar="MODEL_DIR", help="an experiment or an exported model")
    infer.add_argument("files", type=Path, nargs="+", metavar="FILE", help="audio, or for MT text; - reads the input")
    add_option(infer, "ngpu", type=int, choices=[0, 1], help="default: 1 if there is one")
    add_option(infer, "inference_args", default="", metavar="FLAGS", help="decoding flags, such as '--beam_size 4'")
    for name in ("src_lang", "tgt_lang"):
        add_option(infer, name, type=language, metavar="LANG", help="default: the model's")

    export = command("export", _export, "write a model as one folder that plain ESPnet loads")
    export.add_argument("exp", type=Path, metavar="EXP_DIR")
    export.add_argument("out", type=Path, metavar="OUT_DIR")

    scoring = command("score", _score, "score hypotheses against references")
    add_option(scoring, "metric", choices=METRICS, required=True, help="bleu is multi-bleu; it and wer lowercase")
    add_option(scoring, "ref", type=Path, required=True, metavar="FILE")
    add_option(scoring, "hyp", type=Path, required=True, metavar="FILE")
    add_option(scoring, "keyed", action="store_true", help="the files are Kaldi tables, `id text`")
    add_option(scoring, "lowercase", action="store_true", help="ignore case in sacrebleu and chrf, as the recipes do")
    add_option(scoring, "json", action="store_true")

    doctor = command("doctor", _doctor, "check versions, GPU kernels, Slurm and a corpus, and change nothing")
    add_option(doctor, "slurm_config", type=Path, metavar="FILE")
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
    from espnet_dropdim.support.progress import show_progress

    words = sys.argv[1:] if argv is None else argv
    args = build_parser().parse_args(_attach_flags(words))
    os.environ["ESPNET_DROPDIM_COMMAND"] = shlex.join(["espnet-dropdim", *words])  # for the jobs' records
    show_progress()
    vars(args).pop("action")(args)
