"""Training and decoding on a GPU. Without one, test_simulated_v100.py runs these on the simulated card."""

import copy
import importlib
import re
from pathlib import Path

import kaldiio
import numpy as np
import pytest
import torch
import yaml
from helpers import write, write_audio
from tiny_task import history, tiny_task, weights

from espnet_dropdim.inference.language import line_losses
from espnet_dropdim.nets.rnn import cells
from espnet_dropdim.support.config import merge
from espnet_dropdim.support.devices import gpu_problem
from espnet_dropdim.support.files import read_table

if problem := gpu_problem():
    pytest.skip(problem, allow_module_level=True)

SIMULATED = torch.cuda.get_device_name() == "Simulated V100"
# float16 comes with loss scaling, and is what a V100 gets.
PRECISIONS = ["float16", "bfloat16"] if torch.cuda.get_device_capability() >= (8, 0) else ["float16"]
real_card = pytest.mark.skipif(SIMULATED, reason="needs more than the simulator has")

NO_DROPOUT = {"dropout_rate": 0.0, "positional_dropout_rate": 0.0}
LAYERS = {"attention_heads": 2, "linear_units": 32, "num_blocks": 1} | NO_DROPOUT
TRANSFORMER = {
    **{"encoder": "dropdim_transformer", "encoder_conf": LAYERS | {"output_size": 32}},
    **{"decoder": "dropdim_transformer", "decoder_conf": LAYERS, "model_conf": {"lsm_weight": 0.1}},
}
SOURCE_WORDS = {"src_token_type": "word", "src_token_list": "tokens"}
FEATURES = "speech.scp,speech,kaldi_ark"
# Each model's task, input and config.
MODELS = {
    "asr": ("asr", FEATURES, merge(TRANSFORMER, {"input_size": 12, "model_conf": {"ctc_weight": 0.3}})),
    "st": ("st", FEATURES, TRANSFORMER | SOURCE_WORDS | {"input_size": 12}),
    "mt": (
        "mt",
        "text,src_text,text",
        merge(TRANSFORMER, {"encoder_conf": {"input_layer": None}})
        | {"frontend_conf": {"embed_dim": 32, "positional_dropout_rate": 0.0}, **SOURCE_WORDS},
    ),
    "conformer": (
        "asr",
        "wav.scp,speech,sound",
        merge(TRANSFORMER, {"encoder_conf": {"rel_pos_type": "latest", "macaron_style": True, "cnn_module_kernel": 3}})
        | {"encoder": "dropdim_conformer", "frontend_conf": {"n_mels": 12}},
    ),
    "lm": (
        "lm",
        None,
        {"lm": "dropdim_rnn", "lm_conf": {"embed_dim": 16, "hidden_size": 16}, "iterator_type": "task", "window": 4},
    ),
}
SPAN = {"after_residual": {"type": "dropdim_span", "max_span": 4}, "dropout_rate": 0.1}
TRANSFORMER_NOISE = {"encoder_conf": SPAN, "decoder_conf": SPAN}
LM_NOISE = {"lm_conf": {"hidden_dropout": {"type": "concrete"}, "output_dropout": {"type": "bernoulli", "rate": 0.1}}}


@pytest.fixture(autouse=True)
def corpus(tmp_path, monkeypatch):
    """The tiny task's texts, with speech of many lengths that tells its words."""
    monkeypatch.chdir(tmp_path)
    tiny_task(tmp_path)
    rng, features, audio = np.random.default_rng(0), {}, []
    for number, (key, text) in enumerate(read_table(tmp_path / "text").items()):
        sounds = np.eye(12)[["abcd".index(word) for word in text.split()]].repeat(16 + number % 5, 0)
        features[key] = (3 * sounds + rng.normal(size=sounds.shape)).astype("f")
        audio.append(f"{key} {write_audio(Path(f'{key}.wav'), len(sounds) / 100, seed=number)}")
    kaldiio.save_ark("speech.ark", features, scp="speech.scp")
    write(tmp_path / "wav.scp", audio)


