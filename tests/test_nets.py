"""Our encoder, decoder and loss against ESPnet's."""

import sys

import pytest
import torch

from espnet_dropdim.dropout import set_progress
from espnet_dropdim.espnet import versions
from espnet_dropdim.nets.loss import SmoothedLoss
from espnet_dropdim.plugin import ESPNET_TASKS
from espnet_dropdim.support.errors import UserError

SMALL = {"attention_heads": 2, "linear_units": 12, "num_blocks": 2, "dropout_rate": 0.0, "positional_dropout_rate": 0.0}
NOISES = [
    {"after_residual": {"type": "dropdim_random", "rate": 0.3}},
    {"after_residual": {"type": "dropdim_span", "max_span": 6}},
    {"after_residual": {"type": "bernoulli", "rate": "3e-1"}},
    {"after_residual": {"type": "gaussian", "rate": 0.3, "schedule": "sigmoid"}},
    {"after_residual": {"type": "variational", "rate": 0.3, "schedule": "exponential"}},
    {"block_input": {"type": "dropdim_random", "rate": 0.3}},
    {"in_attention": {"type": "dropattention", "rate": 0.5}},
    {"in_attention": {"type": "drophead", "rate": 0.5}},
]


def build(side, name="dropdim_transformer", task="asr", **options):
    choices = next(choices for choices in ESPNET_TASKS[task].class_choices_list if choices.name == side)
    torch.manual_seed(0)
    if side == "encoder":
        return choices.get_class(name)(input_size=20, output_size=8, **SMALL | {"input_layer": "linear"} | options)
    return choices.get_class(name)(vocab_size=9, encoder_output_size=8, **SMALL | options)


def forward(side, net, lengths=(41, 30, 23)):
    generator = torch.Generator().manual_seed(1)
    lengths = torch.tensor(lengths)
    if side == "encoder":
        return net(torch.randn(3, 41, 20, generator=generator), lengths)[0]
    tokens = torch.randint(9, (3, 5), generator=generator)
    return net(torch.randn(3, 41, 8, generator=generator), lengths, tokens, torch.tensor([5, 2, 4]))[0]


SHARED_OPTIONS = [{}, {"normalize_before": False}, {"concat_after": True}, {"qk_norm": True}]
CASES = [
    *((side, options) for side in ("encoder", "decoder") for options in SHARED_OPTIONS),
    *(("encoder", {"input_layer": layer}) for layer in ("conv2d", "conv2d6", "conv1d2")),
    ("encoder", {"positionwise_layer_type": "conv1d", "positionwise_conv_kernel_size": 3}),
    ("decoder", {"gradient_checkpoint_layers": [1]}),
]


