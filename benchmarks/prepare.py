"""Times stages 1 and 3 on a generated corpus of MuST-C's shape, through the command that users call.

    .venv/bin/python benchmarks/prepare.py --segments 23000 230000 --nj 1 2

230,000 segments are 400 hours, whose features take 47 GB in --scratch. The talks are links to one file.
Memory is the peak of the whole process tree, read from Linux's /proc.
"""

import argparse
import random
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import soundfile
from tabulate import tabulate

from espnet_dropdim.support.files import write_lines

SEGMENTS_PER_TALK, TALK_SECONDS = 110, 1100


def sentence(rng: random.Random, words: list[str], seconds: float) -> str:
    """About 2.8 words a second, with commas, apostrophes and sometimes a second sentence, as in TED talks."""
    marks = rng.choices(["", ",", "'s", ". So"], [87, 8, 3, 2], k=1 + int(2.8 * seconds))
    return " ".join(rng.choice(words) + mark for mark in marks).capitalize() + "."


def generate(root: Path, segments: int) -> float:
    """Returns the seconds of speech."""
    rng, talk, total = random.Random(0), root / "talk.wav", 0.0
    words = ["".join(rng.choices("etaoinshrdlucmwfgüß", k=rng.randint(2, 7))) for _ in range(30_000)]
    root.mkdir()
    soundfile.write(talk, np.random.default_rng(0).normal(0, 0.05, TALK_SECONDS * 16_000), 16_000)
    for name, size in {"train": segments, "dev": segments // 160, "tst-COMMON": segments // 87}.items():
        folder, entries, offset = root / "data" / name, [], 0.0
        (folder / "wav").mkdir(parents=True)
        durations = [min(rng.gammavariate(1.8, 3.5) + 0.05, 50) for _ in range(size)]
        for number, duration in enumerate(durations):
            wav = folder / "wav" / f"ted_{number // SEGMENTS_PER_TALK}.wav"
            if number % SEGMENTS_PER_TALK == 0:
                wav.hardlink_to(talk)
                offset = 0.0
            entries.append(f"- {{duration: {duration:.6f}, offset: {offset:.6f}, speaker_id: spk.1, wav: {wav.name}}}")
            offset += duration + 0.3
        write_lines(folder / f"txt/{name}.yaml", entries)
        for lang in ("en", "de"):
            write_lines(folder / f"txt/{name}.{lang}", [sentence(rng, words, duration) for duration in durations])
        total += sum(durations)
    return total


def tree_memory(pid: int | str) -> int:
    try:
        pages = int(Path(f"/proc/{pid}/statm").read_text().split()[1])
        children = " ".join(path.read_text() for path in Path(f"/proc/{pid}/task").glob("*/children")).split()
    except OSError:  # it has just ended
        return 0
    return pages * 4096 + sum(map(tree_memory, children))


def measure(*words: object) -> tuple[float, float]:
    """(seconds, peak GB) of one command."""
    started, peak = time.monotonic(), 0
    command = [sys.executable, "-m", "espnet_dropdim", "run", "must_c/st1", *map(str, words)]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
        while process.poll() is None:
            peak = max(peak, tree_memory(process.pid))
            time.sleep(0.05)
    if process.returncode:
        raise SystemExit(process.returncode)
    return time.monotonic() - started, peak / 1e9


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--segments", type=int, nargs="+", default=[23_000])
    parser.add_argument("--nj", type=int, nargs="+", default=[1, 2])
    parser.add_argument("--scratch", type=Path, help="default: the system's temporary folder")
    args = parser.parse_args()
    rows = []
    for segments in args.segments:
        with tempfile.TemporaryDirectory(dir=args.scratch) as scratch:
            corpus, work = Path(scratch, "en-de"), Path(scratch, "work")
            seconds = generate(corpus, segments)
            for jobs in args.nj:
                common = ["--corpus", corpus, "--workdir", work, "--nj", jobs]
                data, data_peak = measure(*common, "--stop_stage", 1)
                features, features_peak = measure(*common, "--stage", 3, "--stop_stage", 3)
                rest, rest_peak = measure(*common, "--stage", 4, "--stop_stage", 10)
                again, _ = measure(*common, "--stop_stage", 10)
                peak = max(data_peak, features_peak, rest_peak)
                rows.append(
                    [segments, seconds / 3600, jobs, data, features, seconds / features / jobs, rest, again, peak]
                )
                shutil.rmtree(work)
    headers = ["segments", "hours", "nj", "stage 1 (s)", "stage 3 (s)", "× real time a core", "4 to 10 (s)"]
    print(tabulate(rows, [*headers, "up to date (s)", "peak GB"], "github", floatfmt=".1f"))


if __name__ == "__main__":
    main()
