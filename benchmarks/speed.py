"""Times our training and decoding commands beside stock ESPnet's, one after the other on this machine.

    .venv/bin/python benchmarks/speed.py             # the CPU, with OMP_NUM_THREADS threads
    .venv/bin/python benchmarks/speed.py --ngpu 1    # a GPU, against stock with use_amp, use_sdpa and fused Adam

Each table is printed as soon as it is measured. docs/performance.md says what the columns mean.
"""

import argparse
import inspect
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import decoding
import step
import torch
import trainers
from espnet2.asr.encoder.transformer_encoder import TransformerEncoder
from tabulate import tabulate
from workloads import Workload, by_task

from espnet_dropdim.support.config import Config, merge

TASKS = ["mt", "st", "asr"]
# By --ngpu and task: (utterances in a batch, batches) for training.
BATCHES = [
    {"mt": [(16, 8), (96, 4)], "st": [(2, 5), (16, 3)], "asr": [(8, 3)]},
    {"mt": [(96, 50)], "st": [(64, 30)], "asr": [(32, 20)]},
]


def train(work: Workload, shape: tuple[int, int], ngpu: int, settings: Config | None) -> tuple[float, float]:
    """(milliseconds a step in the second epoch, peak GB) of ours with these settings, or with None of stock."""
    if settings is None:
        package, exp, config = trainers.STOCK, work.folder / "stock", work.config(*shape, None)
        if ngpu:
            config = at_its_best(config)
    else:
        package, exp, config = trainers.OURS, work.folder / "ours", work.config(*shape, "dropdim_span_ls") | settings
    shutil.rmtree(exp, ignore_errors=True)
    config |= {"max_epoch": 2, "keep_nbest_models": 1, "ngpu": ngpu}
    run = trainers.in_fresh_process(partial(trainers.train, package, work.task, config, exp))
    return 1000 * run.seconds_a_step(2, len(work.batches(*shape))), run.peak_gigabytes


def at_its_best(config: Config) -> Config:
    """Stock ESPnet on a GPU: mixed precision, fused Adam, and fused attention where its version has that."""
    config = merge(config, {"use_amp": True, "optim_conf": {"fused": True}})
    for side in ("encoder", "decoder"):
        if config[side] == "transformer" and "use_sdpa" in inspect.signature(TransformerEncoder).parameters:
            config = merge(config, {f"{side}_conf": {"use_sdpa": True}})
    return config


def training_rows(work: Workload, args: argparse.Namespace) -> Iterator[dict]:
    precisions = decoding.reduced_precisions(args.ngpu)
    if not args.ngpu:
        precisions.insert(0, "float32")
    variants: dict[str, Config] = {name: {"precision": name} for name in precisions}
    if args.compile:
        variants["compiled"] = {"compile": True}
    for shape in BATCHES[args.ngpu][work.task]:
        stock, stock_peak = train(work, shape, args.ngpu, None)
        for name, settings in variants.items():
            ours, peak = train(work, shape, args.ngpu, settings)
            row = {"task": work.task, "batch": shape[0], "ours": name}
            yield row | {"stock ms": stock, "ours ms": ours, "×": stock / ours, "stock GB": stock_peak, "ours GB": peak}


def decoding_rows(work: Workload, args: argparse.Namespace) -> Iterator[dict]:
    return decoding.rows(work, args.ngpu, args.mt_model)


def noise_rows(work: Workload, args: argparse.Namespace) -> Iterator[dict]:
    size = BATCHES[args.ngpu][work.task][0][0]
    costs = step.noise_cost(work, size, args.ngpu, 50 if args.ngpu else 21)
    yield {"task": work.task, "batch": size} | {f"{method} %": cost for method, cost in costs.items()}


def profile_rows(work: Workload, args: argparse.Namespace) -> Iterator[dict]:
    for size, _ in [] if args.ngpu else BATCHES[0][work.task]:
        yield {"task": work.task, "batch": size} | {f"{k} %": v for k, v in step.profile(work, size).items()}


def start_rows(work: Workload, args: argparse.Namespace) -> Iterator[dict]:
    references, corpus = str(work.test[1]), ["--workdir", str(work.folder), "--nbpe", "8000"]
    commands = {
        "--help": ["--help"],
        "score, 1,000 lines": ["score", "--metric", "bleu", "--keyed", "--ref", references, "--hyp", references],
        "stages 1 to 5, up to date": ["run", "multi30k/mt1", *corpus, "--stop_stage", "5"],
    }
    for name, words in commands.items() if work.task == "mt" else ():
        started = time.perf_counter()
        subprocess.run([sys.executable, "-m", "espnet_dropdim", *words], check=True, capture_output=True)
        yield {"command": name, "s": time.perf_counter() - started}


PARTS = {
    "train": training_rows,
    "decode": decoding_rows,
    "noise": noise_rows,
    "profile": profile_rows,
    "start": start_rows,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--ngpu", type=int, choices=[0, 1], default=0)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=list(PARTS))
    parser.add_argument("--tasks", nargs="+", choices=TASKS, default=TASKS, help="asr is a stock recipe's Conformer")
    parser.add_argument("--multi30k", type=Path, help="the corpus; by default it is downloaded")
    parser.add_argument("--segments", type=Path, help="MuST-C's tst-COMMON.yaml; by default durations are drawn")
    parser.add_argument("--mt_model", type=Path, help="a trained Multi30k experiment to decode, which also gives BLEU")
    parser.add_argument("--compile", action="store_true", help="also train with --compile true")
    parser.add_argument("--scratch", type=Path, help="keeps the prepared data; default: a temporary folder")
    args = parser.parse_args()
    trainers.start_server()
    device = torch.cuda.get_device_name() if args.ngpu else torch.cpu.get_capabilities()["cpu_name"]
    print(f"{device}, {torch.get_num_threads()} of {os.cpu_count()} CPU threads, torch {torch.__version__}")
    with tempfile.TemporaryDirectory() as temporary:
        scratch = (args.scratch or Path(temporary)).absolute()
        works = by_task(scratch, args.multi30k, args.segments, with_speech=args.tasks != ["mt"])
        for part in args.parts:
            tasks = [task for task in args.tasks if task != "asr" or part in ("train", "decode")]
            rows = [row for task in tasks for row in PARTS[part](works[task], args)]
            print(f"\n{part}\n\n{tabulate(rows, 'keys', 'github', floatfmt='.2f')}", flush=True)


if __name__ == "__main__":
    main()