@pytest.mark.parametrize(("side", "options"), CASES, ids=str)
def test_without_noise_it_is_stock_espnet(side, options):
    stock, ours = build(side, "transformer", **options), build(side, **options)
    assert list(ours.state_dict()) == list(stock.state_dict())
    torch.testing.assert_close(ours.state_dict(), stock.state_dict(), rtol=0, atol=0)
    # With subsampling, ESPnet 202511 is right only on unpadded input.
    lengths = (41, 41, 41) if "input_layer" in options else (41, 30, 23)
    outputs = [forward(side, net, lengths) for net in (stock, ours)]
    torch.testing.assert_close(*outputs, rtol=1e-4, atol=1e-5)
    for output in outputs:
        (output * torch.linspace(-1, 1, output.numel()).view_as(output)).sum().backward()
    gradients = [{name: p.grad for name, p in net.named_parameters()} for net in (stock, ours)]
    torch.testing.assert_close(*gradients, rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize("task", ["asr", "mt", "st"])
@pytest.mark.parametrize("side", ["encoder", "decoder"])
@pytest.mark.parametrize("noise", NOISES, ids=str)
def test_noise_acts_only_in_training_and_leaves_checkpoints_alone(task, side, noise):
    stock, ours = build(side, "transformer", task), build(side, task=task, **noise)
    ours.load_state_dict(stock.state_dict(), strict=True)
    stock.load_state_dict(ours.state_dict(), strict=True)
    expected = forward(side, stock)
    set_progress(ours, 1)
    noisy = forward(side, ours.train())
    assert noisy.isfinite().all() and not torch.allclose(noisy, expected, atol=1e-3)
    torch.testing.assert_close(forward(side, ours.eval()), expected, rtol=1e-4, atol=1e-5)


def test_importing_the_plugin_skips_the_package_that_downloads_at_import():
    assert "espnet2.tasks.asr" in sys.modules and "g2p_en.g2p" not in sys.modules


class Recorder(torch.nn.Module):
    """A stand-in noise that keeps what it saw and what it gave."""

    def __init__(self):
        super().__init__()
        self.calls = []

    def forward(self, x):
        self.calls.append((x, x * torch.linspace(0, 2, 8)))
        return self.calls[-1][1]


def through_a_layer(side, sums, pre_norm, site, noise):
    """ESPnet's layer, its attentions, an input, and what our layer makes of that with `noise` at `site`."""
    stock, ours = (
        getattr(build(side, n, normalize_before=pre_norm), f"{side}s")[0]
        for n in ("transformer", "dropdim_transformer")
    )
    setattr(ours, site, noise)
    x, memory, mask = torch.randn(2, 4, 8), torch.randn(2, 6, 8), torch.ones(2, 4, 4, dtype=torch.bool)
    result = (ours(x, mask) if side == "encoder" else ours(x, mask, memory, None))[0]
    blocks = [lambda h: stock.self_attn(h, h, h, mask), lambda h: stock.src_attn(h, memory, memory, None)][: sums - 1]
    return stock, blocks, x, result


@pytest.mark.parametrize("pre_norm", [True, False])
@pytest.mark.parametrize(("side", "sums"), [("encoder", 2), ("decoder", 3)])
def test_equation_1_holds_at_every_residual_sum(side, sums, pre_norm):
    stock, blocks, x, result = through_a_layer(side, sums, pre_norm, "after_residual", noise := Recorder())
    assert len(noise.calls) == sums
    for number, (block, (seen, dropped)) in enumerate(zip([*blocks, stock.feed_forward], noise.calls, strict=True), 1):
        norm = getattr(stock, f"norm{number}")
        torch.testing.assert_close(seen, x + block(norm(x) if pre_norm else x))
        x = dropped if pre_norm else norm(dropped)
    torch.testing.assert_close(result, x)


@pytest.mark.parametrize("pre_norm", [True, False])
@pytest.mark.parametrize(("side", "sums"), [("encoder", 2), ("decoder", 3)])
def test_noise_on_a_sub_blocks_input_leaves_the_residual_stream_whole(side, sums, pre_norm):
    stock, blocks, x, result = through_a_layer(side, sums, pre_norm, "block_input", Recorder())
    for number, block in enumerate([*blocks, stock.feed_forward], 1):
        norm = getattr(stock, f"norm{number}")
        x = x + block(Recorder()(norm(x))) if pre_norm else norm(x + block(Recorder()(x)))
    torch.testing.assert_close(result, x)


def test_an_utterance_is_encoded_the_same_in_any_batch():
    encoder, x = build("encoder", input_layer="conv2d").eval(), torch.randn(2, 90, 20)
    alone, _, _ = encoder(x[1:, :41], torch.tensor([41]))
    padded, lengths, _ = encoder(x, torch.tensor([90, 41]))
    assert lengths.tolist() == [21, 9]
    torch.testing.assert_close(padded[1, :9], alone[0], rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("options", SHARED_OPTIONS, ids=str)
def test_both_caches_give_the_full_forward(options):
    decoder = build("decoder", **options).eval()
    memory, lengths, tokens = torch.randn(2, 7, 8), torch.tensor([7, 4]), torch.randint(9, (2, 5))
    expected = decoder(memory, lengths, tokens, torch.tensor([5, 5]))[0].log_softmax(-1)
    cache, state = decoder.start(memory, lengths), None
    for position in range(5):
        logits = decoder.step(tokens[:, position, None], cache)[:, 0]
        torch.testing.assert_close(logits.log_softmax(-1), expected[:, position])
        scores, state = decoder.score(tokens[0, : position + 1], state, memory[0])
        torch.testing.assert_close(scores, expected[0, position])


def test_the_residual_stream_stays_float32_under_autocast():
    encoder = build("encoder", **NOISES[0])
    with torch.autocast("cpu", torch.bfloat16):
        assert encoder.encoders[0](torch.randn(2, 4, 8).bfloat16(), None)[0].dtype == torch.float32


@pytest.mark.parametrize("side", ["encoder", "decoder"])
@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"after_residul": {}}, "did you mean 'after_residual'.*num_blocks"),
        ({"dropout_rate": 1.5}, r"dropout_rate must be a number in \[0, 1\)"),
        ({"layer_drop_rate": 0.1}, "layer_drop_rate must be 0"),
        ({"attention_heads": 3}, "must divide"),
        ({"in_attention": {"type": "bernoulli"}}, "dropattention, drophead"),
    ],
)
def test_bad_options_are_refused(side, options, message):
    with pytest.raises(UserError, match=message):
        build(side, **options)


@pytest.mark.parametrize("smoothing", [0.0, 0.1])
@pytest.mark.parametrize("per_token", [False, True])
def test_loss_equals_espnets(smoothing, per_token):
    torch.manual_seed(0)
    stock = versions.LabelSmoothingLoss(11, -1, smoothing, per_token)
    logits, target = torch.randn(3, 4, 11, requires_grad=True), torch.randint(-1, 11, (3, 4))
    target[0, 2:] = -1
    losses = [loss(logits, target) for loss in (stock, SmoothedLoss(stock))]
    torch.testing.assert_close(*losses)
    torch.testing.assert_close(*(torch.autograd.grad(loss, logits)[0] for loss in losses))
