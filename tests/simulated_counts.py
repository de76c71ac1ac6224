"""The kernels and host waits of a training step with the paper's numbers of layers. Run by test_simulated_v100.py."""

from functools import partialmethod

import pytest
import simulated_v100 as card
import torch
from test_gpu import corpus, decode, train  # noqa: F401
from tiny_task import weights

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
        config["consistency"] = row.get("all", {}).get("consistency", 0)
        for side in ("encoder_conf", "decoder_conf"):
            config[side] = noise | {"num_blocks": paper[side]["num_blocks"], "dropout_rate": 0.1}
            config[side]["positional_dropout_rate"] = 0.1
        config["encoder_conf"]["output_size"] = 64
        if task == "mt":
            config["frontend_conf"] = paper["frontend_conf"] | {"embed_dim": 64}
        else:
            config["normalize"] = None
        train(task, method, config)
        return [after - before for before, after in zip(*marks[-2:], strict=True)]

    return count


@pytest.mark.parametrize(("task", "most_kernels"), [("mt", 820), ("st", 1120)])
def test_a_step_with_span_stays_within_its_kernels_and_waits_once(task, most_kernels, count_a_step):
    kernels, waits = count_a_step(task, "dropdim_span")
    assert 300 < kernels.total() <= most_kernels, kernels
    assert waits.total() == 1, waits


def test_no_noise_adds_a_tenth_to_the_kernels_and_nor_does_a_second_pass(count_a_step):
    base = count_a_step("mt", "base")[0].total()
    for method in ("dropout", "dropattention", "drophead", "dropdim_random", "dropdim_span", "rdrop"):
        kernels, waits = count_a_step("mt", method)
        assert base < kernels.total() < 1.1 * base and waits.total() == 1, (method, base, kernels.total(), waits)


def test_a_run_whose_every_update_is_skipped_by_loss_scaling_fails(monkeypatch, capsys):
    too_high = partialmethod(torch.amp.GradScaler.__init__, init_scale=2.0**60)
    monkeypatch.setattr(torch.amp.GradScaler, "__init__", too_high)
    with pytest.raises(SystemExit):
        train("mt", "exp", {"max_epoch": 2})
    assert "skipped every update" in capsys.readouterr().err
    torch.testing.assert_close(weights("exp/1epoch.pth"), weights("exp/2epoch.pth"), rtol=0, atol=0)


def test_the_card_counts_each_kernel_and_wait_and_refuses_a_host_tensor():
    x = torch.ones(3, device="cuda")
    kernels, waits = card.kernels.total(), card.waits.total()
    assert (x.view(3, 1) * 2).sum().item() == 6
    assert (card.kernels.total() - kernels, card.waits.total() - waits) == (2, 1)
    with pytest.raises(RuntimeError, match="on the same device"):
        x + torch.ones(3)


@pytest.mark.parametrize(("model", "lm"), [("mt", "transformer"), ("asr", "dropdim_rnn")])
def test_a_step_of_the_search_waits_once_even_with_ctc_and_a_language_model(model, lm):
    train(model, "exp", {"max_epoch": 1})
    sizes = {"lm_conf": None}, {"lm_conf": {"att_unit": 16, "unit": 16, "layer": 1}, "iterator_type": "sequence"}
    train("lm", "lm", {"max_epoch": 1, "lm": lm}, *(sizes if lm == "transformer" else ()))
    waits = []
    for steps in (1, 3):
        before = card.waits.copy()
        lengths = ["--maxlenratio", f"-{steps}", "--minlenratio", f"-{steps - 1}"]
        decode("espnet_dropdim", model, "out", "--lm_file", "lm/latest.pth", "--precision", "float16", *lengths)
        waits.append(card.waits - before)
    assert (waits[1] - waits[0]).total() == 2, waits[1] - waits[0]
