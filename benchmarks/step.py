"""Looks inside our training step: what DropDim costs, and where the time goes."""

import statistics
import tempfile
import time
from collections import Counter
from collections.abc import Callable

import torch
from workloads import Workload

from espnet_dropdim.espnet.arguments import parse_args
from espnet_dropdim.support.devices import prepare_device
from espnet_dropdim.training.command import TRAINING_TASKS
from espnet_dropdim.training.loop import Loop

# isort: split
from espnet2.train.dataset import ESPnetDataset

PRODUCTS = ("mm", "addmm", "bmm", "mkldnn_convolution", "convolution_backward", "_linear_pointwise")


def _stepper(work: Workload, size: int, method: str, ngpu: int) -> Callable[[], float]:
    task = TRAINING_TASKS[work.task]
    args = parse_args(task.get_parser(), ["--output_dir", tempfile.gettempdir()], work.config(size, 1, method))
    model = task.build_model(args).to(prepare_device(ngpu))
    loop = Loop(model, task.build_optimizers(args, model)[0], None, args)
    dataset = ESPnetDataset(args.train_data_path_and_name_and_type, task.build_preprocess_fn(args, True))
    batch = task.build_collate_fn(args, True)([dataset[key] for key in work.batches(size, 1)[0]])

    def step() -> float:
        started = time.perf_counter()
        loop.train([batch], "step")  # it ends by reading the loss, so a GPU has finished too
        return time.perf_counter() - started

    step()
    return step


def noise_cost(work: Workload, size: int, ngpu: int, rounds: int) -> dict[str, float]:
    """The median extra time, in percent, over steps taken in turn on one batch."""
    steps = {method: _stepper(work, size, method, ngpu) for method in ("ls", "dropdim_random_ls", "dropdim_span_ls")}
    times = [{method: step() for method, step in steps.items()} for _ in range(rounds)]
    return {m: 100 * (statistics.median(row[m] / row["ls"] for row in times) - 1) for m in steps if m != "ls"}


def profile(work: Workload, size: int) -> dict[str, float]:
    """The share of a step on the CPU, in percent, by kind of operation."""
    step = _stepper(work, size, "dropdim_span_ls", 0)
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profiler:
        seconds = step()
    shares: Counter[str] = Counter()
    for event in profiler.key_averages():
        name = event.key.rpartition("::")[2]
        kind = (
            "products" if name in PRODUCTS else "attention" if "attention" in name else "Adam" if "adam" in name else ""
        )
        shares[kind] += event.self_cpu_time_total / seconds / 1e4
    del shares[""]
    return dict(shares.most_common()) | {"the rest": 100 - shares.total()}
