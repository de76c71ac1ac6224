"""Times how fast speech batches reach the ranks, with ESPnet's loader and with the one that our GPU training uses.

    .venv/bin/python benchmarks/loader.py [--multi30k PATH] [--cpus 4] [--ranks 1 4]

The ranks share a batch of 64 utterances of MuST-C's shape, and `--cpus` CPUs. No model runs, and no GPU is needed.
"""

import argparse
import multiprocessing
import os
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
from espnet2.tasks.st import STTask
from espnet2.train.distributed_utils import DistributedOption
from tabulate import tabulate
from typeguard import suppress_type_checks
from workloads import multi30k, speech

from espnet_dropdim.espnet.arguments import parse_args
from espnet_dropdim.support.config import Config
from espnet_dropdim.training import data
from espnet_dropdim.training.ranks import Place

BATCH_SIZE, STEPS = 64, 200


def clocks() -> np.ndarray:
    """The time, and the processor time of this process and its finished workers, in milliseconds."""
    return 1000 * np.array([time.perf_counter(), sum(os.times()[:4])])


def milliseconds_a_batch(config: Config, ours: bool, ranks: int, rank: int) -> np.ndarray:
    """On both clocks, over one epoch with the start of the workers."""
    args = parse_args(STTask.get_parser(), ["--output_dir", tempfile.gettempdir()], config)
    factory = STTask.build_iter_factory(args, DistributedOption(), "train")
    stock_collate_fn = factory.collate_fn
    data.adapt_loader(factory, args, Place(rank, ranks))
    if ours:
        factory.num_workers = data.workers_for_a_gpu(ranks)
    else:
        factory.collate_fn = stock_collate_fn
    with suppress_type_checks():
        started = clocks()
        batches = sum(1 for _ in factory.build_iter(1))
    return (clocks() - started) / batches


def measure(config: Config, ours: bool, ranks: int) -> dict[str, object]:
    """The slowest rank sets the pace, and all of them take processor time."""
    with ProcessPoolExecutor(ranks, multiprocessing.get_context("fork")) as processes:
        times = np.array(list(processes.map(partial(milliseconds_a_batch, config, ours, ranks), range(ranks))))
    row = {"ranks": ranks, "loader": "ours" if ours else "ESPnet's"}
    return row | {"ms a batch": times[:, 0].max(), "processor ms a batch": times[:, 1].sum()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--multi30k", type=Path, help="gives the target text; by default it is downloaded")
    parser.add_argument("--segments", type=Path, help="MuST-C's tst-COMMON.yaml; by default durations are drawn")
    parser.add_argument("--cpus", type=int, default=4)
    parser.add_argument("--ranks", type=int, nargs="+", default=[1, 2, 4])
    parser.add_argument("--scratch", type=Path, help="keeps the prepared data; default: a temporary folder")
    args = parser.parse_args()
    cpus = sorted(os.sched_getaffinity(0))[: args.cpus]
    os.sched_setaffinity(0, cpus)
    with tempfile.TemporaryDirectory() as temporary:
        scratch = (args.scratch or Path(temporary)).absolute()
        work = speech(scratch / "st", args.segments, multi30k(scratch / "mt", args.multi30k))
        config = work.config(BATCH_SIZE, STEPS, None) | {"num_iters_per_epoch": STEPS}
        rows = [measure(config, ours, ranks) for ranks in args.ranks for ours in (False, True)]
    print(f"{len(cpus)} CPUs\n\n{tabulate(rows, 'keys', 'github', floatfmt='.1f')}")


if __name__ == "__main__":
    main()
