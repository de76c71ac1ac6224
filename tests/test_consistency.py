"""Consistency training against its formula."""

import copy

import pytest
import torch
from test_fast_paths import INTERMEDIATE_CTC, MULTITASK_ST, build, model_conf, padded_batch
from tiny_task import history, weights

from espnet_dropdim.dropout import set_progress
from espnet_dropdim.nets.loss import Prediction
from espnet_dropdim.plugin import ESPNET_TASKS
from espnet_dropdim.recipe.methods import apply_method
from espnet_dropdim.support.errors import UserError
from espnet_dropdim.tasks import TASKS
from espnet_dropdim.training.command import train
from espnet_dropdim.training.objective import build_objective

WEIGHT = 1.5


def kl(target, output):
    return torch.distributions.kl_divergence(*(torch.distributions.Categorical(logits=x) for x in (target, output)))


def symmetric_kl(first, second):
    return (kl(first, second) + kl(second, first)) / 2


def cr_ctc(first, second):
    """Yao et al.'s consistency loss, for each frame."""
    return (kl(first.detach(), second) + kl(second.detach(), first)) / 2


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float64, 1e-9), (torch.bfloat16, 2e-2)])
@pytest.mark.parametrize(
    ("ours", "formula"), [(Prediction.divergence, symmetric_kl), (Prediction.divergence_from_fixed_twins, cr_ctc)]
)
def test_a_divergence_and_its_gradient_follow_the_formula(ours, formula, dtype, tolerance):
    torch.manual_seed(0)
    logits, scales = (4 * torch.randn(10, 50)).to(dtype).requires_grad_(), torch.rand(5)
    results = ours(Prediction(logits)).double(), formula(*logits.double().chunk(2))
    found = [(each, *torch.autograd.grad((each * scales).sum(), logits)) for each in results]
    torch.testing.assert_close(*found, rtol=tolerance, atol=tolerance)


def stock_pass(stock, batch, scale, outputs):
    """ESPnet's loss with the encoder's input scaled, which stands in for noise, and the logits of the named layers."""
    logits = {}
    hooks = [stock.encoder.register_forward_pre_hook(lambda _, inputs: (inputs[0] * scale, inputs[1]))]
    for name in outputs:
        hooks.append(stock.get_submodule(name).register_forward_hook(lambda _, __, y, n=name: logits.update({n: y})))
    loss = stock(**copy.deepcopy(batch))[0]
    for hook in hooks:
        hook.remove()
    return loss[0], logits


# Each output layer's weight in the loss, and the lengths of its output.
DECODER = "decoder.output_layer"
OUTPUTS = {
    "mt": {DECODER: (1, "text")},
    "asr": {DECODER: (0.7, "text"), "ctc.ctc_lo": (0.3, "speech")},
    "st": {
        DECODER: (0.7 * 0.8, "text"),
        "st_ctc.ctc_lo": (0.7 * 0.2, "speech"),
        "extra_asr_decoder.output_layer": (0.3 * 0.6, "src_text"),
        "ctc.ctc_lo": (0.3 * 0.4, "speech"),
    },
}


@pytest.mark.parametrize("per_token", [False, True])
@pytest.mark.parametrize(("task", "words"), [("mt", []), ("asr", model_conf("ctc_weight=0.3")), ("st", MULTITASK_ST)])
def test_the_loss_is_the_mean_of_espnets_two_plus_the_weighted_divergence(task, words, per_token, flags):
    words = [*words, *model_conf(f"length_normalized_loss={per_token}")]
    ours, stock = build(task, flags, *words), build(task, flags, *words, tasks=ESPNET_TASKS)
    stock.load_state_dict(ours.state_dict())
    batch, scales = padded_batch(task), torch.tensor([1, 1, 1, -2, -2, -2]).view(6, 1, 1)
    ours.encoder.register_forward_pre_hook(lambda _, inputs: (inputs[0] * scales, inputs[1]))
    outcome = build_objective(ours, per_token, WEIGHT)(copy.deepcopy(batch))

    (first_loss, first), (second_loss, second) = (stock_pass(stock, batch, s, OUTPUTS[task]) for s in (1, -2))
    divergence = 0
    for name, (weight, source) in OUTPUTS[task].items():
        lengths = batch[f"{source}_lengths"] + (source != "speech")
        real = torch.arange(lengths.max()) < lengths.unsqueeze(1)
        terms = lengths.sum() if per_token and source != "speech" else len(lengths)
        share, formula = (0.1, cr_ctc) if source == "speech" else (1, symmetric_kl)
        divergence += weight * share * formula(first[name], second[name])[real].sum() / terms
    expected = (first_loss + second_loss) / 2 + WEIGHT * divergence
    assert divergence > 1e-4 and outcome.stats["divergence"].item() == pytest.approx(divergence.item(), rel=1e-3)
    assert outcome.loss.item() == pytest.approx(expected.item(), rel=1e-4) and outcome.weight == 3
    (outcome.loss + expected).backward()
    gradients = [{name: p.grad for name, p in model.named_parameters()} for model in (ours, stock)]
    torch.testing.assert_close(*gradients, rtol=1e-3, atol=1e-4)


