"""Our loader gives ESPnet's batches, whether it caches them or reads them with more workers."""

import tracemalloc
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from espnet2.tasks.asr import ASRTask
from espnet2.tasks.mt import MTTask
from espnet2.train.collate_fn import CommonCollateFn
from espnet2.train.distributed_utils import DistributedOption
from helpers import write
from hypothesis import given
from hypothesis import strategies as st
from tiny_task import NOISE, weights
from typeguard import suppress_type_checks

from espnet_dropdim.espnet.arguments import parse_args
from espnet_dropdim.training import data
from espnet_dropdim.training.command import TRAINING_TASKS, train
from espnet_dropdim.training.ranks import Place


@pytest.fixture
def machine(monkeypatch):
    """One GPU, four CPUs and enough shared memory, until a test changes that."""
    machine = SimpleNamespace(cpus=4, gpus=1, free=2**34)
    monkeypatch.setattr(data.joblib, "cpu_count", lambda: machine.cpus)
    monkeypatch.setattr(data.shutil, "disk_usage", lambda path: machine)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: machine.gpus)
    return machine


def loaders(task, words, ranks=1):
    """ESPnet's, and ours as a GPU's first rank gets it."""
    args = parse_args(TRAINING_TASKS[task].get_parser(), words)
    build = {"asr": ASRTask, "mt": MTTask}[task].build_iter_factory
    stock, ours = (build(args, DistributedOption(), "train") for _ in range(2))
    args.ngpu = 1
    return stock, data.adapt_loader(ours, args, Place(0, ranks))


def assert_same_batch(found, expected):
    assert found[0] == expected[0] and list(found[1]) == list(expected[1])
    torch.testing.assert_close(found[1], expected[1], rtol=0, atol=0)


@given(lengths=st.lists(st.tuples(st.integers(0, 9), st.integers(0, 5)), min_size=1, max_size=5))
def test_padding_is_espnets(lengths):
    rng, examples = np.random.default_rng(0), []
    for number, (frames, tokens) in enumerate(lengths):
        arrays = {"speech": rng.random((frames, 3), "f"), "text": rng.integers(9, size=tokens), "fixed": rng.random(2)}
        examples.append((f"u{number}", arrays))
    options = 0.5, -1, ["fixed"]
    assert_same_batch(data.NumpyCollateFn(*options)(examples), CommonCollateFn(*options)(examples))


@pytest.mark.filterwarnings("ignore:This DataLoader will create")
@pytest.mark.parametrize(("task", "limit", "workers"), [("asr", 2**30, 3), ("mt", 2**30, 0), ("mt", 10_000, 3)])
def test_batches_are_espnets_from_the_cache_or_from_workers(task, limit, workers, flags, machine, monkeypatch):
    monkeypatch.setattr(data, "MAX_CACHE_BYTES", limit)
    stock, ours = loaders(task, flags(task, "exp", "--num_workers", "1"))
    assert ours.num_workers == workers and isinstance(ours.dataset, data.CachedDataset) == (workers == 0)
    for epoch in (1, 2):
        for found, expected in zip(ours.build_iter(epoch), stock.build_iter(epoch), strict=True):
            assert_same_batch(found, expected)


@pytest.mark.filterwarnings("ignore:This DataLoader will create")
def test_the_weights_do_not_depend_on_the_workers(flags):
    for workers in ("1", "3"):
        train("asr", flags("asr", workers, *NOISE, "--max_epoch", "2", "--num_workers", workers))
    torch.testing.assert_close(weights("3/2epoch.pth"), weights("1/2epoch.pth"), rtol=0, atol=0)


@pytest.mark.parametrize(
    ("changes", "extra", "workers"),
    [
        ({"cpus": 64}, [], 3),
        ({"cpus": 16, "gpus": 4}, [], 3),
        ({"cpus": 4, "gpus": 4}, [], 1),
        ({"free": 64 * 2**20}, [], 1),
        ({}, ["--num_workers", "0"], 0),
        ({}, ["--num_workers", "8"], 8),
        ({}, ["--preprocessor_conf", "data_aug_prob=0.5"], 1),  # each worker has its own random numbers
    ],
    ids=str,
)
def test_the_number_of_workers_fits_the_machine_and_the_config(changes, extra, workers, flags, machine):
    vars(machine).update(changes)
    _, ours = loaders("asr", flags("asr", "exp", "--num_workers", "1", *extra), machine.gpus)
    assert ours.num_workers == workers


@pytest.mark.parametrize("words", [1, 300])
def test_a_cache_stays_under_its_limit(words, flags, tmp_path, monkeypatch):
    write(tmp_path / "text", [f"u{number} {'a ' * words}" for number in range(200)])
    write(tmp_path / "shape", [f"u{number} {words}" for number in range(200)])
    _, ours = loaders("mt", flags("mt"))
    with suppress_type_checks():
        tracemalloc.start()
        for key in ours.dataset.dataset:
            ours.dataset[key]
        taken, _ = tracemalloc.get_traced_memory()
        tracemalloc.stop()
    assert len(ours.dataset.cache) == 200
    monkeypatch.setattr(data, "MAX_CACHE_BYTES", taken)
    assert not isinstance(loaders("mt", flags("mt"))[1].dataset, data.CachedDataset)
