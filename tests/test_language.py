"""The second paper: its noises against their formulas, its cells against torch's, and its recipes."""

import json
import math

import pytest
import torch
from helpers import write
from tiny_task import history, weights

from espnet_dropdim.dropout import Concrete, Gaussian, Variational
from espnet_dropdim.inference.model import load_network
from espnet_dropdim.nets.rnn import cells
from espnet_dropdim.nets.rnn.language_model import DropDimRNN
from espnet_dropdim.nets.rnn.stream_model import AnnealOnRise
from espnet_dropdim.support.errors import UserError
from espnet_dropdim.training.command import train
from espnet_dropdim.training.streams import cut

CELLS = ["lstm", "gru", "highway"]
SMALL = "--lm_conf embed_dim=8 --lm_conf hidden_size=8 --max_epoch 1 --batch_size 2 --use_matplotlib false"


@pytest.mark.parametrize(("kind", "fixed"), [(Gaussian, False), (Variational, True), (Concrete, True)])
def test_each_noise_has_dropouts_mean_and_variance(kind, fixed):
    torch.manual_seed(0)
    noise, ones = kind(0.2), torch.ones(2000, 3, 100)
    y = noise(ones)
    assert y.mean().item() == pytest.approx(1, abs=0.01)
    assert y.var().item() == pytest.approx(
        0.2 / 0.8, abs=0.04 if kind is Concrete else 0.01
    )  # relaxed, so a little less
    assert torch.equal(y[:, 0], y[:, 2]) == fixed and not torch.equal(y[0], y[1])
    assert noise.eval()(ones) is ones


def test_concrete_is_equation_5_and_its_rate_has_the_right_gradient():
    noise, x = Concrete(0.3).double(), torch.randn(4, 2, 50, dtype=torch.float64)
    noise.readers = [weight := 30 * torch.randn(7, 50, dtype=torch.float64)]
    torch.manual_seed(0)
    u = torch.rand(4, 1, 50, dtype=torch.float64)

    def by_hand(logit):
        p = 1 / (1 + math.exp(-logit))
        z = torch.sigmoid((math.log((p + 1e-6) / (1 - p + 1e-6)) + ((u + 1e-6) / (1 - u + 1e-6)).log()) / 0.1)
        gal = 0.01**2 / 2 * weight.square().sum() / (1 - p) + 50 * (p * math.log(p) + (1 - p) * math.log(1 - p))
        return ((x * (1 - z) / (1 - p)).sum() + 0.1 * gal / 50).item()

    torch.manual_seed(0)
    total, logit = noise(x).sum() + noise.penalty(), noise.rate_logit.item()
    total.backward()
    assert total.item() == pytest.approx(by_hand(logit), abs=1e-4)
    assert noise.rate_logit.grad.item() == pytest.approx(
        (by_hand(logit + 1e-5) - by_hand(logit - 1e-5)) / 2e-5, rel=1e-3
    )
    with pytest.raises(UserError, match="cannot follow a schedule"):
        Concrete(schedule="linear")


@pytest.mark.parametrize("kind", [cells.LSTM, cells.GRU])
def test_a_masked_cell_is_the_fused_one_with_masked_recurrent_weights(kind):
    torch.manual_seed(0)
    layer, x, state, mask = kind(5, 6), torch.randn(3, 7, 5), torch.randn(kind.parts, 3, 6), 2 * torch.rand(6).round()
    masked = layer.run(x, state, mask.expand(3, 7, 6))
    layer.weight_hh_l0.data *= mask
    torch.testing.assert_close(masked, layer.run(x, state, None))


def test_the_highway_cell_follows_its_formula():
    torch.manual_seed(0)
    layer = DropDimRNN(9, "highway", 4, 4, depth=2).layers[0]
    x, s = torch.randn(1, 1, 4), torch.randn(4)
    found = layer.run(x, s.view(1, 1, 4), None)[0].flatten()
    for number, micro in enumerate(layer.micro_layers):
        sums = micro.weight @ s + micro.bias + (0 if number else layer.input.weight @ x.flatten())
        s = s + sums[4:].sigmoid() * (sums[:4].tanh() - s)
        assert (micro.bias[4:] == -2).all()
    torch.testing.assert_close(found, s)


