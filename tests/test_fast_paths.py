"""What makes training fast changes no result."""

import copy
from functools import partial

import pytest
import torch
from espnet2.schedulers.warmup_lr import WarmupLR
from tiny_task import LAYERS, NOISE, history

from espnet_dropdim.dropout import DropDimRandom
from espnet_dropdim.espnet.arguments import parse_args
from espnet_dropdim.nets import linear
from espnet_dropdim.nets.transformer.decoder import DropDimTransformerDecoder
from espnet_dropdim.nets.transformer.packing import Packing, real_positions
from espnet_dropdim.nets.transformer.sites import draw_noises
from espnet_dropdim.plugin import ESPNET_TASKS
from espnet_dropdim.support.errors import UserError
from espnet_dropdim.training.command import TRAINING_TASKS, train
from espnet_dropdim.training.loop import Loop
from espnet_dropdim.training.objective import build_objective


def padded_batch(task):
    lengths = {"text": [6, 1, 3], "src_text": [2, 7, 4], "speech": [60, 23, 41]}
    batch = {}
    for name in {"asr": ("text", "speech"), "mt": ("text", "src_text"), "st": lengths}[task]:
        rows = [torch.randn(n, 12) if name == "speech" else torch.randint(1, 6, (n,)) for n in lengths[name]]
        batch[name] = torch.nn.utils.rnn.pad_sequence(rows, True, 0 if name == "speech" else -1)
        batch[f"{name}_lengths"] = torch.tensor(lengths[name])
    return batch


def model_conf(*settings):
    return [word for setting in settings for word in ("--model_conf", setting)]


def build(task, flags, *words, tasks=TRAINING_TASKS):
    torch.manual_seed(0)
    words = ["--encoder", "transformer", "--decoder", "transformer", *model_conf("lsm_weight=0.1"), *words]
    words = words if task == "mt" else ["--encoder_conf", "input_layer=linear", *words]
    args = parse_args(TRAINING_TASKS[task].get_parser(), flags(task, "exp", *words))
    model = TRAINING_TASKS[task].build_model(args)  # which fills in the defaults that ESPnet's task lacks
    return model if tasks is TRAINING_TASKS else tasks[task].build_model(args)


INTERMEDIATE_CTC = [*model_conf("interctc_weight=0.4"), "--encoder_conf", "{num_blocks: 3, interctc_layer_idx: [1, 2]}"]
MULTITASK_ST = [*model_conf("asr_weight=0.3", "mtlalpha=0.4", "st_mtlalpha=0.2"), "--extra_asr_decoder", "transformer"]
MULTITASK_ST += ["--extra_asr_decoder_conf", str(LAYERS)]
MODELS = [("asr", []), ("mt", []), ("st", []), ("asr", INTERMEDIATE_CTC), ("st", MULTITASK_ST)]


@pytest.mark.parametrize("per_token", [False, True])
@pytest.mark.parametrize(("task", "words"), MODELS, ids=["asr", "mt", "st", "intermediate CTC", "multi-task ST"])
def test_the_objective_gives_espnets_loss_statistics_and_gradients(task, words, per_token, flags):
    words = [*words, *model_conf(f"length_normalized_loss={per_token}")]
    ours, stock = build(task, flags, *words), build(task, flags, *words, tasks=ESPNET_TASKS)
    assert isinstance(ours.decoder, DropDimTransformerDecoder) and type(stock.decoder).__module__[:7] == "espnet2"
    stock.load_state_dict(ours.state_dict())
    batch = padded_batch(task)
    outcome = build_objective(ours, per_token)(copy.deepcopy(batch))
    loss, stats, weight = stock(**batch)
    assert outcome.weight == weight
    assert outcome.logits[-1].shape == (13, 7)  # the real positions alone
    expected = {name: value.item() for name, value in stats.items() if value is not None and (value or "acc" in name)}
    assert {name: value.item() for name, value in outcome.stats.items()} == pytest.approx(expected, rel=1e-4)
    (outcome.loss + loss).backward()
    gradients = [{name: p.grad for name, p in model.named_parameters()} for model in (ours, stock)]
    torch.testing.assert_close(*gradients, rtol=1e-3, atol=1e-4)


@pytest.mark.parametrize("task", ["asr", "mt", "st"])
def test_a_deep_copy_of_a_model_is_independent(task, flags):
    model, batch = build(task, flags), padded_batch(task)
    twin, expected = copy.deepcopy(model), model(**copy.deepcopy(batch))[0]
    for parameter in model.parameters():
        parameter.data.fill_(torch.nan)
    torch.testing.assert_close(twin(**copy.deepcopy(batch))[0], expected.detach())
    torch.testing.assert_close(build_objective(twin)(batch).loss, expected.detach()[0])


def test_a_front_end_stays_float32_under_autocast(flags):
    model = build("asr", flags, "--input_size", "none", "--frontend_conf", "n_mels=12", "--normalize", "none")
    audio, lengths = torch.randn(1, 4000), torch.tensor([4000])
    with torch.autocast("cpu", torch.bfloat16):
        features = model.collect_feats(audio, lengths, None, None)["feats"]
    assert torch.equal(features, model.frontend(audio, lengths)[0])


