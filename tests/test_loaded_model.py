"""A model as decoding loads it: its encoding of batches, and its layers in reduced precision. All are untrained."""

import copy
import itertools
import os
import subprocess
import sys
from types import SimpleNamespace

import pytest
import torch
import yaml
from helpers import write

from espnet_dropdim.espnet import versions
from espnet_dropdim.espnet.decoding_flags import parse_inference_args
from espnet_dropdim.espnet.padding import encodes_batches_exactly, padding_mask
from espnet_dropdim.espnet.tasks import espnet_task
from espnet_dropdim.inference.model import Model
from espnet_dropdim.inference.search.searcher import Searcher
from espnet_dropdim.nets.int8 import quantise
from espnet_dropdim.nets.transformer.feed_forward import FeedForward
from espnet_dropdim.support.errors import UserError
from espnet_dropdim.tasks import TASKS

LAYERS = {"attention_heads": 2, "linear_units": 32, "num_blocks": 2}
SMALL = LAYERS | {"output_size": 16}
LATEST = SMALL | {"rel_pos_type": "latest"}
CLIPS = [4000, 9100, 6500, 9000]  # samples


@pytest.fixture
def save(tmp_path):
    """Gives the config and the weights of a new model, and the model as ESPnet builds it."""

    def build(task, letters="abcdefgh", **config):
        folder = tmp_path / task
        tokens = write(tmp_path / "tokens", ["<blank>", "<unk>", *letters, "<sos/eos>"])
        config |= {"token_list": str(tokens), "token_type": "char", "output_dir": str(folder), "dry_run": True}
        if task == "asr":
            config = {"decoder": "transformer", "decoder_conf": LAYERS, "frontend_conf": {"n_mels": 16}} | config
            config["model_conf"] = {"report_cer": False, "report_wer": False}
        (tmp_path / "given.yaml").write_text(yaml.safe_dump(config))
        espnet_task(task).main(cmd=["--config", str(tmp_path / "given.yaml")])
        stock = espnet_task(task).build_model_from_file(folder / "config.yaml")[0].eval()
        torch.save(stock.state_dict(), folder / "model.pth")
        return folder / "config.yaml", folder / "model.pth", stock

    return build


@pytest.mark.parametrize(
    ("encoder", "options", "together"),
    [
        ("transformer", SMALL, True),
        ("conformer", LATEST | {"macaron_style": True}, versions.CONVOLUTIONS_MASK_PADDING),
        ("conformer", SMALL | {"rel_pos_type": "legacy"}, False),
        ("conformer", LATEST | {"positionwise_layer_type": "conv1d", "positionwise_conv_kernel_size": 3}, False),
        ("e_branchformer", LATEST | {"cgmlp_linear_units": 32}, versions.CONVOLUTIONS_MASK_PADDING),
    ],
)
@torch.no_grad()
def test_a_batch_of_raw_audio_is_encoded_as_espnet_encodes_each_clip(encoder, options, together, save):
    config, weights, stock = save("asr", encoder=encoder, encoder_conf=options)
    model, clips = Model.load(TASKS["asr"], config, weights), [torch.randn(length) for length in CLIPS]
    assert encodes_batches_exactly(model.network) == together
    for clip, encoded in zip(clips, model.encode(clips), strict=True):
        expected = stock.encode(clip[None].clone(), torch.tensor([len(clip)]))[0][0]
        torch.testing.assert_close(encoded, expected, atol=2e-4, rtol=1e-3)


def test_our_padding_mask_is_espnets_and_takes_no_square_of_frames():
    lengths, make_pad_mask = torch.tensor([3, 5, 1]), versions.nets_utils._make_pad_mask
    for shape, dim in [((3, 5), 1), ((3, 6), -1), ((3, 5, 2), 1), ((3, 2, 6), 2), ((3, 2, 5), -1)]:
        assert padding_mask(lengths, torch.ones(shape), dim).equal(make_pad_mask(lengths, torch.ones(shape), dim))
    for longest in (None, 7):
        assert padding_mask(lengths, None, -1, longest).equal(make_pad_mask(lengths, None, -1, longest))
    espnet_task("asr")
    assert versions.nets_utils.make_pad_mask(torch.tensor([10**7, 1])).sum() == 10**7 - 1  # the square is 100 TB