@pytest.mark.parametrize("cell", CELLS)
def test_windows_with_the_state_carried_over_are_one_pass_and_espnet_can_search_with_it(cell):
    lm, tokens = DropDimRNN(9, cell, 5, 6, hidden_dropout={"type": "concrete"}).eval(), torch.randint(9, (2, 8))
    whole, (first, state) = lm(tokens, None)[0], lm(tokens[:, :7], None)
    torch.testing.assert_close(torch.cat([first, lm(tokens[:, 7:], state)[0]], 1), whole)
    torch.testing.assert_close(lm.batch_score(tokens, list(state.unbind(2)), None)[0], whole[:, -1].log_softmax(-1))


@pytest.mark.parametrize("site", ["input", "hidden", "output"])
@pytest.mark.parametrize("spec", [{"type": "dropdim_span", "max_span": 4}, {"type": "bernoulli", "rate": 0.5}])
def test_a_noise_acts_at_each_site_and_only_the_hidden_one_leaves_the_fused_kernel(site, spec):
    lm, tokens, fused = DropDimRNN(9, "lstm", 6, 6, **{f"{site}_dropout": spec}), torch.randint(9, (8, 5)), []
    lm.layers[0].register_forward_hook(lambda *_: fused.append(lm.training))
    assert not torch.allclose(lm(tokens, None)[0], lm.eval()(tokens, None)[0])
    assert fused == ([False] if site == "hidden" else [True, False])


def test_tied_weights_are_one_matrix_that_learns_from_both_ends():
    torch.manual_seed(0)
    tied, untied, tokens = DropDimRNN(9, "lstm", 6, 6, tie_weights=True), DropDimRNN(9, "lstm", 6, 6), torch.arange(8)
    untied.load_state_dict(tied.state_dict())
    for lm in (tied, untied):
        lm(tokens.view(2, 4), None)[0].square().sum().backward()
    assert len(list(tied.parameters())) == len(list(untied.parameters())) - 1
    torch.testing.assert_close(tied.embedding.weight.grad, untied.embedding.weight.grad + untied.output.weight.grad)
    with pytest.raises(UserError, match=r"embed_dim \(5\) = hidden_size \(6\)"):
        DropDimRNN(9, "lstm", 5, 6, tie_weights=True)


def test_every_token_is_a_target_once():
    inputs, targets = cut(torch.arange(100, 111), 3)
    assert targets.tolist() == [[101, 102, 103, 104], [105, 106, 107, 108], [109, 110, -1, -1]]
    assert (inputs + 1 == targets)[targets > 0].all()


def test_the_rate_falls_whenever_validation_is_worse_than_the_epoch_before():
    optimizer, rates = torch.optim.SGD([torch.zeros(1)], lr=10), []
    scheduler = AnnealOnRise(optimizer)
    for loss in (5, 4, 4.5, 4.2, 4.3):
        scheduler.step(loss)
        rates.append(optimizer.param_groups[0]["lr"])
    assert rates == pytest.approx([10, 10, 3, 3, 0.9])


def test_the_perplexity_is_of_every_token_as_one_stream_without_the_penalty(cli, tmp_path, monkeypatch):
    cli("run", "demo/lm1", "--workdir", tmp_path, "--method", "concrete", "--lm_tag", "t", "--ngpu", 0)
    monkeypatch.chdir(tmp_path)
    exp = tmp_path / "exp/lm_t"
    network, args = load_network("lm", exp / "config.yaml", exp / "valid.loss.ave.pth")
    text = (tmp_path / "downloads/demo/data/tst-COMMON/txt/tst-COMMON.en").read_text()
    ids = torch.tensor([args.token_list.index(word) for word in f"\n{text}".replace("\n", " <sos/eos> ").split()])
    loss = torch.nn.functional.cross_entropy(network.lm(ids[None, :-1], None)[0][0], ids[1:])
    results = json.loads((exp / "results.json").read_text())
    assert list(results) == ["valid", "test"] and results["test"]["tokens"] == len(ids) - 1
    assert results["test"]["perplexity"] == pytest.approx(loss.exp().item(), rel=1e-4) and loss.exp() < 8
    rates = [epoch["train"]["rate_lm.hidden_dropout"] for epoch in history(exp).values()]
    assert len(set(rates)) == len(rates) and rates[-1] < 0.7