NOISES = [
    ("after_residual", "type: dropdim_span, max_span: 6"),
    ("after_residual", "type: concrete, rate: 0.4"),
    ("after_residual", "type: bernoulli, rate: 0.4"),
    ("block_input", "type: dropdim_random, rate: 0.4, schedule: linear"),
    ("in_attention", "type: dropattention, rate: 0.5"),
    ("in_attention", "type: drophead, rate: 0.5"),
]


@pytest.mark.parametrize("passes", ["both", "second"])
@pytest.mark.parametrize(("site", "noise"), NOISES)
def test_each_pass_has_its_own_noise_or_the_first_has_none(site, noise, passes, flags):
    setting = f"{site}={{{noise}, passes: {passes}}}"
    ours = ["--encoder", "dropdim_transformer", "--decoder", "dropdim_transformer"]
    model = build("mt", flags, *ours, "--encoder_conf", setting, "--decoder_conf", setting)
    set_progress(model, 1)
    objective, batch = build_objective(model, consistency=WEIGHT), padded_batch("mt")
    first, second = objective(batch).logits[0].chunk(2)
    validation = objective.eval()(batch)
    clean = validation.logits[0]
    assert "divergence" not in validation.stats
    assert not torch.allclose(second, clean, atol=1e-4) and not torch.allclose(second, first, atol=1e-4)
    assert torch.allclose(first, clean, atol=1e-4) == (passes == "second")


def test_both_passes_share_a_time_warp_where_ctc_compares_their_frames(flags):
    warp = ["--specaug", "specaug", "--specaug_conf", "{apply_freq_mask: false, apply_time_mask: false}"]
    model = build("asr", flags, *warp, *INTERMEDIATE_CTC)
    objective, batch = build_objective(model, consistency=WEIGHT), padded_batch("asr")
    first, second = objective(copy.deepcopy(batch)).logits[0].chunk(2)
    torch.testing.assert_close(first, second)
    assert not torch.allclose(first, objective.eval()(batch).logits[0], atol=1e-3)


def test_a_run_learns_and_resumes_exactly(flags):
    words = ["--consistency", "1.5", "--decoder_conf", "dropout_rate=0.1", "--encoder_conf"]
    words += ["after_residual={type: dropdim_random, rate: 0.1, passes: second}"]
    train("asr", flags("asr", "whole", *words))
    for epochs in ("1", "3"):
        train("asr", flags("asr", "parts", *words, "--max_epoch", epochs))
    torch.testing.assert_close(weights("parts/3epoch.pth"), weights("whole/3epoch.pth"), rtol=0, atol=0)
    stats = history("whole")
    assert stats[3]["valid"]["loss"] < stats[1]["valid"]["loss"] and stats[3]["train"]["divergence"] > 0


def test_two_ranks_learn_together(flags):
    words = ["--consistency", "1.5", "--decoder_conf", "dropout_rate=0.1", "--dist_world_size", "2"]
    train("asr", flags("asr", "exp", *words))
    stats = history()
    assert stats[3]["valid"]["loss"] < stats[1]["valid"]["loss"] and stats[3]["train"]["divergence"] > 0


@pytest.mark.parametrize(
    ("method", "task", "weight"), [("rdrop", "mt", 3), ("rdrop", "st", 1.5), ("ls+rdrop=0.5", "mt", 0.5)]
)
def test_the_method_sets_the_weight(method, task, weight):
    assert apply_method({}, method, TASKS[task])["consistency"] == weight


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--encoder_conf", "after_residual={type: bernoulli, rate: 0.1, passes: second}"], "needs --consistency"),
        (["--encoder_conf", "after_residual={type: bernoulli, rate: 0.1, passes: 2}"], "both, second"),
        (["--consistency", "-1"], "consistency.*0 or more"),
        (["--consistency", "nan"], "consistency.*0 or more"),
        (["--consistency", "1", "--ctc_conf", "ctc_type=builtin2"], "built-in CTC"),
    ],
)
def test_mistakes_are_refused(words, message, flags):
    with pytest.raises(UserError, match=message):
        train("asr", flags("asr", "exp", *words))
