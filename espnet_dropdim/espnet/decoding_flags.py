"""The flags of `espnet2.bin.<task>_inference`, with our additions and defaults."""

import argparse
import importlib
from collections.abc import Mapping, Sequence
from typing import Any

from espnet2.utils.types import str2bool

from espnet_dropdim.espnet.arguments import parse_args
from espnet_dropdim.support.errors import Problems, Unsupported
from espnet_dropdim.support.precision import PRECISIONS
from espnet_dropdim.support.progress import log

SUPPORTED = {
    *("config", "log_level", "output_dir", "ngpu", "seed", "dtype", "num_workers", "batch_size"),
    *("data_path_and_name_and_type", "key_file", "allow_variable_data_keys", "token_type", "bpemodel"),
    *("beam_size", "nbest", "penalty", "maxlenratio", "minlenratio", "normalize_length", "maxlen_margin", "end_detect"),
    *("ctc_weight", "ctc_window_margin", "lm_train_config", "lm_file", "lm_weight", "ngram_weight"),
    *("train_config", "model_file", "precision", "num_shards"),
}


def parse_inference_args(task: str, cmd: Sequence[str] | None, config: Mapping[str, Any] | None) -> argparse.Namespace:
    """`--<task>_train_config` and `--<task>_model_file` come back without their prefix."""
    parser = importlib.import_module(f"espnet2.bin.{task}_inference").get_parser()
    group = parser.add_argument_group("espnet_dropdim")
    group.add_argument("--maxlen_margin", type=int, default=0, help="Tokens added to the cap that maxlenratio gives")
    group.add_argument("--end_detect", type=str2bool, help="End detection; by default on only at maxlenratio 0")
    group.add_argument("--precision", choices=[*PRECISIONS, "int8"], default="float32", help="Only float32 is exact")
    group.add_argument("--num_shards", type=int, help="Processes that share the inputs; by default one a GPU")
    stock_ctc_weight = parser.get_default("ctc_weight")
    parser.set_defaults(batch_size=32, ctc_weight=None)
    defaults = {action.dest: action.default for action in parser._actions}
    args = parse_args(parser, cmd, config)
    args.train_config, args.model_file = vars(args).pop(f"{task}_train_config"), vars(args).pop(f"{task}_model_file")

    args.num_shards = max(args.ngpu, 1) if args.num_shards is None else args.num_shards
    problems = Problems()
    for name, value in vars(args).items():
        if name not in SUPPORTED and value != defaults[name]:
            problems.add(name, f"espnet_dropdim's decoding lacks this option; espnet2.bin.{task}_inference has it")
    if problems:
        raise Unsupported("\n".join(problems))
    for name in ("batch_size", "beam_size", "nbest", "num_shards"):
        if getattr(args, name) < 1:
            problems.add(name, f"must be 1 or more, not {getattr(args, name)}")
    if args.maxlen_margin < 0 or -1 < args.maxlenratio < 0:
        problems.add("maxlen_margin, maxlenratio", "must leave room for at least one token")
    if args.precision != "float32" and args.dtype != "float32":
        problems.add("precision, dtype", "choose one of the two, and leave the other at float32")
    if args.model_file is None:
        problems.add(f"{task}_model_file", "is needed")
    if args.lm_train_config and not args.lm_file:
        problems.add("lm_file", "is needed with lm_train_config")
    problems.raise_any()

    if task == "st" and args.normalize_length:
        log.warning("normalize_length has no effect on ST, here as in ESPnet")
        args.normalize_length = False
    args.stock_ctc_weight = stock_ctc_weight
    return args