def train(model, out, *changes):
    task, source, config = MODELS[model]
    data = [triple.split(",") for triple in (source, "text,text,text") if triple]
    config = config | {
        **{"train_data_path_and_name_and_type": data, "train_shape_file": ["shape"]},
        **{"valid_data_path_and_name_and_type": data, "valid_shape_file": ["shape"]},
        **{"token_type": "word", "token_list": "tokens", "batch_type": "unsorted", "batch_size": 6, "num_workers": 0},
        **{"optim": "adam", "optim_conf": {"lr": 0.01}, "best_model_criterion": [["valid", "loss", "min"]]},
        **{"max_epoch": 3, "ngpu": 1, "resume": True, "use_matplotlib": False, "output_dir": out},
    }
    for change in changes:
        config = merge(config, change)
    Path("train.yaml").write_text(yaml.safe_dump(config))
    importlib.import_module(f"espnet_dropdim.bin.{task}_train").main(["--config", "train.yaml"])


def decode(package, model, out, *flags):
    """The hypotheses and scores of the model in exp/ for six inputs, with ESPnet's own layers where it decodes."""
    task, source, _ = MODELS[model]
    config = yaml.safe_load(Path("exp/config.yaml").read_text())
    if package == "espnet2":
        config |= {side: config[side].removeprefix("dropdim_") for side in ("encoder", "decoder")}
    Path("model.yaml").write_text(yaml.safe_dump(config))
    keys = write(Path("keys"), list(read_table(Path("text")))[:6])
    words = [f"--{task}_train_config", "model.yaml", f"--{task}_model_file", "exp/latest.pth", "--output_dir", out]
    words += ["--data_path_and_name_and_type", source, "--key_file", str(keys), "--ngpu", "1", "--num_workers", "0"]
    words += ["--beam_size", "3", "--maxlenratio", "-5", *flags]
    importlib.import_module(f"{package}.bin.{task}_inference").main(words)
    tokens, scores = (read_table(Path(out, "1best_recog", name)) for name in ("token_int", "score"))
    return tokens, {key: float(re.search(r"tensor\(([^,)]+)", text)[1]) for key, text in scores.items()}


@pytest.mark.parametrize("precision", PRECISIONS)
@pytest.mark.parametrize("model", MODELS)
def test_a_model_learns_and_resumes(model, precision):
    settings = LM_NOISE if model == "lm" else TRANSFORMER_NOISE, {"precision": precision}
    train(model, "whole", *settings)
    train(model, "resumed", *settings, {"max_epoch": 2})
    train(model, "resumed", *settings)
    assert history("whole")[3]["valid"]["loss"] < history("whole")[1]["valid"]["loss"]
    assert bool(weights("whole/checkpoint.pth")["scaler"]) == (precision == "float16")
    assert history("resumed")[3]["valid"]["loss"] == pytest.approx(history("whole")[3]["valid"]["loss"], rel=0.03)
    if SIMULATED:  # on a real card some gradients, such as CTC's, are summed in no fixed order
        torch.testing.assert_close(weights("resumed/3epoch.pth"), weights("whole/3epoch.pth"), rtol=0, atol=0)


def gradient(model, out, settings):
    """Of one batch at the first weights. Without momentum or a learning rate, Adam's state is the last gradient."""
    still = {"optim_conf": {"lr": 0.0, "betas": [0.0, 0.9]}, "grad_clip": 1e9, "batch_size": 24, "max_epoch": 1}
    train(model, out, still, settings)
    state = weights(f"{out}/checkpoint.pth")["optimizers"][0]["state"]
    return torch.cat([state[number]["exp_avg"].flatten().cpu() for number in sorted(state)])


@pytest.mark.parametrize("model", MODELS)
def test_gradients_are_the_cpus(model):
    expected = gradient(model, "cpu", {"ngpu": 0, "precision": "float32"})
    tolerances = {"float32": 0.005, "float16": 0.02, "bfloat16": 0.1}  # float32 convolutions may run in TF32
    for precision in ["float32", *PRECISIONS]:
        # Loss scaling skips updates until its scale has come down.
        repeats = {"num_iters_per_epoch": 6} if precision == "float16" and model != "lm" else {}
        found = gradient(model, precision, {"precision": precision} | repeats)
        assert (found - expected).norm() / expected.norm() < tolerances[precision], precision


