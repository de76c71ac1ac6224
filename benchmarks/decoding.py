"""Times our decoding commands beside stock ESPnet's, at beam 10, one after the other on this machine.

    .venv/bin/python benchmarks/decoding.py                      # the CPU, with OMP_NUM_THREADS threads
    .venv/bin/python benchmarks/decoding.py --ngpu 1 --cases st  # one case on a GPU

With `pip install ctranslate2`, MT is timed on that too. docs/performance.md says what the columns mean.
"""

import argparse
import contextlib
import importlib.util
import io
import multiprocessing
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import torch
import yaml
from tabulate import tabulate
from workloads import Workload, by_task

from espnet_dropdim.espnet.tasks import espnet_task
from espnet_dropdim.scoring.metrics import score
from espnet_dropdim.support.config import Config, read_yaml
from espnet_dropdim.support.files import read_table
from espnet_dropdim.support.precision import choose_precision
from espnet_dropdim.tasks import OUR_KEYS

WEIGHTS = "valid.acc.ave.pth"
REPEATS = 3
JOINT_CTC = ("--ctc_weight", "0.3")


@dataclass(frozen=True)
class Case:
    task: str
    inputs: int
    flags: tuple[str, ...] = ()
    lm: Config = field(default_factory=dict)


CASES = {
    "mt": Case("mt", 300),
    "st": Case("st", 64),
    "conformer": Case("asr", 32, JOINT_CTC),
    "seq_rnn": Case("asr", 16, JOINT_CTC, {"lm": "seq_rnn"}),
    "transformer_lm": Case("asr", 16, JOINT_CTC, {"lm": "transformer", "lm_conf": {"pos_enc": "sinusoidal"}}),
    "dropdim_rnn": Case("asr", 16, JOINT_CTC, {"lm": "dropdim_rnn"}),
}

# Imports modules and calls the last one's `main`. It prints the seconds after the imports, and those in all.
TIMED = """
import importlib, sys, time
clock = getattr(time, sys.argv[1])
launched = clock()
*_, command = [importlib.import_module(name) for name in sys.argv[2].split()]
started = clock()
command.main(sys.argv[3:])
print(clock() - started, clock() - launched)
"""


@dataclass(frozen=True)
class Timing:
    seconds: float  # to load the model and decode
    texts: dict[str, str]
    with_imports: float | None = None


def choose_clock(ngpu: int) -> Callable[[], float]:
    """One thread's processor time is what it takes on an idle machine, and other work hardly changes it."""
    return time.process_time if not ngpu and torch.get_num_threads() == 1 else time.perf_counter


def timed(modules: list[str], flags: list[str], ngpu: int, output: Path) -> Timing:
    flags = [*flags, "--ngpu", str(ngpu), "--num_workers", "0", "--output_dir", str(output)]
    command = [sys.executable, "-c", TIMED, choose_clock(ngpu).__name__, " ".join(modules), *flags]
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode:
        raise SystemExit(f"{modules[-1]} failed:\n{done.stderr[-3000:]}")
    seconds, with_imports = map(float, done.stdout.split()[-2:])
    return Timing(seconds, read_table(output / "1best_recog/text"), with_imports)


def timed_ctranslate2(model: Path, inputs: Path, precision: str, ngpu: int, ratio: float | None) -> Timing:
    import ct2

    bpe = Path(read_yaml(model / "config.yaml")["bpemodel"])
    with multiprocessing.get_context("spawn").Pool(1) as fresh:  # like the others, with nothing compiled or cached yet
        return Timing(*fresh.apply(ct2.translate, (model, bpe, inputs, precision, ngpu > 0, ratio, choose_clock(ngpu))))


