"""Times our training and decoding commands beside stock ESPnet's, one after the other on this machine.

    .venv/bin/python benchmarks/speed.py             # the CPU, with OMP_NUM_THREADS threads
    .venv/bin/python benchmarks/speed.py --ngpu 1    # a GPU, against stock with use_amp, use_sdpa and fused Adam

Each table is printed as soon as it is measured. docs/performance.md says what the columns mean.
"""

import argparse
import importlib.util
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

import step
import torch
import trainers
import yaml
from espnet2.asr.encoder.transformer_encoder import TransformerEncoder
from tabulate import tabulate
from workloads import Workload, conformer, multi30k, speech

from espnet_dropdim.scoring.metrics import score
from espnet_dropdim.support.config import Config, merge, read_yaml
from espnet_dropdim.support.files import read_table
from espnet_dropdim.support.precision import choose_precision
from espnet_dropdim.tasks import OUR_KEYS

TASKS = ["mt", "st", "asr"]
# By --ngpu and task: (utterances in a batch, batches) for training, and utterances for decoding.
BATCHES = [
    {"mt": [(16, 8), (96, 4)], "st": [(2, 5), (16, 3)], "asr": [(8, 3)]},
    {"mt": [(96, 50)], "st": [(64, 30)], "asr": [(32, 20)]},
]
INPUTS = [{"mt": [10, 300], "st": [4, 64]}, {"mt": [10, 300], "st": [4, 100]}]

# Calls a command's `main`, as `python -m` does, and prints its time after the imports and its peak memory.
TIMED = """
import importlib, resource, sys, time
main = importlib.import_module(sys.argv[1]).main
started = time.perf_counter()
main(sys.argv[2:])
import torch
peak = torch.cuda.max_memory_allocated() or 1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
print(time.perf_counter() - started, peak / 1e9)
"""


def call(module: str, *words: object) -> tuple[float, float, float]:
    """(seconds in all, seconds after the imports, peak GB)."""
    started = time.perf_counter()
    done = subprocess.run([sys.executable, "-c", TIMED, module, *map(str, words)], capture_output=True, text=True)
    if done.returncode:
        raise SystemExit(f"{module} failed:\n{done.stderr[-3000:]}")
    return time.perf_counter() - started, *map(float, done.stdout.split()[-2:])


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


def reduced_precisions(ngpu: int) -> list[str]:
    fastest = str(choose_precision("auto", torch.device("cuda" if ngpu else "cpu"))).removeprefix("torch.")
    return [] if fastest == "float32" else [fastest]


def training_rows(work: Workload, args: argparse.Namespace) -> Iterator[dict]:
    precisions = reduced_precisions(args.ngpu) if args.ngpu else ["float32", *reduced_precisions(args.ngpu)]
    variants: dict[str, Config] = {name: {"precision": name} for name in precisions}
    if args.compile:
        variants["compiled"] = {"compile": True}
    for shape in BATCHES[args.ngpu][work.task]:
        stock, stock_peak = train(work, shape, args.ngpu, None)
        for name, settings in variants.items():
            ours, peak = train(work, shape, args.ngpu, settings)
            row = {"task": work.task, "batch": shape[0], "ours": name}
            yield row | {"stock ms": stock, "ours ms": ours, "×": stock / ours, "stock GB": stock_peak, "ours GB": peak}


def model_for(work: Workload, trained: Path | None, ngpu: int) -> Path:
    """A folder with a model in ESPnet's own classes: the one that stock trained for a few steps, or a copy."""
    if not trained:
        if not (work.folder / "stock").exists():
            train(work, (2, 1), ngpu, None)
        return work.folder / "stock"
    folder, config = work.folder / "trained", read_yaml(trained / "config.yaml")
    folder.mkdir(exist_ok=True)
    for side in ("encoder", "decoder"):
        options = {k: v for k, v in config[f"{side}_conf"].items() if k not in OUR_KEYS}
        config |= {side: "transformer", f"{side}_conf": options}
    config |= {"bpemodel": str(folder / "bpe.model"), "src_bpemodel": str(folder / "bpe.model")}
    (folder / "config.yaml").write_text(yaml.safe_dump(config))
    for name in ("valid.acc.ave.pth", "bpe.model"):
        shutil.copyfile(trained / name, folder / name)
    return folder


def decoding_rows(work: Workload, args: argparse.Namespace) -> Iterator[dict]:
    task, trained, out = work.task, work.task == "mt" and args.mt_model, work.folder / "decoded"
    exp, ratio = model_for(work, trained, args.ngpu), None if trained else work.tokens_per_position
    flags = [f"--{task}_train_config", exp / "config.yaml", f"--{task}_model_file", exp / "valid.acc.ave.pth"]
    flags += [
        "--output_dir",
        out,
        "--ngpu",
        args.ngpu,
        "--beam_size",
        10,
        "--penalty",
        0.8,
        "--maxlenratio",
        ratio or 0,
    ]
    references = read_table(work.test[1])

    def run(package: str, inputs: Path, *extra: str) -> tuple[float, float, dict[str, str]]:
        words = [*flags, "--data_path_and_name_and_type", work.triple(inputs), *extra]
        return *call(f"{package}.bin.{task}_inference", *words)[:2], read_table(out / "1best_recog/text")

    for count in INPUTS[args.ngpu][task]:
        inputs, large = work.test_inputs(count), count == INPUTS[args.ngpu][task][-1]
        results = {"stock": run("espnet2", inputs), "float32": run("espnet_dropdim", inputs)}
        for precision in reduced_precisions(args.ngpu) + ["int8"][args.ngpu :] if large else []:
            results[precision] = run("espnet_dropdim", inputs, "--precision", precision)
        if large and task == "mt" and importlib.util.find_spec("ctranslate2"):
            import ct2

            bpe = Path(read_yaml(exp / "config.yaml")["bpemodel"])
            for precision in ("float32", "int8"):
                results[f"CTranslate2 {precision}"] = (
                    None,
                    *ct2.translate(exp, bpe, inputs, precision, args.ngpu, ratio),
                )
        stock_whole, stock_seconds, expected = results["stock"]
        for name, (whole, seconds, texts) in results.items():
            row = {"task": task, "inputs": count, "decoder": name, "s": seconds, "×": stock_seconds / seconds}
            row |= {"with imports s": whole, "with imports ×": whole and stock_whole / whole}
            row["same as stock"] = sum(text == expected[key] for key, text in texts.items())
            if trained and large:
                row["BLEU"] = score("bleu", [references[key] for key in texts], list(texts.values()))["score"]
            yield row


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
        works = {"mt": multi30k(scratch / "mt", args.multi30k)}
        if args.tasks != ["mt"]:
            works["st"] = speech(scratch / "st", args.segments, works["mt"])
            works["asr"] = conformer(scratch / "asr", works["st"])
        for part in args.parts:
            tasks = [task for task in args.tasks if task != "asr" or part == "train"]
            rows = [row for task in tasks for row in PARTS[part](works[task], args)]
            print(f"\n{part}\n\n{tabulate(rows, 'keys', 'github', floatfmt='.2f')}", flush=True)


if __name__ == "__main__":
    main()
