"""A training that stops inside an epoch goes on from there, and ends on the weights of an undisturbed one."""

import itertools
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from tiny_task import history, noisy_flags, weights

from espnet_dropdim.support.errors import UserError
from espnet_dropdim.training.command import train
from espnet_dropdim.training.loop import Loop


class Ended(BaseException):
    pass


def end(*_):
    raise Ended


@pytest.fixture
def updates(monkeypatch):
    """Counts the updates, and calls `actions[n]` as the nth begins."""
    launch, numbers, actions = Loop._launch_update, itertools.count(1), {}

    def counted(self, group):
        actions["last"] = number = next(numbers)
        actions.get(number, lambda: None)()
        return launch(self, group)

    monkeypatch.setattr(Loop, "_launch_update", counted)
    return actions


def assert_same_run(one, other):
    for name in ("2epoch.pth", "valid.loss.ave.pth"):
        torch.testing.assert_close(weights(f"{one}/{name}"), weights(f"{other}/{name}"), rtol=0, atol=0)
    for epoch, phase in itertools.product((1, 2), ("train", "valid")):
        assert history(one)[epoch][phase]["loss"] == history(other)[epoch][phase]["loss"]


@pytest.mark.parametrize(
    ("task", "extra"),
    [
        ("asr", ["--accum_grad", "2"]),
        ("mt", ["--num_iters_per_epoch", "4"]),
        ("st", []),
        ("lm", []),
    ],
)
def test_it_ends_on_the_same_weights_and_repeats_no_update(task, extra, flags, updates):
    train(task, noisy_flags(flags, task, "calm", *extra))
    total = updates["last"]
    stops = [total + 2, total + 2 + total // 2, total + 3 + total // 2]
    updates |= dict.fromkeys([*stops, 2 * total + 3], end)
    words = noisy_flags(flags, task, "exp", *extra, "--checkpoint_minutes", "1e-9")
    for _ in range(4):
        with pytest.raises(Ended):
            train(task, words)
    train(task, noisy_flags(flags, task, "exp", *extra))
    assert updates["last"] == 2 * total + 4
    assert_same_run("exp", "calm")


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGUSR2])
def test_a_signal_takes_effect_once_the_checkpoint_is_written(number, flags, updates):
    updates[2] = lambda: signal.raise_signal(number)
    before = signal.signal(number, end)
    try:
        with pytest.raises(Ended):
            train("mt", flags("mt"))
        assert signal.getsignal(number) is end
    finally:
        signal.signal(number, before)
    assert weights("exp/checkpoint.pth")["unfinished_epoch"]["ranks"][0]["tally"]["batches"] == updates["last"] == 2


def test_a_run_that_fails_in_its_first_epoch_can_start_again_with_other_settings(flags):
    with pytest.raises(UserError, match="names nothing"):
        train("mt", flags("mt", "exp", "--best_model_criterion", "valid,wer,min", "--checkpoint_minutes", "1e-9"))
    train("mt", flags("mt", "exp", "--max_epoch", "1"))
    assert list(history()) == [1]


def test_the_last_epochs_weights_are_not_made_up_from_a_later_checkpoint(flags, updates):
    updates[9] = end
    with pytest.raises(Ended):
        train("mt", words := flags("mt", "exp", "--checkpoint_minutes", "1e-9"))
    Path("exp/1epoch.pth").unlink()
    with pytest.raises(UserError, match=r"1epoch\.pth is missing"):
        train("mt", words)


@pytest.mark.parametrize("ranks", [1, 2])
def test_sigterm_to_the_ranks_and_their_loaders_saves_the_run(ranks, flags):
    """As Slurm does, it signals every process."""
    extra = ["--dist_world_size", str(ranks), "--num_workers", "1"]
    extra += ["--num_iters_per_epoch", "30", "--log_interval", "1"]
    command = [sys.executable, "-m", "espnet_dropdim.bin.asr_train", *noisy_flags(flags, "asr", "exp", *extra)]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, start_new_session=True) as job:
        next(line for line in job.stderr if "epoch 1/2, batch" in line)
        os.killpg(job.pid, signal.SIGTERM)
        job.stderr.read()
    assert job.returncode == -signal.SIGTERM
    assert len(weights("exp/checkpoint.pth")["unfinished_epoch"]["ranks"]) == ranks
    train("asr", noisy_flags(flags, "asr", "exp", *extra[2:]))  # one process takes over
    assert list(history()) == [1, 2]
