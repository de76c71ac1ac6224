"""What makes training fast changes no result."""

from functools import partial

import pytest
import torch
from tiny_task import NOISE, history

from espnet_dropdim.dropout import DropDimRandom
from espnet_dropdim.espnet.arguments import parse_args
from espnet_dropdim.nets import linear
from espnet_dropdim.nets.transformer.decoder import DropDimTransformerDecoder
from espnet_dropdim.nets.transformer.packing import Packing
from espnet_dropdim.plugin import ESPNET_TASKS
from espnet_dropdim.training.command import TRAINING_TASKS, train


def padded_batch(task):
    lengths = {"text": [6, 1, 3], "src_text": [2, 7, 4], "speech": [60, 23, 41]}
    batch = {}
    for name in ("text", "src_text" if task == "mt" else "speech"):
        rows = [torch.randn(n, 12) if name == "speech" else torch.randint(1, 6, (n,)) for n in lengths[name]]
        batch[name] = torch.nn.utils.rnn.pad_sequence(rows, True, 0 if name == "speech" else -1)
        batch[f"{name}_lengths"] = torch.tensor(lengths[name])
    return batch


@pytest.mark.parametrize("per_token", ["false", "true"])
@pytest.mark.parametrize("task", ["asr", "mt", "st"])
def test_skipping_padding_gives_espnets_loss_and_gradients(task, per_token, flags):
    words = flags(task, "exp", "--encoder", "transformer", "--decoder", "transformer", "--model_conf", "lsm_weight=0.1")
    words += ["--model_conf", f"length_normalized_loss={per_token}"]
    words += [] if task == "mt" else ["--encoder_conf", "input_layer=linear"]
    args = parse_args(TRAINING_TASKS[task].get_parser(), words)
    ours, stock = TRAINING_TASKS[task].build_model(args), ESPNET_TASKS[task].build_model(args)
    assert isinstance(ours.decoder, DropDimTransformerDecoder) and type(stock.decoder).__module__[:7] == "espnet2"
    stock.load_state_dict(ours.state_dict())
    rows, batch = [], padded_batch(task)
    ours.decoder.output_layer.register_forward_hook(lambda _, __, logits: rows.append(logits.shape[:-1]))
    found = []
    for model in (ours, stock):
        loss, stats, _ = model(**{name: value.clone() for name, value in batch.items()})
        loss.backward()
        found.append({"loss": loss, "acc": stats["acc"]} | {name: p.grad for name, p in model.named_parameters()})
    torch.testing.assert_close(*found, rtol=1e-3, atol=1e-4)
    assert rows == [(13,)]


def test_packed_rows_get_their_samples_mask():
    mask = torch.arange(6) < torch.tensor([6, 2, 4]).view(3, 1, 1)
    packing, x, noise = Packing.real_rows(mask), torch.randn(3, 6, 16), DropDimRandom(0.4)
    torch.manual_seed(0)
    packed = packing.add_noise(noise, packing.pack(x))
    torch.manual_seed(0)
    torch.testing.assert_close(packing.pad(packed), noise(x) * mask.mT)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_the_feed_forward_block_drops_and_scales_as_dropout_does(dtype):
    block = DropDimTransformerDecoder(5, 4, linear_units=4, num_blocks=1, dropout_rate=0.25).decoders[0].feed_forward
    for layer, bias in ((block.w_1, 0), (block.w_2, 7)):
        layer.weight.data, layer.bias.data = torch.eye(4), torch.full((4,), float(bias))
    torch.manual_seed(0)
    x = torch.full((50, 100, 4), 3.0, requires_grad=True)
    with torch.autocast("cpu", torch.bfloat16, enabled=dtype == torch.bfloat16):
        y = block(x)
    y.sum().backward()
    dropped = y == 7
    assert dropped.float().mean().item() == pytest.approx(0.25, abs=0.01)
    torch.testing.assert_close(y, 7 + 4.0 * ~dropped)
    torch.testing.assert_close(x.grad, ~dropped / 0.75, rtol=1e-2, atol=0)


@pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="this torch has no oneDNN")
@pytest.mark.parametrize("bias", [True, False])
def test_the_onednn_linear_layer_equals_torchs(bias, monkeypatch):
    monkeypatch.setattr(linear, "USE_ONEDNN", True)
    torch.manual_seed(0)
    layer, x, weights = linear.Linear(96, 200, bias), torch.randn(9, 40, 192, requires_grad=True), torch.randn(200)
    outputs = [f(x[..., ::2]) for f in (layer, partial(torch.nn.Linear.forward, layer))]
    assert "OneDnn" in outputs[0].grad_fn.name()
    found = [(y, *torch.autograd.grad((y * weights).sum(), [x, *layer.parameters()])) for y in outputs]
    torch.testing.assert_close(*found, rtol=1e-3, atol=1e-3)


def test_an_int8_layer_is_close_for_rows_of_any_size_and_never_saturates():
    torch.manual_seed(0)
    layer = torch.nn.Linear(256, 32)
    layer.weight.data[0] = 1
    x = torch.cat(
        [torch.randn(4, 256) * torch.tensor([1e-3, 1, 50, 0]).view(4, 1), torch.arange(256).clamp(max=1)[None]]
    )
    errors = (linear.Int8Linear(layer)(x) - layer(x)).norm(dim=1)
    assert (errors <= 0.03 * (layer(x) - layer.bias).norm(dim=1) + 1e-6).all()


def test_compiled_layers_train(flags, monkeypatch):
    """Traced as the compiler traces them, but run without generating code, which would need a C++ compiler."""
    monkeypatch.setattr(torch, "compile", partial(torch.compile, backend="aot_eager"))
    train(
        "mt",
        flags("mt", "exp", *NOISE, "--compile", "true", "--batch_size", "24", "--encoder_conf", "dropout_rate=0.1"),
    )
    assert history()[3]["valid"]["loss"] < history()[1]["valid"]["loss"]