def test_the_drop_in_resumes_exactly_and_two_ranks_match_one(flags):
    words = ["--token_type", "word", "--token_list", "tokens", "--lm", "dropdim_rnn", "--iterator_type", "task"]
    words += [*SMALL.split(), "--batch_size", "3", "--window", "4", "--optim", "sgd", "--optim_conf", "lr=5"]
    words += ["--scheduler", "anneal_on_rise", "--resume", "true", "--max_epoch", "4", "--precision", "float32"]
    words += [
        word for split in ("train", "valid") for word in (f"--{split}_data_path_and_name_and_type", "text,text,text")
    ]
    noise = ["--lm_conf", "hidden_dropout={type: concrete}"]
    for extra in (
        ["calm", *noise],
        ["exp", *noise, "--max_epoch", "2"],
        ["exp", *noise],
        ["one"],
        ["two", "--dist_world_size", "2"],
    ):
        train("lm", [*words, "--output_dir", *extra])
    torch.testing.assert_close(weights("exp/4epoch.pth"), weights("calm/4epoch.pth"), rtol=0, atol=0)
    torch.testing.assert_close(weights("two/4epoch.pth"), weights("one/4epoch.pth"), rtol=1e-2, atol=1e-3)


def test_a_learnt_rate_trains_in_the_transformer(flags):
    train("mt", flags("mt", "exp", "--encoder_conf", "after_residual={type: concrete}", "--init", "xavier_uniform"))
    rates = [epoch["train"]["rate_encoder.encoders.0.after_residual"] for epoch in history().values()]
    assert len(set(rates)) == 3 and all(0.05 < rate < 0.2 for rate in rates)


def test_own_text_is_split_and_its_rare_words_teach_the_unknown_one(cli, tmp_path):
    lines = [f"the cat sat {n % 3}" for n in range(40)]
    write(tmp_path / "my text.txt", ["a once-only word", "", *lines])
    cli("run", "custom/lm1", "--corpus", tmp_path / "my text.txt", "--workdir", tmp_path / "w", "--lm_args", SMALL)
    [results] = (json.loads(path.read_text()) for path in tmp_path.glob("w/exp/*/results.json"))
    assert [results[name]["tokens"] for name in ("valid", "test")] == [10, 10]
    assert "once-only" not in next(tmp_path.glob("w/exp/*/tokens.txt")).read_text()


@pytest.mark.parametrize(
    ("recipe", "counts"), [("ptb", "929,589 73,760 82,430"), ("wikitext2", "2,088,628 217,646 245,569")]
)
def test_the_real_corpora_have_their_published_token_counts(recipe, counts, shared, cli, tmp_path):
    output = cli("run", f"{recipe}/lm1", "--corpus", shared / "corpora", "--workdir", tmp_path, "--stop_stage", 1)
    assert all(f"{count} tokens" in output for count in counts.split())


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["demo/lm1", "--method", "drophead"], "does not apply to lm"),
        (["demo/mt1", "--method", "standard"], "does not apply to mt"),
        (["demo/lm1", "--method", "standard@encoder"], "hidden, input, output"),
        (["demo/lm1", "--lm_args", "--lm_conf cell=rnn"], "gru, highway, lstm"),
        (["demo/lm1", "--lm_args", "--lm_conf hiden_size=3"], "did you mean 'hidden_size'"),
    ],
)
def test_mistakes_are_refused(words, message, cli, tmp_path):
    assert message in cli("run", *words, "--workdir", tmp_path, fails=True)
