"""Times the language model's training command beside ESPnet's `seq_rnn` of the same size, on the Penn Treebank.

    .venv/bin/python benchmarks/language.py --ptb PATH [--ngpu 1]

ESPnet reads sentences, sorted by length so that it pads little, and as many a batch as make our 64 × 30 tokens.
"""

import argparse
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import trainers
from tabulate import tabulate

from espnet_dropdim.recipe.methods import apply_method
from espnet_dropdim.support.config import SHARE, Config, merge, read_yaml
from espnet_dropdim.support.files import read_table, write_table
from espnet_dropdim.tasks import TASKS

OURS = [
    ("lstm", "standard@input+standard@output"),
    ("lstm", "variational"),
    ("gru", "standard@input+standard@output"),
    ("gru", "variational"),
    ("highway", "variational"),
]


def tokens_a_second(package: str, config: Config, folder: Path, tokens: int, ngpu: int) -> float:
    """In the second epoch."""
    with tempfile.TemporaryDirectory(dir=folder) as exp:
        run = trainers.in_fresh_process(partial(trainers.train, package, "lm", config | {"ngpu": ngpu}, Path(exp)))
    steps = run.epochs[1]["train"]["total_count"]
    return tokens / (steps * run.seconds_a_step(2, steps))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--ptb", type=Path, required=True)
    parser.add_argument("--ngpu", type=int, choices=[0, 1], default=0)
    args = parser.parse_args()
    trainers.start_server()
    steps = 300 if args.ngpu else 7
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        words = ["run", "ptb/lm1", "--corpus", args.ptb, "--workdir", folder, "--stop_stage", "5"]
        subprocess.run([sys.executable, "-m", "espnet_dropdim", *words], check=True, stdout=subprocess.DEVNULL)
        lines, tokens = {}, 0
        for key, line in read_table(folder / "data/train.lm/text").items():
            if tokens + len(line.split()) + 1 > steps * 64 * 30:
                break
            lines[key], tokens = line, tokens + len(line.split()) + 1
        base = read_yaml(SHARE / "conf/train/paper_lm.yaml") | {"max_epoch": 2, "use_matplotlib": False}
        base |= {"token_type": "word", "token_list": str(next(folder.glob("data/token_list/*/tokens.txt")))}
        for split, table in {"train": lines, "valid": dict(list(lines.items())[:5])}.items():
            write_table(folder / split, table)
            write_table(folder / f"{split}_shape", {key: len(line.split()) for key, line in table.items()})
            base[f"{split}_data_path_and_name_and_type"] = [[str(folder / split), "text", "text"]]
            base[f"{split}_shape_file"] = [str(folder / f"{split}_shape")]

        stock = {key: value for key, value in base.items() if key not in ("window", "scheduler", "scheduler_conf")}
        stock |= {
            "lm": "seq_rnn",
            "lm_conf": {"unit": 300, "nlayers": 2, "dropout_rate": 0.2},
            "use_tensorboard": False,
        }
        stock |= {"batch_type": "sorted", "batch_size": len(lines) // steps, "num_att_plot": 0}
        rows = [["ESPnet's seq_rnn", "dropout", tokens_a_second(trainers.STOCK, stock, folder, tokens, args.ngpu)]]
        for cell, method in OURS:
            config = merge(
                apply_method(base, method, TASKS["lm"]), {"lm_conf": {"cell": cell}, "iterator_type": "task"}
            )
            rows.append([cell, method, tokens_a_second(trainers.OURS, config, folder, tokens, args.ngpu)])
    table = [[*row, row[2] / rows[0][2], rows[1][2] / row[2]] for row in rows]
    header = ["model", "method", "tokens a second", "× seq_rnn", "time over our fused LSTM's"]
    print(tabulate(table, header, "github", floatfmt=("", "", ".0f", ".2f", ".2f")))


if __name__ == "__main__":
    main()
