"""The options of `espnet-dropdim run`. A study's `options` take the same names."""

import argparse
import functools
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NoReturn

from espnet_dropdim.support.errors import UserError, check_names
from espnet_dropdim.tasks import TASKS

STAGES = {
    "data": 1,
    "perturb": 2,
    "features": 3,
    "filter": 4,
    "tokens": 5,
    "stats": 10,
    "train": 11,
    "decode": 12,
    "score": 13,
    "pack": 14,
}


def _stage(text: str) -> int:
    if not text.isdecimal() and text not in STAGES:
        raise argparse.ArgumentTypeError(f"expected a number or one of: {', '.join(STAGES)}")
    return STAGES.get(text) or int(text)


def whole_number(least: int) -> Any:
    def convert(text: str) -> int:
        if not text.isdecimal() or not least <= int(text) < 2**32:
            raise argparse.ArgumentTypeError(f"expected a whole number, {least} or more, not {text!r}")
        return int(text)

    return convert


def _share(text: str) -> float:
    try:
        share = float(text.removesuffix("%")) / (100 if text.endswith("%") else 1)
    except ValueError:
        share = 0
    if not 0 < share <= 1:
        raise argparse.ArgumentTypeError(f"expected a share above 0 and up to 1, such as 0.25 or 25%, not {text!r}")
    return share


def _name(text: str) -> str:
    if not re.fullmatch(r"\w[\w.+=-]*", text):
        raise argparse.ArgumentTypeError(f"{text!r} becomes part of a file name; use letters, digits and . _ + -")
    return text


def language(text: str) -> str:
    return _name(text).lower()


def add_option(parser: Any, name: str, **details: Any) -> None:
    """Spelt as egs2 spells it, and with hyphens."""
    parser.add_argument(*dict.fromkeys([f"--{name}", f"--{name.replace('_', '-')}"]), **details)


def add_machine_options(parser: Any) -> None:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    add_option(
        parser, "ngpu", type=whole_number(0), metavar="N", help="a run's GPUs a node; default: 1 if there is one"
    )
    add_option(parser, "num_nodes", type=whole_number(1), metavar="N", help="a run's nodes, under Slurm; default: 1")
    add_option(parser, "launcher", choices=["local", "slurm"], help="default: local")
    add_option(parser, "slurm_config", type=Path, metavar="FILE", help="default: conf/slurm.yaml")
    add_option(parser, "nj", type=whole_number(1), default=min(cores, 16), metavar="N", help="processes at once")


def add_run_options(parser: argparse.ArgumentParser) -> None:
    add_option(
        parser, "corpus", type=Path, metavar="PATH", help="the corpus: its folder, the folder above, or its archive"
    )
    add_machine_options(parser)
    add_option(parser, "workdir", type=Path, metavar="DIR", help="for data/, dump/ and exp/ (default: work/<corpus>)")
    add_option(parser, "method", default="base", metavar="NAME", help="such as drophead+ls or dropdim_span=20@encoder")
    add_option(parser, "seed", type=whole_number(0), default=1, metavar="N")
    add_option(parser, "stage", type=_stage, default=1, help=", ".join(f"{n} {name}" for name, n in STAGES.items()))
    add_option(parser, "stop_stage", type=_stage, metavar="STAGE", help="default: 13")
    for task in TASKS:
        add_option(parser, f"{task}_tag", type=_name, metavar="TAG", help=f"names the experiment exp/{task}_TAG")
    add_setting_options(parser)


def add_setting_options(parser: argparse.ArgumentParser) -> None:
    """Those that `run` and `study` both take on the command line."""
    data = parser.add_argument_group("data (default: the recipe's)")
    add_option(data, "src_lang", type=language, metavar="LANG")
    add_option(data, "tgt_lang", type=language, metavar="LANG")
    add_option(data, "feats_type", choices=["mfcc", "fbank"])
    add_option(data, "speed_perturb_factors", nargs="+", metavar="FACTORS", help="such as '0.9 1.0 1.1'; 1.0 for none")
    add_option(data, "nbpe", type=whole_number(4), metavar="N", help="size of the vocabulary")
    add_option(data, "train_share", type=_share, metavar="SHARE", help="train on this share of the data, such as 0.25")
    for name in ("min_frames", "max_frames", "max_chars"):
        add_option(data, name, type=whole_number(1), metavar="N", help="training leaves out what lies beyond this")

    model = parser.add_argument_group("training and decoding")
    for job in [*TASKS, "inference"]:
        add_option(model, f"{job}_config", metavar="FILE", help="an ESPnet config, in place of the recipe's")
        add_option(model, f"{job}_args", action="append", default=[], metavar="FLAGS", help="ESPnet flags on top of it")
    add_option(
        model, "pretrained_asr", metavar="PATH", help="ST's first encoder: an ASR experiment or model file, or none"
    )


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UserError(message)


@functools.cache
def _parser() -> argparse.ArgumentParser:
    parser = _Parser()
    add_run_options(parser)
    return parser


def option_names() -> list[str]:
    return [action.dest for action in _parser()._actions if action.dest != "help"]


def setting_names() -> list[str]:
    """The options that change what a run finds."""
    add_setting_options(parser := _Parser(add_help=False))
    return [action.dest for action in parser._actions]


def run_options(settings: Mapping[str, Any]) -> argparse.Namespace:
    """The options, from a mapping such as a YAML file gives, checked as on the command line."""
    settings = {str(key).replace("-", "_"): value for key, value in settings.items() if value is not None}
    check_names(settings, option_names(), "option")
    texts = {key: " ".join(map(str, value)) if isinstance(value, list) else value for key, value in settings.items()}
    return _parser().parse_args([f"--{key}={text}" for key, text in texts.items()])