def median(timings: list[Timing]) -> Timing:
    return sorted(timings, key=lambda timing: timing.seconds)[len(timings) // 2]


def untrained_model(task: str, config: Config, folder: Path) -> Path:
    if not (folder / WEIGHTS).exists():
        folder.mkdir(parents=True, exist_ok=True)
        (folder / "given.yaml").write_text(yaml.safe_dump(config))
        flags = ["--config", str(folder / "given.yaml"), "--output_dir", str(folder), "--log_level", "ERROR"]
        with contextlib.redirect_stderr(io.StringIO()):  # ESPnet prints the command line
            espnet_task(task).main(cmd=[*flags, "--dry_run", "true"])
        torch.save(espnet_task(task).build_model_from_file(folder / "config.yaml")[0].state_dict(), folder / WEIGHTS)
    return folder


def in_stock_classes(trained: Path, folder: Path) -> Path:
    """A copy of a trained Transformer that ESPnet builds from its own classes."""
    folder.mkdir(parents=True, exist_ok=True)
    config = read_yaml(trained / "config.yaml")
    for side in ("encoder", "decoder"):
        options = {key: value for key, value in config[f"{side}_conf"].items() if key not in OUR_KEYS}
        config |= {side: "transformer", f"{side}_conf": options}
    config |= {"bpemodel": str(folder / "bpe.model"), "src_bpemodel": str(folder / "bpe.model")}
    (folder / "config.yaml").write_text(yaml.safe_dump(config))
    for name in (WEIGHTS, "bpe.model"):
        shutil.copyfile(trained / name, folder / name)
    return folder


def reduced_precisions(ngpu: int) -> list[str]:
    """The 16-bit format that this device has hardware for, if any."""
    fastest = str(choose_precision("auto", torch.device("cuda" if ngpu else "cpu"))).removeprefix("torch.")
    return [] if fastest == "float32" else [fastest]


def decoding_flags(name: str, work: Workload, model: Path, ratio: float | None) -> list[str]:
    """An untrained model never ends a hypothesis, so it is stopped at `ratio` tokens for each encoder position."""
    case = CASES[name]
    flags = [f"--{case.task}_train_config", model / "config.yaml", f"--{case.task}_model_file", model / WEIGHTS]
    flags += ["--data_path_and_name_and_type", work.triple(work.test_inputs(case.inputs)), *case.flags]
    flags += ["--beam_size", 10, "--penalty", 0.8, "--maxlenratio", ratio or 0]
    if case.lm:
        lm = untrained_model("lm", case.lm | work.vocabulary(), work.folder / "decoding" / name)
        flags += ["--lm_train_config", lm / "config.yaml", "--lm_file", lm / WEIGHTS, "--lm_weight", 0.3]
    return list(map(str, flags))


def time_case(name: str, work: Workload, ngpu: int, trained: Path | None, repeats: int) -> dict[str, Timing]:
    """Stock runs once. The others' runs are short, so they take turns `repeats` times, and the median counts."""
    folder, command = work.folder / "decoding", f"bin.{work.task}_inference"
    if trained:
        model, ratio = in_stock_classes(trained, folder / "trained"), None
    else:
        model = untrained_model(work.task, work.model(None) | work.vocabulary(), folder / "untrained")
        ratio = work.tokens_per_position
    flags, output = decoding_flags(name, work, model, ratio), folder / "output"
    plugin = ["espnet_dropdim.plugin"] if name == "dropdim_rnn" else []
    stock = timed([*plugin, f"espnet2.{command}"], flags, ngpu, output)

    precisions = ["float32", *reduced_precisions(ngpu)]
    if not ngpu:
        precisions.append("int8")
    decoders = {
        precision: partial(timed, [f"espnet_dropdim.{command}"], [*flags, "--precision", precision], ngpu, output)
        for precision in precisions
    }
    if name == "mt" and importlib.util.find_spec("ctranslate2"):
        inputs = work.test_inputs(CASES[name].inputs)
        for precision in ("float32", "int8"):
            decoders[f"CTranslate2 {precision}"] = partial(timed_ctranslate2, model, inputs, precision, ngpu, ratio)
    rounds = [{decoder: run() for decoder, run in decoders.items()} for _ in range(repeats)]
    return {"stock": stock} | {decoder: median([timings[decoder] for timings in rounds]) for decoder in decoders}


def case_rows(name: str, work: Workload, ngpu: int, mt_model: Path | None, repeats: int = REPEATS) -> Iterator[dict]:
    trained = mt_model if work.task == "mt" else None
    timings = time_case(name, work, ngpu, trained, repeats)
    stock, references = timings["stock"], read_table(work.test[1])
    for decoder, timing in timings.items():
        row = {"case": name, "inputs": len(timing.texts), "decoder": decoder}
        row |= {"s": timing.seconds, "×": stock.seconds / timing.seconds}
        row["with imports ×"] = stock.with_imports / timing.with_imports if timing.with_imports else None
        row["same as stock"] = sum(text == stock.texts[key] for key, text in timing.texts.items())
        if trained:
            row["BLEU"] = score("bleu", [references[key] for key in timing.texts], list(timing.texts.values()))["score"]
        yield row


def rows(work: Workload, ngpu: int, mt_model: Path | None) -> Iterator[dict]:
    """Of every case that decodes this workload."""
    for name, case in CASES.items():
        if case.task == work.task:
            yield from case_rows(name, work, ngpu, mt_model)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--ngpu", type=int, choices=[0, 1], default=0)
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--repeats", type=int, default=REPEATS, help="of each decoder but stock")
    parser.add_argument("--multi30k", type=Path, help="the corpus; by default it is downloaded")
    parser.add_argument("--segments", type=Path, help="MuST-C's tst-COMMON.yaml; by default durations are drawn")
    parser.add_argument("--mt_model", type=Path, help="a trained Multi30k experiment to decode, which also gives BLEU")
    parser.add_argument("--scratch", type=Path, help="keeps the prepared data; default: a temporary folder")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        scratch = (args.scratch or Path(temporary)).absolute()
        works = by_task(scratch, args.multi30k, args.segments, with_speech=args.cases != ["mt"])
        for name in args.cases:
            table = case_rows(name, works[CASES[name].task], args.ngpu, args.mt_model, args.repeats)
            print(f"\n{tabulate(table, 'keys', 'github', floatfmt='.2f')}", flush=True)


if __name__ == "__main__":
    main()