@pytest.mark.parametrize(
    ("model", "flags"),
    [
        ("asr", ["--ctc_weight", "0"]),
        ("asr", ["--ctc_weight", "0.3"]),
        ("conformer", ["--ctc_weight", "0.3"]),
        ("mt", ["--penalty", "0.8"]),
        ("st", ["--penalty", "0.6"]),
    ],
    ids=str,
)
def test_hypotheses_are_stock_espnets(model, flags):
    train(model, "exp", {"precision": "float32", "max_epoch": 2})
    expected, expected_scores = decode("espnet2", model, "stock", *flags)
    found, scores = decode("espnet_dropdim", model, "ours", *flags)
    assert len(found) == 6 and found == expected
    assert scores == pytest.approx(expected_scores, abs=0.01)
    for precision in PRECISIONS:
        _, scores = decode("espnet_dropdim", model, precision, *flags, "--precision", precision)
        assert scores == pytest.approx(expected_scores, abs=0.3)


@pytest.mark.parametrize(
    "noise",
    [
        {"after_residual": {"type": "dropdim_random", "rate": 0.1, "schedule": "linear"}},
        {"after_residual": {"type": "concrete"}, "block_input": {"type": "gaussian", "rate": 0.1}},
        {"after_residual": {"type": "bernoulli", "rate": 0.1}, "in_attention": {"type": "drophead", "rate": 0.1}},
        {"block_input": {"type": "variational", "rate": 0.1}, "in_attention": {"type": "dropattention", "rate": 0.1}},
    ],
    ids=lambda noise: "+".join(spec["type"] for spec in noise.values()),
)
def test_each_noise_trains_with_accumulation(noise):
    train("mt", "exp", {"encoder_conf": noise, "decoder_conf": noise, "accum_grad": 2, "batch_size": 4})
    assert history()[3]["valid"]["loss"] < history()[1]["valid"]["loss"]


@pytest.mark.parametrize("cell", ["lstm", "gru", "highway"])
def test_a_language_model_is_scored_as_on_the_cpu(cell):
    train("lm", "exp", {"lm_conf": {"cell": cell}})
    on_gpu, on_cpu = (line_losses(Path("exp/latest.pth"), Path("text"), ngpu) for ngpu in (1, 0))
    assert np.array(on_gpu) == pytest.approx(np.array(on_cpu), rel=0.01)


@pytest.mark.parametrize("kind", [cells.LSTM, cells.GRU])
def test_a_masked_cell_is_the_cpus(kind):
    torch.manual_seed(0)
    first, found = kind(5, 8), {}
    x, state, mask = torch.randn(3, 6, 5), torch.randn(kind.parts, 3, 8), torch.rand(3, 6, 8).round() * 2
    for device in ("cpu", "cuda"):
        layer = copy.deepcopy(first).to(device)
        y, last = layer.run(x.to(device), state.to(device), mask.to(device))
        (y.square().sum() + last.sum()).backward()
        found[device] = [tensor.detach().cpu() for tensor in (y, last, *(p.grad for p in layer.parameters()))]
    torch.testing.assert_close(found["cuda"], found["cpu"], rtol=1e-4, atol=1e-4)


@real_card
def test_a_study_shares_the_gpu_and_its_model_translates(cli):
    study = {"title": "On a GPU", "recipes": ["demo/mt1"], "methods": ["base", "dropdim_random"], "seeds": 2}
    Path("study.yaml").write_text(yaml.safe_dump(study))
    cli("study", "study.yaml", "--workdir", "work", "--ngpu", 1, "--nj", 4, "--mt_args", "--max_epoch 6")
    runs = sorted(path.parent for path in Path("work").glob("*/exp/mt_*/results.json"))
    assert len(runs) == 4
    assert all(yaml.safe_load((run / "config.yaml").read_text())["ngpu"] == 1 for run in runs)
    sentences = write(Path("input.txt"), ["the cat sees two hats"])
    on_gpu, on_cpu = (cli("infer", runs[0], sentences, "--ngpu", ngpu) for ngpu in (1, 0))
    assert on_gpu == on_cpu and len(on_gpu.split()) > 3
