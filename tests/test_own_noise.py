"""A user's own nn.Module as a noise."""

import json
import sys

import pytest
import torch
from helpers import write

from espnet_dropdim.dropout import KINDS, build_noise
from espnet_dropdim.dropout.user import import_user_noises
from espnet_dropdim.nets.rnn.language_model import DropDimRNN
from espnet_dropdim.nets.transformer.encoder import DropDimTransformerEncoder
from espnet_dropdim.support.errors import UserError

SOURCE = """
import torch

SHAPES = []


class Scale(torch.nn.Module):
    def __init__(self, size):
        super().__init__()
        self.size = torch.nn.Parameter(torch.tensor([float(size)]))

    def forward(self, x):
        SHAPES.append(tuple(x.shape))
        return x.mul_(self.size)


class Cut(torch.nn.Module):
    def forward(self, x):
        return x[:1]
"""


@pytest.fixture(autouse=True)
def module(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    yield write(tmp_path / "mine.py", [SOURCE])
    sys.modules.pop("mine", None)


def encoder(**noises):
    torch.manual_seed(0)
    sizes = {"output_size": 8, "attention_heads": 2, "linear_units": 8, "num_blocks": 2, "input_layer": None}
    model = DropDimTransformerEncoder(8, **sizes, dropout_rate=0, positional_dropout_rate=0, **noises)
    import_user_noises(model)
    return model


@pytest.mark.parametrize(
    ("site", "shapes"),
    [("after_residual", [(3, 5, 8)] * 4), ("block_input", [(3, 5, 8)] * 4), ("in_attention", [(3, 2, 5, 5)] * 2)],
)
def test_it_acts_at_each_site_on_whole_batches_and_in_training_only(site, shapes):
    x, lengths = torch.randn(3, 5, 8), torch.tensor([5, 2, 1])
    real = torch.arange(5) < lengths[:, None]
    plain = encoder()(x, lengths)[0][real]
    neutral, noisy = (encoder(**{site: {"type": "mine:Scale", "size": size}}) for size in (1, 0.5))
    torch.testing.assert_close(neutral(x, lengths)[0][real], plain)
    assert shapes == sys.modules["mine"].SHAPES
    output = noisy(x, lengths)[0][real]
    assert not torch.allclose(output, plain, atol=1e-3)
    output[:, 0].sum().backward()
    assert sum(bool(value.grad) for name, value in noisy.named_parameters() if name.endswith(".size")) == 2
    torch.testing.assert_close(noisy.eval()(x, lengths)[0][real], plain)


@pytest.mark.parametrize("site", ["input_dropout", "hidden_dropout", "output_dropout"])
def test_it_acts_in_a_language_model(site):
    model = DropDimRNN(5, embed_dim=4, hidden_size=4, **{site: {"type": "mine:Scale", "size": 3}})
    import_user_noises(model)
    tokens = torch.tensor([[1, 2, 3]])
    assert not torch.allclose(model.train()(tokens, None)[0], model.eval()(tokens, None)[0])


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ({"type": "absent:Scale"}, "found no absent.py"),
        ({"type": "mine.py:Scale"}, "such as my_module:MyNoise"),
        ({"type": "mine:SHAPES"}, "has no subclass of torch.nn.Module"),
        ({"type": "mine:Scale", "size": 1, "rate": 1}, "'rate'; its keys are: size"),
        ({"type": "mine:Cut"}, r"its input's shape, \(2, 3, 4\)"),
    ],
)
def test_a_mistake_is_named(spec, message):
    with pytest.raises(UserError, match=message):
        noise = build_noise(spec, KINDS, "after_residual", 4)
        import_user_noises(noise)
        noise(torch.ones(2, 3, 4))


def test_a_trained_model_needs_no_module_and_an_edit_is_another_run(tiny_run, must_c, module, cli, tmp_path):
    options = ["--corpus", must_c, "--mt_tag", "t", "--mt_args", "--after_residual '{type: mine:Scale, size: 0.9}'"]
    tiny_run("must_c/mt1", *options)
    model = tmp_path / "work/exp/mt_t"
    learnt = {name: float(value) for name, value in torch.load(model / "valid.acc.ave.pth").items() if "size" in name}
    assert [name.partition(".")[0] for name in learnt] == ["encoder", "decoder"]
    assert all(abs(value - 0.9) < 0.01 for value in learnt.values())  # ESPnet's initialisation would zero them

    del sys.modules["mine"]
    write(module, ["raise SystemExit('the module was run')"])
    assert "the module mine: its content changed" in tiny_run("must_c/mt1", *options, fails=True)
    cli("export", model, tmp_path / "exported")
    text = write(tmp_path / "text", ["One, two!"])
    assert cli("infer", model, text) == cli("infer", tmp_path / "exported", text) != ""
    assert "mine" not in sys.modules and "mine:" not in (tmp_path / "exported/config.yaml").read_text()


def test_a_study_sweeps_an_argument(cli, tmp_path):
    row = {"method": "base", "after_residual": {"type": "mine:Scale"}, "sweep": {"after_residual.size": [0.5, 2]}}
    study = write(tmp_path / "study.yaml", [json.dumps({"recipes": ["demo/mt1"], "methods": ["base", row]})])
    assert len({listed["exp"] for listed in json.loads(cli("study", study, "--dry_run", "--json"))}) == 3
