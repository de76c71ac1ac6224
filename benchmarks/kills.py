"""Kills training with SIGKILL, often in the middle of a write, and compares the result with an undisturbed run's.

    .venv/bin/python benchmarks/kills.py [--kills 10] [CASE…]

The cases are the four drop-ins, the ASR drop-in on two ranks, and the demo's MT recipe. Each has dropout or a noise,
and writes a checkpoint several times an epoch.
"""

import argparse
import os
import sys
import tempfile
from pathlib import Path

import torch

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from killing import finish, survive
from tiny_task import NOISE, noisy_flags, tiny_task, weights

CASES = ("asr", "mt", "st", "lm", "ranks", "recipe")
OFTEN = ["--checkpoint_minutes", "0.0001"]


def commands(case: str, epochs: int) -> tuple[list[str], Path, list[str], Path]:
    """The words and the folder of the undisturbed run, and those of the one that is killed."""
    if case == "recipe":
        words = ["run", "demo/mt1", "--ngpu", "0", "--mt_tag", "t", "--train_share", "0.1", "--stop_stage", "11"]
        words += ["--mt_args", f"{NOISE[0]} '{NOISE[1]}' --max_epoch {epochs} --use_matplotlib false"]
        killed = [*words, "--mt_args", " ".join(OFTEN), "--workdir", "killed"]
        return [*words, "--workdir", "calm"], Path("calm/exp/mt_t"), killed, Path("killed/exp/mt_t")
    flags, task, extra = tiny_task(Path()), case, ["--max_epoch", str(epochs)]
    if case == "ranks":
        task, extra = "asr", [*extra, "--dist_world_size", "2"]
    calm, killed = (noisy_flags(flags, task, out, *extra) for out in ("calm", "killed"))
    return [task, *calm], Path("calm"), [task, *killed, *OFTEN], Path("killed")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("cases", nargs="*", default=CASES, metavar="CASE", help=", ".join(CASES))
    parser.add_argument("--kills", type=int, default=10, help="at most, for each case")
    args = parser.parse_args()
    for case in args.cases:
        with tempfile.TemporaryDirectory() as scratch:
            os.chdir(scratch)
            epochs = args.kills
            calm_words, calm, words, exp = commands(case, epochs)
            finish(calm_words)
            kills, torn, inside = survive(words, exp, args.kills)
            for file in (f"{epochs}epoch.pth", next(calm.glob("*.ave.pth")).name):
                torch.testing.assert_close(weights(exp / file), weights(calm / file), rtol=0, atol=0)
            os.chdir(Path(scratch).parent)
        print(
            f"{case}: {kills} kills, of which {inside} left a checkpoint inside an epoch and {torn} half a weight "
            "file; the weights are the same",
            flush=True,
        )


if __name__ == "__main__":
    main()
