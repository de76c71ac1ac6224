"""Kills training with SIGKILL, often in the middle of a write, and compares the result with an undisturbed run's.

    .venv/bin/python benchmarks/kills.py [--kills 30]

It does so for the MT drop-in and for the demo's MT recipe, each with dropout and a scheduled DropDim.
"""

import argparse
import os
import sys
import tempfile
from pathlib import Path

import torch

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from killing import finish, survive
from tiny_task import NOISE, tiny_task, weights


def report(name: str, counts: tuple[int, int], exp: str, calm: str, epochs: int) -> None:
    for file in (f"{epochs}epoch.pth", "valid.acc.ave.pth"):
        torch.testing.assert_close(weights(f"{exp}/{file}"), weights(f"{calm}/{file}"), rtol=0, atol=0)
    print(f"{name}: {counts[0]} kills, of which {counts[1]} left half a weight file; the weights are the same")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--kills", type=int, default=30, help="for each of the two")
    kills = parser.parse_args().kills
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        flags, epochs = tiny_task(Path()), 4 * kills
        settings = [
            *NOISE,
            "--decoder_conf",
            "dropout_rate=0.1",
            "--max_epoch",
            str(epochs),
            "--keep_nbest_models",
            "3",
        ]
        finish(["mt", *flags("mt", "calm", *settings)])
        report("drop-in", survive(["mt", *flags("mt", "exp", *settings)], "exp", kills, 0.7), "exp", "calm", epochs)

        words = ["run", "demo/mt1", "--ngpu", "0", "--mt_tag", "t", "--train_share", "0.1", "--stop_stage", "11"]
        words += ["--mt_args", f"{NOISE[0]} '{NOISE[1]}' --max_epoch {epochs} --use_matplotlib false", "--workdir"]
        finish([*words, "a"])
        report("recipe", survive([*words, "b"], "b/exp/mt_t", kills, 1.2), "b/exp/mt_t", "a/exp/mt_t", epochs)


if __name__ == "__main__":
    main()
