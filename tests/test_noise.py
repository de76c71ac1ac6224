"""Each noise against its definition."""

import subprocess
import sys

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import chisquare

from espnet_dropdim import DropDimRandom, DropDimSpan
from espnet_dropdim.dropout import KINDS, Bernoulli, DropAttention, DropHead, build_noise, set_progress
from espnet_dropdim.support.errors import UserError


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@given(st.floats(0, 0.99), st.integers(1, 40), st.booleans(), st.integers(0, 1000))
def test_dropdim_is_algorithm_1(rate, width, span, seed):
    torch.manual_seed(seed)
    h = torch.rand(5, 3, width, dtype=torch.float64) + 1
    out = (DropDimSpan(round(rate * width)) if span else DropDimRandom(rate))(h)
    for sample, result in zip(h, out, strict=True):
        mask = result != 0
        assert (mask == mask[0]).all() and mask.any()
        torch.testing.assert_close(result, sample * mask * mask.numel() / mask.sum())


def test_random_drops_at_its_rate_with_a_mask_per_sample_and_call():
    noise, x = DropDimRandom(0.2), torch.ones(2000, 1, 64)
    first, second = noise(x) == 0, noise(x) == 0
    assert first.float().mean().item() == pytest.approx(0.2, abs=0.005)
    assert (first & second).float().mean().item() == pytest.approx(0.04, abs=0.005)
    assert first.float().mean(0).std() < 0.02


def test_span_is_one_run_of_uniform_length_and_start():
    dropped = DropDimSpan(4)(torch.ones(20_000, 1, 10))[:, 0] == 0
    lengths, starts = dropped.sum(1), dropped.float().argmax(1)
    dims = torch.arange(10)
    assert torch.equal(dropped, (dims >= starts[:, None]) & (dims < (starts + lengths)[:, None]))
    assert len(lengths.bincount()) == 5 and chisquare(lengths.bincount()).pvalue > 0.001
    for length in range(1, 5):
        counts = starts[lengths == length].bincount()
        assert len(counts) == 10 - length + 1 and chisquare(counts).pvalue > 0.001


@pytest.mark.parametrize("noise", [DropDimRandom(0.1), DropDimSpan(30), Bernoulli(0.1)], ids=repr)
def test_off_in_eval_and_finite_in_half_precision(noise):
    x = torch.ones(2, 3000, 256, dtype=torch.float16)
    out = noise.train()(x)
    assert out.dtype == torch.float16 and out.float().mean().item() == pytest.approx(1, abs=0.01)
    assert noise.eval()(x) is x
    assert not noise.state_dict()


@pytest.mark.parametrize("rate", [0.01, 0.1, 0.5, 0.9])
def test_bernoulli_is_ordinary_dropout(rate):
    x = torch.ones(7, 301, 97, requires_grad=True)
    out = Bernoulli(rate)(x)
    dropped = (out == 0).flatten().float()
    assert dropped.mean().item() == pytest.approx(rate, abs=0.004)
    assert (dropped[1:] * dropped[:-1]).mean().item() == pytest.approx(rate**2, abs=0.004)
    assert out.max().item() == pytest.approx(1 / (1 - rate), rel=1e-3)
    assert torch.equal(torch.autograd.grad(out.sum(), x)[0], out.detach())


@pytest.mark.parametrize(("mode", "window"), [("column", 1), ("column", 3), ("element", 1)])
def test_dropattention_hides_keys_but_never_all(mode, window):
    shape = (300, 2, 40, 40)
    dropped = ~DropAttention(0.3, mode, window).on_mask(torch.tensor(True), shape).expand(shape)
    assert dropped[..., window:].float().mean().item() == pytest.approx(1 - (1 - 0.3 / window) ** window, abs=0.015)
    assert bool((dropped == dropped[:, :, :1]).all()) == (mode == "column")
    causal = torch.ones(40, 40, dtype=torch.bool).tril()
    visible = DropAttention(0.9, mode, window).on_mask(causal, shape)
    assert visible.any(-1).all() and not (visible & ~causal).any()


def test_drophead_drops_whole_heads_and_rescales():
    out = DropHead(0.5).head_scales((4000, 4, 3, 2), "cpu")
    torch.testing.assert_close(out.sum(1), torch.full((4000, 1, 1), 4.0))
    assert (out == 0).float().mean().item() == pytest.approx(0.5 - 0.5**4, abs=0.015)


@pytest.mark.parametrize(("schedule", "quarter"), [("linear", 0.25), ("exponential", 2**0.25 - 1), ("sigmoid", 0.0701)])
def test_schedule_scales_the_rate(schedule, quarter):
    noise = DropDimRandom(0.4, schedule)
    for progress, share in [(0, 0), (0.25, quarter), (1, 1), (2, 1)]:
        set_progress(noise, progress)
        assert (noise(torch.ones(2000, 1, 64)) == 0).float().mean().item() == pytest.approx(0.4 * share, abs=0.005)


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ({"type": "dropdim_spam", "max_span": 3}, "did you mean 'dropdim_span'.*bernoulli, concrete"),
        ({"type": "drophead"}, "unknown type 'drophead'"),
        ({"type": "dropdim_span", "rate": 0.1}, "key 'rate'.*max_span, passes, schedule"),
        ({"type": "dropdim_random"}, "needs the key 'rate'"),
        ({"type": "dropdim_random", "rate": 1}, r"\[0, 1\)"),
        ({"type": "dropdim_random", "rate": float("nan")}, r"\[0, 1\)"),
        ({"type": "dropdim_random", "rate": "10%"}, r"\[0, 1\)"),
        ({"type": "dropdim_span", "max_span": 0.5}, "whole number"),
        ({"type": "dropdim_span", "max_span": 17}, "from 0 to the model's width, 16"),
        ({"type": "bernoulli", "rate": 0.1, "schedule": "cosine"}, "constant, exponential, linear, sigmoid"),
        ("dropdim_span", "expected {type"),
    ],
)
def test_bad_settings_are_refused_with_the_legal_values(spec, message):
    with pytest.raises(UserError, match=f"after_residual: .*{message}"):
        build_noise(spec, KINDS, "after_residual", 16)


def test_the_modules_import_torch_alone_and_the_command_not_even_that():
    code = (
        "import sys, espnet_dropdim.study.command, espnet_dropdim.cli.commands;"
        "assert 'torch' not in sys.modules;"
        "from espnet_dropdim import DropDimSpan; print(sorted({'torch', 'espnet2'} & set(sys.modules)))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "['torch']\n"
