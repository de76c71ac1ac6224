"""The flags of `espnet2.bin.<task>_inference`, with our additions and defaults."""

import argparse
import functools
import runpy
import sys
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, fields
from pathlib import Path

from espnet_dropdim.espnet.arguments import parse_args
from espnet_dropdim.espnet.imports import postponed, quick_imports
from espnet_dropdim.support.errors import Problems, Unsupported
from espnet_dropdim.support.precision import PRECISIONS
from espnet_dropdim.support.progress import log

with quick_imports():
    from espnet2.utils.types import str2bool

BATCH_SIZE = 32
WITHOUT_EFFECT = ("config", "seed", "num_workers", "allow_variable_data_keys", "ngram_weight")


@dataclass(frozen=True)
class DecodingOptions:
    """The flags, once checked. `--<task>_train_config` and `--<task>_model_file` have lost their prefix."""

    task: str
    train_config: Path
    model_file: Path
    data_path_and_name_and_type: Sequence[tuple[str, str, str]]
    key_file: Path | None
    output_dir: Path
    token_type: str | None
    bpemodel: str | None
    log_level: str

    ngpu: int
    num_shards: int
    batch_size: int
    dtype: str
    precision: str

    beam_size: int
    nbest: int
    penalty: float
    maxlenratio: float
    minlenratio: float
    maxlen_margin: int
    normalize_length: bool
    end_detect: bool | None

    ctc_weight: float | None  # None: `stock_ctc_weight` for a model with CTC, and otherwise 0
    stock_ctc_weight: float
    lm_train_config: Path | None
    lm_file: Path | None
    lm_weight: float
    ctc_window_margin: int | None = None  # None where ESPnet's command has no such flag


@functools.cache
def _stock_parser_builder(task: str) -> Callable[[], argparse.ArgumentParser]:
    """From a private copy of ESPnet's command, so that the tasks which it could load are not imported for its flags."""
    command = f"espnet2.bin.{task}_inference"
    if command in sys.modules:
        return sys.modules[command].get_parser
    with quick_imports(), ExitStack() as stack:
        for name in (task, "lm", "enh_s2t"):
            stack.enter_context(postponed(f"espnet2.tasks.{name}"))
        return runpy.run_module(command)["get_parser"]


def _add_our_flags(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("espnet_dropdim")
    group.add_argument("--maxlen_margin", type=int, default=0, help="Tokens added to the cap that maxlenratio gives")
    group.add_argument("--end_detect", type=str2bool, help="End detection; by default on only at maxlenratio 0")
    group.add_argument("--precision", choices=[*PRECISIONS, "int8"], default="float32", help="Only float32 is exact")
    group.add_argument("--num_shards", type=int, help="Processes that share the inputs; by default one a GPU")
    parser.set_defaults(batch_size=BATCH_SIZE, ctc_weight=None)


def _refuse_unsupported(task: str, args: argparse.Namespace, defaults: Mapping[str, object]) -> None:
    supported = {field.name for field in fields(DecodingOptions)}
    supported |= {f"{task}_train_config", f"{task}_model_file", *WITHOUT_EFFECT}
    problems = Problems()
    for name, value in vars(args).items():
        if name not in supported and value != defaults[name]:
            problems.add(name, f"espnet_dropdim's decoding lacks this option; espnet2.bin.{task}_inference has it")
    if problems:
        raise Unsupported("\n".join(problems))


def _check_values(task: str, args: argparse.Namespace) -> None:
    problems = Problems()
    for name in ("batch_size", "beam_size", "nbest", "num_shards"):
        if getattr(args, name) < 1:
            problems.add(name, f"must be 1 or more, not {getattr(args, name)}")
    if args.maxlen_margin < 0 or -1 < args.maxlenratio < 0:
        problems.add("maxlen_margin, maxlenratio", "must leave room for at least one token")
    if args.ctc_weight is not None and not 0 <= args.ctc_weight <= 1:
        problems.add("ctc_weight", f"must be from 0 to 1, not {args.ctc_weight}")
    if args.precision != "float32" and args.dtype != "float32":
        problems.add("precision, dtype", "choose one of the two, and leave the other at float32")
    if getattr(args, f"{task}_model_file") is None:
        problems.add(f"{task}_model_file", "is needed")
    if args.lm_train_config and not args.lm_file:
        problems.add("lm_file", "is needed with lm_train_config")
    problems.raise_any()


def _config_of(weights: Path, given: str | None) -> Path:
    return Path(given) if given else weights.with_name("config.yaml")


def parse_inference_args(task: str, cmd: Sequence[str] | None, config: Mapping[str, object] | None) -> DecodingOptions:
    """The flags `cmd`, over the same settings as a mapping or in `--config FILE`."""
    parser = _stock_parser_builder(task)()
    stock_ctc_weight = parser.get_default("ctc_weight")
    _add_our_flags(parser)
    defaults = {action.dest: action.default for action in parser._actions}
    args = parse_args(parser, cmd, config)
    if args.num_shards is None:
        args.num_shards = max(args.ngpu, 1)
    _refuse_unsupported(task, args, defaults)
    _check_values(task, args)
    if task == "st" and args.normalize_length:
        log.warning("normalize_length has no effect on ST, here as in ESPnet")
        args.normalize_length = False

    args.model_file = Path(getattr(args, f"{task}_model_file"))
    args.train_config = _config_of(args.model_file, getattr(args, f"{task}_train_config"))
    args.lm_file = Path(args.lm_file) if args.lm_file else None
    args.lm_train_config = _config_of(args.lm_file, args.lm_train_config) if args.lm_file else None
    args.key_file = Path(args.key_file) if args.key_file else None
    args.output_dir = Path(args.output_dir)
    given = {field.name: getattr(args, field.name) for field in fields(DecodingOptions) if field.name in args}
    return DecodingOptions(task=task, stock_ctc_weight=stock_ctc_weight, **given)
