"""Times data preparation on a generated corpus of MuST-C's or CoVoST 2's shape, through the command that users call.

    .venv/bin/python benchmarks/prepare.py must_c --utterances 23000 230000 --nj 1 2
    .venv/bin/python benchmarks/prepare.py covost2 --utterances 29000 290000

Either corpus has about 400 hours at its real size, whose features take 47 GB in --scratch. The audio files are links to
a few real ones. Memory is the peak of the whole process tree, read from Linux's /proc.
"""

import argparse
import os
import random
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import av
import numpy as np
import soundfile
from tabulate import tabulate

from espnet_dropdim.support.files import write_lines

SEGMENTS_PER_TALK, TALK_SECONDS = 110, 1100
DIFFERENT_CLIPS = 100


def sentence(rng: random.Random, words: list[str], seconds: float) -> str:
    """About 2.8 words a second, with commas, apostrophes and sometimes a second sentence, as in TED talks."""
    marks = rng.choices(["", ",", "'s", ". So"], [87, 8, 3, 2], k=1 + int(2.8 * seconds))
    return " ".join(rng.choice(words) + mark for mark in marks).capitalize() + "."


def vocabulary(rng: random.Random) -> list[str]:
    return ["".join(rng.choices("etaoinshrdlucmwfgüß", k=rng.randint(2, 7))) for _ in range(30_000)]


def generate_must_c(root: Path, segments: int) -> float:
    """Segments of 16 kHz WAV talks. Returns the seconds of speech."""
    rng, talk, total = random.Random(0), root / "talk.wav", 0.0
    words = vocabulary(rng)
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


def write_mp3(path: Path, seconds: float) -> None:
    """As Common Voice's clips are: 48 kHz, mono, 64 kbit/s."""
    samples = np.random.default_rng(0).normal(0, 0.05, (1, round(seconds * 48_000))).astype(np.float32)
    frame = av.AudioFrame.from_ndarray(samples, format="flt", layout="mono")
    frame.sample_rate, frame.pts = 48_000, 0
    with av.open(str(path), "w") as container:
        stream = container.add_stream("libmp3lame", rate=48_000, layout="mono", bit_rate=64_000)
        container.mux([*stream.encode(frame), *stream.encode(None)])


def generate_covost2(root: Path, clips: int) -> float:
    """Clips of 5.4 seconds on average, as the English ones are. Returns the seconds of speech."""
    rng, total = random.Random(0), 0.0
    words = vocabulary(rng)
    (root / "clips").mkdir(parents=True)
    durations = np.linspace(2, 8.8, DIFFERENT_CLIPS)
    for number, duration in enumerate(durations):
        write_mp3(root / f"{number}.mp3", duration)
    validated, translations = ["client_id\tpath\tsentence"], ["path\ttranslation\tsplit"]
    for number, split in enumerate(["train"] * clips + ["dev", "test"] * (clips // 19)):
        name, original = f"common_voice_en_{number}.mp3", rng.randrange(DIFFERENT_CLIPS)
        (root / "clips" / name).hardlink_to(root / f"{original}.mp3")
        client = f"{number // 30:08x}" * 16
        validated.append(f"{client}\t{name}\t{sentence(rng, words, 0.6 * durations[original])}")
        translations.append(f"{name}\t{sentence(rng, words, 0.6 * durations[original])}\t{split}")
        total += durations[original]
    write_lines(root / "validated.tsv", validated)
    write_lines(root / "covost_v2.en_de.tsv", translations)
    return total


GENERATORS = {"must_c": generate_must_c, "covost2": generate_covost2}


def tree_memory(pid: int | str) -> int:
    try:
        pages = int(Path(f"/proc/{pid}/statm").read_text().split()[1])
        children = " ".join(path.read_text() for path in Path(f"/proc/{pid}/task").glob("*/children")).split()
    except OSError:  # it has just ended
        return 0
    return pages * 4096 + sum(map(tree_memory, children))


class Cost(NamedTuple):
    seconds: float
    cpu_seconds: float  # of all its processes. Other work on the machine changes this much less
    peak_gb: float


def children_cpu_seconds() -> float:
    times = os.times()
    return times.children_user + times.children_system


def measure(*words: object) -> Cost:
    """Runs one command."""
    started, cpu_before, peak = time.monotonic(), children_cpu_seconds(), 0
    command = [sys.executable, "-m", "espnet_dropdim", "run", *map(str, words)]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
        while process.poll() is None:
            peak = max(peak, tree_memory(process.pid))
            time.sleep(0.05)
    if process.returncode:
        raise SystemExit(process.returncode)
    return Cost(time.monotonic() - started, children_cpu_seconds() - cpu_before, peak / 1e9)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("shape", choices=GENERATORS)
    parser.add_argument("--utterances", type=int, nargs="+", default=[23_000], help="in the training set")
    parser.add_argument("--nj", type=int, nargs="+", default=[1, 2])
    parser.add_argument("--scratch", type=Path, help="default: the system's temporary folder")
    args = parser.parse_args()
    rows = []
    for segments in args.utterances:
        with tempfile.TemporaryDirectory(dir=args.scratch) as scratch:
            corpus, work = Path(scratch, "en-de"), Path(scratch, "work")
            seconds = GENERATORS[args.shape](corpus, segments)
            for jobs in args.nj:
                common = [f"{args.shape}/st1", "--corpus", corpus, "--workdir", work, "--nj", jobs]
                costs = {
                    "stage 1": measure(*common, "--stop_stage", 1),
                    "stage 3": measure(*common, "--stage", 3, "--stop_stage", 3),
                    "4 to 10": measure(*common, "--stage", 4, "--stop_stage", 10),
                    "up to date": measure(*common, "--stop_stage", 10),
                }
                row = {"utterances": segments, "hours": seconds / 3600, "nj": jobs}
                row |= {name: f"{cost.seconds:.1f} s, {cost.cpu_seconds:.1f} s of CPU" for name, cost in costs.items()}
                row["× real time a core"] = round(seconds / costs["stage 3"].cpu_seconds)
                row["peak GB"] = max(cost.peak_gb for cost in costs.values())
                rows.append(row)
                shutil.rmtree(work)
    print(tabulate(rows, "keys", "github", floatfmt=".1f"))


if __name__ == "__main__":
    main()
