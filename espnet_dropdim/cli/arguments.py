"""Between argparse and our typed options."""

import argparse
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from espnet_dropdim.data.languages import target_language
from espnet_dropdim.recipe.options import DATA_OPTIONS, MODEL_OPTIONS, OPTIONS, Option, language
from espnet_dropdim.scoring.metrics import METRICS, Metric, build_metric
from espnet_dropdim.support.errors import UserError


class Once(argparse.Action):
    """For an option whose first value would otherwise be dropped without a word."""

    def __call__(self, parser: Any, namespace: argparse.Namespace, value: Any, option: str | None = None) -> None:
        earlier = getattr(namespace, self.dest)
        if earlier not in (None, value):
            parser.error(f"{option} takes one value, but is given both {earlier} and {value}")
        setattr(namespace, self.dest, value)


def as_type(convert: Callable[[str], object]) -> Callable[[str], object]:
    """So that argparse shows the converter's own message."""

    def converted(text: str) -> object:
        try:
            return convert(text)
        except UserError as error:
            raise argparse.ArgumentTypeError(str(error)) from None

    return converted


def add_option(parser: Any, name: str, **details: Any) -> None:
    """Spelt as egs2 spells it, and with hyphens."""
    parser.add_argument(*dict.fromkeys([f"--{name}", f"--{name.replace('_', '-')}"]), **details)


def add_options(parser: Any, options: Mapping[str, Option]) -> None:
    """They stay text, which `RunOptions` reads as it reads a study file's."""
    for name, option in options.items():
        action = "append" if name.endswith("_args") else Once if option.once else "store"
        nargs = "+" if name == "speed_perturb_factors" else None
        add_option(parser, name, action=action, nargs=nargs, metavar=option.metavar, help=option.help)


def add_setting_options(parser: argparse.ArgumentParser) -> None:
    """Those that change what a run finds, which `run` and `study` both take."""
    add_options(parser.add_argument_group("data (default: the recipe's)"), DATA_OPTIONS)
    add_options(parser.add_argument_group("training and decoding"), MODEL_OPTIONS)


def add_scoring_options(parser: argparse.ArgumentParser) -> None:
    """Those that `score` and `compare` both take."""
    add_option(parser, "metric", action=Once, choices=METRICS, required=True, help="bleu is multi-bleu")
    add_option(parser, "ref", action="extend", nargs="+", type=Path, required=True, metavar="FILE", help="one or more")
    add_option(parser, "keyed", action="store_true", help="the files are Kaldi tables, `id text`")
    add_option(parser, "lowercase", action="store_true", help="ignore case in sacrebleu and chrf, as the others do")
    add_option(parser, "lang", type=as_type(language), metavar="LANG", help="chooses sacreBLEU's tokeniser")
    add_option(parser, "strip_punctuation", action="store_true", help="in wer and cer, as the recipes do for raw text")
    add_option(parser, "json", action="store_true")


def metric_of(args: argparse.Namespace) -> Metric:
    return build_metric(args.metric, args.lang and target_language(args.lang), args.lowercase, args.strip_punctuation)


def given_options(args: argparse.Namespace, names: Mapping[str, Option] = OPTIONS) -> dict[str, object]:
    return {name: value for name, value in vars(args).items() if name in names and value is not None}


def attach_flags(words: Sequence[str]) -> list[str]:
    """argparse takes the value in `--asr_args --max_epoch=3` for an option of its own."""
    attached: list[str] = []
    for word in words:
        if attached and attached[-1].startswith("--") and attached[-1].endswith(("_args", "-args")):
            word = f"{attached.pop()}={word}"
        attached.append(word)
    return attached
