"""`espnet-dropdim-python`: the value for `--python` under which an unchanged egs2 recipe uses this package.

It is Python itself, but for `-m espnet2.bin.…`: training and decoding go to our drop-ins, and any other command
that may build a model runs with our classes registered.
"""

import argparse
import os
import re
import runpy
import sys
from dataclasses import replace
from functools import partial

from espnet_dropdim.espnet.imports import quick_imports
from espnet_dropdim.support.errors import Unsupported, exit_on_error

WITHOUT_A_MODEL = ("aggregate_stats_dirs", "launch", "pack", "split_scps", "tokenize_text")


def _run_stock(module: str) -> None:
    import espnet_dropdim.plugin  # noqa: F401

    runpy.run_module(module, run_name="__main__", alter_sys=True)


def _stock_worker(task: str, args: argparse.Namespace) -> None:
    from espnet_dropdim.espnet.tasks import espnet_task

    espnet_task(task).main_worker(args)


def _train(task: str, flags: list[str]) -> None:
    with quick_imports(command=True):
        from espnet_dropdim.espnet.tasks import espnet_task
        from espnet_dropdim.training.command import train

    try:
        train(task, flags)
    except Unsupported as error:
        print(f"ESPnet's own trainer takes over, because of: {error}", file=sys.stderr)

        class StockTask(espnet_task(task)):  # type: ignore[misc]
            main_worker = staticmethod(partial(_stock_worker, task))  # a process that ESPnet spawns needs our classes

        StockTask.main(cmd=flags)


def _decode(task: str, module: str, flags: list[str]) -> None:
    with quick_imports(command=True):
        from espnet_dropdim.espnet.decoding_flags import BATCH_SIZE, parse_inference_args
        from espnet_dropdim.inference.decode import decode_with

    try:
        options = parse_inference_args(task, flags, None)
        if options.batch_size == 1:  # stock recipes and configs say so, since ESPnet long took nothing else
            options = replace(options, batch_size=BATCH_SIZE)
        decode_with(options)
    except Unsupported as error:
        print(f"ESPnet's own decoding takes over, because of: {error}", file=sys.stderr)
        _run_stock(module)


@exit_on_error()
def main() -> None:
    words = sys.argv[1:]
    module = words[1] if words[:1] == ["-m"] and len(words) > 1 else ""
    if not module.startswith("espnet2.bin.") or module.rpartition(".")[2] in WITHOUT_A_MODEL:
        os.execv(sys.executable, [sys.executable, *words])
    sys.argv, sys.path[0] = words[1:], ""  # as under `python -m`
    if match := re.fullmatch(r"espnet2\.bin\.(asr|mt|st|lm)_train", module):
        _train(match[1], words[2:])
    elif match := re.fullmatch(r"espnet2\.bin\.(asr|mt|st)_inference", module):
        _decode(match[1], module, words[2:])
    else:
        _run_stock(module)
