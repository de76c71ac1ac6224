"""Does speed cost quality? Trains one small Multi30k model with stock ESPnet in float32 and with our command.

    .venv/bin/python benchmarks/quality.py [--multi30k PATH] [--precisions float32 bfloat16] [--seeds 20] [--nj 8]

Both start from the same weights and see the same batches in the same order, but draw other dropout masks. With
--no_dropout only rounding differs.
"""

import argparse
import importlib
import shutil
import tempfile
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
import scipy.stats
import torch
import trainers
from tabulate import tabulate
from workloads import Workload, multi30k

from espnet_dropdim.espnet.arguments import parse_args
from espnet_dropdim.scoring.metrics import score
from espnet_dropdim.support.config import SHARE, Config, merge, read_yaml
from espnet_dropdim.support.files import read_table, write_table
from espnet_dropdim.training.command import TRAINING_TASKS
from espnet_dropdim.training.trainer import derive_seed

STOCK = "stock"  # in place of one of our precisions
MEASURES = ("validation loss", "test BLEU")
NO_DROPOUT = {
    "frontend_conf": {"positional_dropout_rate": 0.0},
    "encoder_conf": {"positional_dropout_rate": 0.0, "dropout_rate": 0.0},
    "decoder_conf": {"positional_dropout_rate": 0.0, "dropout_rate": 0.0},
}


def small_model(work: Workload, pairs: int, epochs: int) -> Config:
    """Two encoder and two decoder layers, in ESPnet's own classes, with the files to train on."""
    config = read_yaml(SHARE / "conf/train/small_mt.yaml") | work.vocabulary()
    valid = tuple(work.folder / f"data/val.en-de/text.{case}" for case in ("lc.rm.en", "lc.de"))
    valid_lengths = {key: len(text.split()) for key, text in read_table(valid[0]).items()}
    splits = {"train": (work.train, dict(list(work.lengths.items())[:pairs])), "valid": (valid, valid_lengths)}
    for split, ((sources, targets), lengths) in splits.items():
        write_table(work.folder / f"{split}_shape", lengths)
        config[f"{split}_shape_file"] = [str(work.folder / f"{split}_shape")]
        triples = [[str(sources), "src_text", "text"], [str(targets), "text", "text"]]
        config[f"{split}_data_path_and_name_and_type"] = triples
    for side in ("encoder", "decoder"):
        config = merge(config, {side: "transformer", f"{side}_conf": {"num_blocks": 2}})
    config = merge(config, {"model_conf": {"lsm_weight": 0.1, "report_bleu": False}})
    config |= {"batch_type": "sorted", "batch_size": 64}
    config |= {"max_epoch": epochs, "keep_nbest_models": 2, "scheduler_conf": {"warmup_steps": 200}}
    return config | {"use_matplotlib": False, "use_tensorboard": False, "num_att_plot": 0}


def with_first_weights(config: Config, seed: int, path: Path) -> Config:
    """Stock lacks `scaled_embed_init`, so both trainers load their first weights from a file."""
    torch.manual_seed(seed)
    task = TRAINING_TASKS["mt"]
    torch.save(task.build_model(parse_args(task.get_parser(), [], config)).state_dict(), path)
    config = {key: value for key, value in config.items() if key != "scaled_embed_init"}
    return config | {"seed": seed, "init_param": [str(path)]}


def measure(work: Workload, config: Config, seed: int, trainer: str) -> tuple[float, float]:
    """The best validation loss and the test BLEU."""
    exp = work.folder / f"{trainer}{seed}"
    config = with_first_weights(config, seed, exp.with_suffix(".pth"))
    if trainer == STOCK:
        our_order = {"seed": derive_seed(seed, 0)}
        run = trainers.train(trainers.STOCK, "mt", config | our_order, exp)
    else:
        run = trainers.train(trainers.OURS, "mt", config | {"precision": trainer}, exp)
    flags = ["--config", SHARE / "conf/decode/mt.yaml", "--mt_model_file", exp / "valid.acc.ave.pth"]
    flags += ["--data_path_and_name_and_type", work.triple(work.test[0]), "--output_dir", exp / "test"]
    flags += ["--ngpu", config["ngpu"], "--batch_size", 250 if config["ngpu"] else 32]
    importlib.import_module("espnet_dropdim.bin.mt_inference").main([str(flag) for flag in flags])
    texts = [list(read_table(path).values()) for path in (work.test[1], exp / "test/1best_recog/text")]
    shutil.rmtree(exp)
    return min(epoch["valid"]["loss"] for epoch in run.epochs.values()), score("bleu", *texts)["score"]


def summary(values: np.ndarray, stock: np.ndarray) -> list[str]:
    """The mean and standard deviation over seeds, then the mean difference from stock with its 95% interval."""
    spread = f"{values.mean():.2f} ± {values.std(ddof=1):.2f}"
    if np.array_equal(values, stock):
        return [spread, ""]
    low, high = scipy.stats.ttest_rel(values, stock).confidence_interval()
    return [spread, f"{(values - stock).mean():+.2f} ({low:+.2f} to {high:+.2f})"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--multi30k", type=Path, help="the corpus; by default it is downloaded")
    parser.add_argument("--precisions", nargs="+", default=["auto"])
    parser.add_argument("--no_dropout", action="store_true")
    for name, default in {"ngpu": 0, "nj": 1, "first_seed": 1, "seeds": 3, "pairs": 8000, "epochs": 8}.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    args = parser.parse_args()
    trainers.start_server()
    names, seeds = [STOCK, *args.precisions], range(args.first_seed, args.first_seed + args.seeds)
    with tempfile.TemporaryDirectory() as scratch, ThreadPoolExecutor(args.nj) as jobs:
        work = multi30k(Path(scratch), args.multi30k, 2000)
        config = small_model(work, args.pairs, args.epochs) | {"ngpu": args.ngpu}
        if args.no_dropout:
            config = merge(config, NO_DROPOUT)

        def run(seed: int, trainer: str) -> tuple[float, float]:
            loss, bleu = trainers.in_fresh_process(partial(measure, work, config, seed, trainer))
            print(f"seed {seed}, {trainer}: {loss:.3f} {bleu:.2f}", flush=True)
            return loss, bleu

        runs = [[jobs.submit(run, seed, name) for name in names] for seed in seeds]
        results = np.array([[job.result() for job in row] for row in runs])  # (seeds, trainers, measures)
    table = []
    for number, name in enumerate(names):
        losses, bleus = (summary(results[:, number, kind], results[:, 0, kind]) for kind in range(len(MEASURES)))
        table.append([name, *losses, *bleus])
    header = ["trainer", *(title for name in MEASURES for title in (name, "difference"))]
    print(tabulate(table, header, "github", disable_numparse=True))


if __name__ == "__main__":
    main()
