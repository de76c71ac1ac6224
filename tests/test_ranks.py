"""Several ranks, as real processes over gloo on loopback."""

import itertools
import json
import os
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

import pytest
import torch
from tiny_task import history, weights

from espnet_dropdim.support.errors import UserError
from espnet_dropdim.training import loop
from espnet_dropdim.training.command import train
from espnet_dropdim.training.loop import Loop
from espnet_dropdim.training.ranks import Place

COMMAND = [sys.executable, "-m", "espnet_dropdim.bin.mt_train"]


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return str(probe.getsockname()[1])


def test_two_ranks_match_one_process_and_may_take_over_its_run(flags, tmp_path):
    """The batches have 7, 7, 7, 2 and 1 sentences, so they split unevenly, or leave a rank with nothing."""
    (tmp_path / "shape").write_text("".join(f"u{i:02d} {1 if i < 21 else 10 if i < 23 else 40}\n" for i in range(24)))
    same = ["--batch_type", "folded", "--batch_size", "7", "--fold_length", "5", "--accum_grad", "2", "--optim", "sgd"]
    same += ["--precision", "float32"]
    train("mt", flags("mt", "one", *same))
    train("mt", flags("mt", "two", *same, "--max_epoch", "1"))
    train("mt", flags("mt", "two", *same, "--dist_world_size", "2"))
    torch.testing.assert_close(weights("two/3epoch.pth"), weights("one/3epoch.pth"), rtol=1e-4, atol=1e-6)
    assert history("two")[3]["valid"]["loss"] == pytest.approx(history("one")[3]["valid"]["loss"], rel=1e-4)
    starts = json.loads((tmp_path / "two/provenance.json").read_text())["starts"]
    assert [(start["first_epoch"], start["hardware"]["ranks"]) for start in starts] == [(1, 1), (2, 2)]


def test_no_two_seeds_epochs_or_ranks_share_a_random_stream(flags, monkeypatch):
    """One process stands in for each rank in turn, and notes the seed that its epochs draw from."""
    seeds, real_train = [], Loop.train

    def spy(self, *arguments):
        seeds.append(torch.initial_seed())
        return real_train(self, *arguments)

    monkeypatch.setattr(Loop, "train", spy)
    for seed, rank in itertools.product("12", range(2)):
        monkeypatch.setattr(loop, "current_place", lambda rank=rank: Place(rank))
        train("mt", flags("mt", f"exp{seed}{rank}", "--seed", seed, "--max_epoch", "2"))
    assert len(set(seeds)) == len(seeds) == 8


def test_a_rank_that_never_joins_ends_the_job(flags):
    place = ["--dist_world_size", "2", "--dist_rank", "0", "--dist_master_addr", "127.0.0.1"]
    with pytest.raises(UserError, match="not all 2 ranks joined"):
        train("mt", flags("mt", "exp", *place, "--dist_master_port", free_port(), "--dist_timeout", "1"))


def test_under_torchruns_variables_a_rank_that_dies_ends_the_other(flags):
    shared = {"WORLD_SIZE": "2", "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": free_port(), "GLOO_SOCKET_IFNAME": "lo"}
    command = [*COMMAND, *flags("mt", "exp", "--max_epoch", "9999")]
    ranks = [
        subprocess.Popen(command, env=os.environ | shared | {"RANK": n, "LOCAL_RANK": n}, stderr=stream, text=True)
        for n, stream in (("0", Path("log").open("w")), ("1", subprocess.DEVNULL))  # noqa: SIM115
    ]
    try:
        while not Path("exp/checkpoint.pth").exists() and ranks[0].poll() is None:
            time.sleep(0.1)
        ranks[1].send_signal(signal.SIGKILL)
        assert ranks[0].wait(120) == 1
    finally:
        for rank in ranks:
            rank.kill()
    assert "error: another rank died" in Path("log").read_text()
