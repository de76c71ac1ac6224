"""The kernels and host waits of a training step with the paper's numbers of layers. Run by test_simulated_v100.py."""

from functools import partialmethod

import pytest
import simulated_v100 as card
import torch
from test_gpu import corpus, train  # noqa: F401

from espnet_dropdim.support.config import SHARE, read_yaml


@pytest.fixture
def count_a_step(monkeypatch):
    """Gives the kernels and the waits from one backward pass to the next, for a row of the paper's Table I."""
    marks, real_backward = [], card.DeviceTensor.backward

    def backward(*args, **kwargs):
        marks.append((card.kernels.copy(), card.waits.copy()))
        real_backward(*args, **kwargs)

    monkeypatch.setattr(card.DeviceTensor, "backward", backward)
    no_skipped_updates = partialmethod(torch.amp.GradScaler.__init__, init_scale=16)
    monkeypatch.setattr(torch.amp.GradScaler, "__init__", no_skipped_updates)

    def count(task, method):
        paper = read_yaml(SHARE / f"conf/train/paper_{task}.yaml")
        row = read_yaml(SHARE / "conf/methods.yaml")[method]
        noise = row.get(task, row.get("all", {})).get("noise", {})
        config = {"max_epoch": 1, "batch_size": 8, "scheduler": "warmuplr", "log_interval": 1000}
        for side in ("encoder_conf", "decoder_conf"):
            config[side] = noise | {"num_blocks": paper[side]["num_blocks"], "dropout_rate": 0.1}
            config[side]["positional_dropout_rate"] = 0.1
        config["encoder_conf"]["output_size"] = 64
        if task == "mt":
            config["frontend_conf"] = paper["frontend_conf"] | {"embed_dim": 64}
        train(task, method, config)
        return [after - before for before, after in zip(*marks[-2:], strict=True)]

    return count


@pytest.mark.parametrize(("task", "most_kernels", "most_waits"), [("mt", 2470, 12), ("st", 3433, 15)])
def test_a_step_with_span_stays_within_its_kernels_and_waits(task, most_kernels, most_waits, count_a_step):
    kernels, waits = count_a_step(task, "dropdim_span")
    assert 300 < kernels.total() <= most_kernels, kernels
    assert waits.total() <= most_waits, waits


def test_the_card_counts_each_kernel_and_wait_and_refuses_a_host_tensor():
    x = torch.ones(3, device="cuda")
    kernels, waits = card.kernels.total(), card.waits.total()
    assert (x.view(3, 1) * 2).sum().item() == 6
    assert (card.kernels.total() - kernels, card.waits.total() - waits) == (2, 1)
    with pytest.raises(RuntimeError, match="on the same device"):
        x + torch.ones(3)