@pytest.mark.parametrize("noise", ["{type: dropdim_span, max_span: 2, schedule: linear}", "{type: concrete}"])
def test_espnets_trainer_refuses_a_noise_that_it_would_not_drive(noise, flags):
    words = ["--decoder_conf", f"after_residual={noise}", *model_conf("report_bleu=false"), "--num_att_plot", "0"]
    with pytest.raises(UserError, match="needs espnet_dropdim's trainer"):
        ESPNET_TASKS["mt"].main(cmd=flags("mt", "exp", *words, "--use_tensorboard", "false"))


@pytest.mark.parametrize(("task", "key", "mode"), [("mt", "bleu", "max"), ("asr", "cer_ctc", "min")])
def test_epochs_can_be_ranked_by_an_error_rate(task, key, mode, flags, tmp_path):
    train(task, flags(task, "exp", "--best_model_criterion", f"valid,{key},{mode}", "--max_epoch", "1"))
    assert key in history()[1]["valid"] and (tmp_path / f"exp/valid.{key}.ave.pth").exists()


@pytest.mark.parametrize("noise", [DropDimRandom(0.4), torch.nn.Dropout1d(0.4)], ids=["ours", "a plain module"])
def test_packed_rows_get_the_noise_of_the_padded_batch(noise):
    real, x = real_positions(torch.tensor([6, 2, 4]), 6), torch.randn(3, 6, 16)
    packing = Packing.exact(real, x.device)
    torch.manual_seed(0)
    packed = draw_noises([noise], x, packing)[0](packing.pack(x))
    torch.manual_seed(0)
    torch.testing.assert_close(packing.pad(packed), noise(x) * real.unsqueeze(2))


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
    torch.testing.assert_close(y.float(), 7 + 4.0 * ~dropped)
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


def test_compiled_layers_train(flags, monkeypatch):
    """Traced as the compiler traces them, but run without generating code, which would need a C++ compiler."""
    graphs = []

    def backend(graph, inputs):
        graphs.append(graph.code)
        return torch._dynamo.lookup_backend("aot_eager")(graph, inputs)

    monkeypatch.setattr(torch, "compile", partial(torch.compile, backend=backend))
    train(
        "mt",
        flags("mt", "exp", *NOISE, "--compile", "true", "--batch_size", "24", "--encoder_conf", "dropout_rate=0.1"),
    )
    assert history()[3]["valid"]["loss"] < history()[1]["valid"]["loss"]
    attentions = {code.count("nn.scaled_dot_product_attention(") for code in graphs}
    assert attentions >= {1, 2}  # a whole encoder layer is one graph, and so is a decoder layer


@pytest.mark.parametrize("optimiser", [["--optim_conf", "fused=true"], ["--optim_conf", "foreach=true"]], ids=str)
def test_a_batch_whose_gradient_is_not_finite_changes_nothing(optimiser, flags):
    """The weights, Adam's moments and the learning rate are as if the batch had not been there."""
    task, ends = TRAINING_TASKS["asr"], []
    torch.manual_seed(0)
    good = padded_batch("asr")
    for batches in ([good, good], [good, good | {"speech": good["speech"] * torch.nan}, good]):
        torch.manual_seed(0)
        args = parse_args(task.get_parser(), flags("asr", "exp", *optimiser, "--encoder_conf", "input_layer=linear"))
        model = task.build_model(args)
        (optimizer,) = task.build_optimizers(args, model)
        loop = Loop(model, optimizer, WarmupLR(optimizer, 5), args)
        stats = loop.train([(["a", "b", "c"], copy.deepcopy(batch)) for batch in batches], "epoch")
        assert stats.pop("skipped", 0) == len(batches) - 2
        ends.append((model.state_dict(), optimizer.state_dict()["state"], stats))
    torch.testing.assert_close(*ends, rtol=0, atol=0)


CONFORMER = {"rel_pos_type": "latest", "macaron_style": True, "cnn_module_kernel": 3, "input_layer": "conv2d"}
BRANCHFORMER = {"rel_pos_type": "latest", "cgmlp_linear_units": 16, "cgmlp_conv_kernel": 3, "input_layer": "conv2d"}
CONVOLUTIONAL = {
    "positionwise_layer_type": "conv1d-linear",
    "positionwise_conv_kernel_size": 3,
    "input_layer": "conv2d6",
}


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 1e-4), (torch.bfloat16, 0.1)])
@pytest.mark.parametrize(
    ("encoder", "options"),
    [("conformer", CONFORMER), ("e_branchformer", BRANCHFORMER), ("transformer", CONVOLUTIONAL), ("transformer", {})],
)
def test_the_faster_modules_give_espnets_gradients(encoder, options, dtype, tolerance, flags):
    words = ["--encoder", encoder, "--encoder_conf", str(options | {"attention_dropout_rate": 0.0})]
    words += ["--encoder_conf", "output_size=64"]  # heads that are wide enough for the products in bfloat16
    ours, stock = build("asr", flags, *words), build("asr", flags, *words, tasks=ESPNET_TASKS)
    assert list(ours.state_dict()) == list(stock.state_dict())
    stock.load_state_dict(ours.state_dict())
    batch = padded_batch("asr") | {"speech_lengths": torch.tensor([60, 60, 60])}  # 202511 is right only on those
    with torch.autocast("cpu", torch.bfloat16, enabled=dtype == torch.bfloat16):
        loss = build_objective(ours)(copy.deepcopy(batch)).loss
    (loss + stock(**batch)[0]).backward()
    found, expected = (torch.cat([p.grad.flatten() for p in model.parameters()]) for model in (ours, stock))
    assert (found - expected).norm() < tolerance * expected.norm()