def searcher(files, lm_files, precision):
    config = {"asr_model_file": str(files[1]), "lm_file": str(lm_files[1]), "lm_weight": 0.5, "precision": precision}
    config |= {"output_dir": "", "data_path_and_name_and_type": [], "beam_size": 3, "maxlenratio": -4.0}
    return Searcher(Model.load(TASKS["asr"], *files[:2], precision=precision), parse_inference_args("asr", [], config))


@pytest.mark.parametrize(
    ("lm", "decoder"),
    [
        ({"lm": "seq_rnn", "lm_conf": {"unit": 16}}, {}),
        ({"lm": "dropdim_rnn", "lm_conf": {"embed_dim": 16, "hidden_size": 16}}, {}),
        ({"lm": "transformer", "lm_conf": {"att_unit": 16, "unit": 16, "layer": 2, "pos_enc": "sinusoidal"}}, {}),
        ({"lm": "transformer", "lm_conf": {"att_unit": 16, "unit": 16, "layer": 1}}, {"decoder": "rnn"}),
    ],
    ids=["seq_rnn", "dropdim_rnn", "transformer", "espnet's search"],
)
def test_reduced_precision_scores_closely_with_ctc_and_each_language_model(lm, decoder, save):
    decoder = decoder and decoder | {"decoder_conf": {"hidden_size": 16}}
    files, lm_files = save("asr", encoder="conformer", encoder_conf=LATEST, **decoder), save("lm", **lm)
    clips, scores = {length: torch.randn(length) for length in CLIPS}, {}
    for precision in ("float32", "bfloat16", "int8"):
        search = searcher(files, lm_files, precision)
        assert search.batched == (not decoder)
        scores[precision] = [best.score for [best] in search.search_all(CLIPS, clips.get).values()]
    for precision in ("bfloat16", "int8"):
        assert scores["float32"] != scores[precision] == pytest.approx(scores["float32"], rel=0.03)


def test_a_language_model_over_other_tokens_is_refused(save):
    files = save("asr", encoder="transformer", encoder_conf=SMALL)
    with pytest.raises(UserError, match=r"has 6 tokens, and the model that decodes has 11"):
        searcher(files, save("lm", "abc", lm_conf={"unit": 8}), "float32")


def int8_errors(module, x):
    quantised = torch.nn.Sequential(copy.deepcopy(module))
    quantise(quantised)
    return (quantised(x) - module(x)).norm(dim=1)


@torch.no_grad()
def test_an_int8_layer_is_close_for_rows_of_any_size_and_never_saturates():
    torch.manual_seed(0)
    layer = torch.nn.Linear(256, 32)
    layer.weight[0] = 1
    sizes = torch.tensor([1e-3, 1, 50, 0]).view(4, 1)
    x = torch.cat([torch.randn(4, 256) * sizes, torch.arange(256).clamp(max=1)[None]])
    assert (int8_errors(layer, x) <= 0.03 * (layer(x) - layer.bias).norm(dim=1) + 1e-6).all()


@pytest.mark.parametrize(("size", "outlier"), list(itertools.product([0.2, 1, 5], [1, 8])))
@torch.no_grad()
def test_an_int8_feed_forward_block_is_close_also_for_a_row_that_excites_one_unit_fully(size, outlier):
    torch.manual_seed(0)
    first, second = torch.nn.Linear(256, 512), torch.nn.Linear(512, 256)
    first.weight.normal_(std=0.06)
    block = FeedForward(SimpleNamespace(w_1=first, w_2=second, dropout=torch.nn.Dropout())).eval()
    x = torch.cat([torch.randn(6, 256), first.weight[:2] / 0.06]) * size
    x[:, 0] = outlier * size
    assert (int8_errors(block, x) <= 0.08 * (block(x) - second.bias).norm(dim=1)).all()


def test_an_lstm_runs_in_bfloat16_on_a_processor_with_only_avx2():
    script = """
import torch
from espnet_dropdim.support.precision import autocast

torch.manual_seed(0)
lstm, x = torch.nn.LSTM(16, 16, 2), torch.randn(3, 2, 16)
with autocast(torch.device("cpu"), torch.bfloat16):
    output = lstm(x)[0]
output.sum().backward()
torch.testing.assert_close(output.float(), lstm(x)[0], atol=0.01, rtol=0)
assert torch.backends.mkldnn.enabled
"""
    subprocess.run([sys.executable, "-c", script], env=os.environ | {"ONEDNN_MAX_CPU_ISA": "AVX2"}, check=True)
