"""Our search and drop-ins against ESPnet's, on briefly trained models and on random ones."""

import copy
import importlib
import inspect
import shutil
import subprocess
import sys
from pathlib import Path

import kaldiio
import numpy as np
import pytest
import torch
import yaml
from helpers import write
from hypothesis import given
from hypothesis import strategies as st

from espnet_dropdim.cli import interpreter
from espnet_dropdim.espnet import versions
from espnet_dropdim.inference.decode import decode, decode_by_penalty
from espnet_dropdim.inference.model import Model
from espnet_dropdim.inference.search.beam import beam_search
from espnet_dropdim.inference.search.ctc import JointCtc
from espnet_dropdim.inference.search.espnet_search import espnet_search
from espnet_dropdim.inference.search.rules import SearchSettings
from espnet_dropdim.inference.search.scorers import use_our_layers
from espnet_dropdim.inference.search.topk import best_candidates
from espnet_dropdim.nets.rnn.language_model import DropDimRNN
from espnet_dropdim.nets.transformer.decoder import DropDimTransformerDecoder
from espnet_dropdim.support.errors import UserError
from espnet_dropdim.support.files import read_lines, read_table

# isort: split
from espnet2.asr.ctc import CTC
from espnet2.asr.decoder.transformer_decoder import TransformerDecoder
from espnet2.lm.seq_rnn_lm import SequentialRNNLM
from espnet2.lm.transformer_lm import TransformerLM
from espnet2.tasks.lm import LMTask

INPUTS = {"mt": "data/dev.en-de/text.lc.rm.en,src_text,text"}
SPEECH = "dump/mfcc/dev.en-de/feats.scp,speech,kaldi_ark"


PENALTIES = (0.0, 0.8, -0.5, 3.0)
LANGUAGE_MODELS = {
    "lstm": lambda: SequentialRNNLM(12, unit=8),
    "gru": lambda: SequentialRNNLM(12, unit=8, rnn_type="gru"),
    "dropdim_rnn": lambda: DropDimRNN(12, embed_dim=8, hidden_size=8),
    "transformer": lambda: TransformerLM(12, None, 8, 8, 2, 8, 2),
    "transformer with positions": lambda: TransformerLM(12, "sinusoidal", 8, 8, 2, 8, 2),
}


def stock_search(scorers, weights, x, vocabulary, settings, penalty):
    search = versions.BatchBeamSearch(
        scorers | {"length_bonus": versions.LengthBonus(vocabulary)},
        weights | {"length_bonus": penalty},
        settings.beam_size,
        vocabulary,
        vocabulary - 1,
        vocabulary - 1,
        pre_beam_score_key="full",
        normalize_length=settings.normalize_length,
    )
    with torch.no_grad():
        return search(x, settings.maxlenratio, settings.minlenratio)[: settings.nbest]


def assert_same(found, expected):
    assert [h.tokens for h in found] == [h.yseq[1:-1].tolist() for h in expected]
    assert [h.score for h in found] == pytest.approx([float(h.score) for h in expected], abs=1e-3)


@given(
    seed=st.integers(0, 10_000),
    beam_size=st.integers(1, 6),
    penalties=st.lists(st.sampled_from(PENALTIES), min_size=1, max_size=2, unique=True),
    maxlenratio=st.sampled_from([0.0, 0.0, 1.5, -7.0]),
    minlenratio=st.sampled_from([0.0, 0.0, -1.0]),
    normalize_length=st.booleans(),
    nbest=st.sampled_from([1, 3]),
    lengths=st.lists(st.integers(2, 25), min_size=1, max_size=3),
)
def test_one_search_finds_espnets_hypotheses_under_each_length_bonus(seed, lengths, **options):
    torch.manual_seed(seed)
    sizes = {"attention_heads": 2, "linear_units": 8, "num_blocks": 2}
    stock, ours = TransformerDecoder(7, 8, **sizes).eval(), DropDimTransformerDecoder(7, 8, **sizes).eval()
    stock.output_layer.weight.data *= 4
    ours.load_state_dict(stock.state_dict())
    settings, encoded = SearchSettings(**options), [torch.randn(length, 8) for length in lengths]
    for x, batched in zip(encoded, beam_search([(ours, 1)], encoded, 6, 6, settings), strict=True):
        alone = espnet_search({"decoder": stock}, {"decoder": 1}, x, 7, 6, 6, settings)
        for place, penalty in enumerate(settings.penalties):
            expected = stock_search({"decoder": stock}, {"decoder": 1}, x, 7, settings, penalty)
            assert_same(batched[place], expected)
            assert_same(alone[place], expected)


@given(
    seed=st.integers(0, 10_000),
    beam_size=st.integers(1, 4),
    ctc_weight=st.sampled_from([0.0, 0.3, 0.5]),
    margin=st.sampled_from([0, 3, 100]),
    lm=st.sampled_from([None, None, *LANGUAGE_MODELS]),
    lm_weight=st.sampled_from([0.6, 0.6, -0.2]),
    lengths=st.lists(st.integers(20, 60), min_size=1, max_size=3),
)
def test_joint_ctc_and_language_models_give_espnets_hypotheses(
    seed, beam_size, ctc_weight, margin, lm, lm_weight, lengths
):
    torch.manual_seed(seed)
    sizes = {"attention_heads": 2, "linear_units": 8, "num_blocks": 1}
    stock, ours = TransformerDecoder(12, 8, **sizes).eval(), DropDimTransformerDecoder(12, 8, **sizes).eval()
    ours.load_state_dict(stock.state_dict())
    ctc = CTC(12, 8)
    ctc.ctc_lo.weight.data *= 6
    ctc.ctc_lo.bias.data[0] = 4
    windowed = "window_margin" in inspect.signature(versions.CTCPrefixScorer).parameters
    window = {"window_margin": margin} if windowed else {}
    scorers = {"decoder": stock, "ctc": versions.CTCPrefixScorer(ctc, 11, **window)}
    weights, networks = {"decoder": 1 - ctc_weight, "ctc": ctc_weight, "lm": lm_weight}, [(ours, 1 - ctc_weight)]
    if lm:
        scorers["lm"] = LANGUAGE_MODELS[lm]().eval()
        for parameter in scorers["lm"].parameters():
            torch.nn.init.normal_(parameter, std=0.7)
        networks.append((copy.deepcopy(scorers["lm"]), lm_weight))
        use_our_layers(networks[-1][0])
    settings = SearchSettings(beam_size, penalties=(1.5,), maxlenratio=0.4)
    encoded = [torch.randn(length, 8) for length in lengths]
    joint = JointCtc(ctc.ctc_lo, ctc_weight, **window) if ctc_weight else None
    for x, [found] in zip(encoded, beam_search(networks, encoded, 11, 11, settings, joint), strict=True):
        assert_same(found, stock_search(scorers, weights, x, 12, settings, 1.5))


@given(seed=st.integers(0, 10_000), width=st.integers(1, 700), beam=st.integers(1, 4), count=st.integers(1, 12))
def test_choosing_by_blocks_equals_topk(seed, width, beam, count):
    torch.manual_seed(seed)
    candidates, scores = torch.randn(3, beam, width), torch.randn(3, beam)
    candidates[0, :, -1] = 5
    expected = (candidates + scores.unsqueeze(2)).flatten(1).topk(min(count, beam * width))
    torch.testing.assert_close(best_candidates(candidates, scores, count), tuple(expected))


@pytest.mark.parametrize("precision", ["bfloat16", "int8"])
@pytest.mark.parametrize("task", ["mt", "asr"])
def test_reduced_precision_is_close_and_does_not_depend_on_the_batch(task, precision, flags, tmp_path):
    runs = {"exact": [], "one": ["--precision", precision, "--batch_size", "1"], "many": ["--precision", precision]}
    scores = {}
    for name, extra in runs.items():
        decode(task, flags(task, name, *extra))
        tokens, texts = (read_table(tmp_path / name / "1best_recog" / file) for file in ("token_int", "score"))
        scores[name] = {hypothesis: float(texts[hypothesis[0]][7:-1]) for hypothesis in tokens.items()}
    exact, one, many = scores.values()
    same = exact.keys() & many.keys()  # a near tie may send the search another way
    assert many != exact and len(same) >= len(exact) - 1
    assert [many[key] for key in same] == pytest.approx([exact[key] for key in same], abs=0.3)
    assert list(one.values()) == pytest.approx(list(many.values()), abs=0.1)


@pytest.fixture
def flags(trained, tmp_path, monkeypatch):
    monkeypatch.chdir(trained)
    keys = write(tmp_path / "keys", list(read_table(Path("data/dev.en-de/utt2spk")))[:6])

    def make(task, out, *extra, data=None):
        model = [
            f"--{task}_train_config",
            f"exp/{task}_t/config.yaml",
            f"--{task}_model_file",
            f"exp/{task}_t/valid.acc.ave.pth",
        ]
        inputs = [
            "--data_path_and_name_and_type",
            data or INPUTS.get(task, SPEECH),
            *([] if data else ["--key_file", str(keys)]),
        ]
        return [*model, *inputs, "--output_dir", str(tmp_path / out), "--beam_size", "4", "--num_workers", "0", *extra]

    return make


def assert_as_stock(task, flags, tmp_path, *extra):
    """Stock ESPnet decodes the same weights with its own classes, one utterance at a time."""
    config = yaml.safe_load(Path(f"exp/{task}_t/config.yaml").read_text())
    for side in ("encoder", "decoder"):
        config[side] = "transformer"
        config[f"{side}_conf"].pop("after_residual", None)
    (tmp_path / "stock.yaml").write_text(yaml.safe_dump(config))
    stock = importlib.import_module(f"espnet2.bin.{task}_inference")
    stock.main(flags(task, "stock", *extra, f"--{task}_train_config", str(tmp_path / "stock.yaml")))
    for size, model in (("1", []), ("4", []), ("5", [f"--{task}_train_config", str(tmp_path / "stock.yaml")])):
        ours = importlib.import_module(f"espnet_dropdim.bin.{task}_inference")
        ours.main(flags(task, size, *extra, *model, "--batch_size", size))
        files = [path.relative_to(tmp_path / "stock") for path in (tmp_path / "stock").glob("*/*")]
        assert len(files) >= 4
        for file in files:
            ours, theirs = read_table(tmp_path / size / file), read_table(tmp_path / "stock" / file)
            if file.name == "score":
                ours, theirs = ({key: float(text[7:-1]) for key, text in table.items()} for table in (ours, theirs))
                theirs = pytest.approx(theirs, abs=2e-3)
            assert ours == theirs


@pytest.mark.parametrize(
    ("task", "extra"),
    [
        ("asr", ["--ctc_weight", "0", "--nbest", "2"]),
        ("asr", ["--ctc_weight", "0.3"]),
        ("asr", ["--ctc_weight", "1"]),
        ("mt", ["--nbest", "2", "--penalty", "0.8"]),
        ("mt", ["--maxlenratio", "3", "--minlenratio", "1.2", "--normalize_length", "true"]),
        ("st", ["--penalty", "0.6"]),
    ],
    ids=str,
)
def test_the_drop_ins_write_what_espnet_writes(task, extra, flags, tmp_path):
    assert_as_stock(task, flags, tmp_path, *extra)


def test_shards_write_the_same_files_as_one_process(flags, tmp_path):
    for shards in ("1", "2"):
        decode("mt", flags("mt", shards, "--num_shards", shards))
    assert (tmp_path / "2/1best_recog/text").read_bytes() == (tmp_path / "1/1best_recog/text").read_bytes()


def test_each_length_bonus_of_one_search_gives_what_a_decoding_with_it_gives(trained, tmp_path, monkeypatch):
    monkeypatch.chdir(trained)
    config = {
        "mt_model_file": "exp/mt_t/valid.acc.ave.pth",
        "data_path_and_name_and_type": [INPUTS["mt"].split(",")],
        "key_file": str(write(tmp_path / "keys", list(read_table(Path("data/dev.en-de/utt2spk")))[:12])),
        "output_dir": str(tmp_path / "plain"),
        "beam_size": 4,
        "maxlenratio": 1.0,
        "maxlen_margin": 20,
        "end_detect": True,
    }
    found = decode_by_penalty("mt", config | {"penalty": "auto"}, [-6.0, 0.6, 9.0])
    assert len({str(decoded.texts()) for decoded in found.values()}) > 1
    for penalty, decoded in found.items():
        decode("mt", [], config | {"penalty": penalty})
        assert decoded.texts() == read_table(tmp_path / "plain/1best_recog/text")


def test_a_stock_config_with_batch_size_1_is_decoded_in_batches_by_the_interpreter(flags, tmp_path, monkeypatch):
    sizes, encode = [], Model.encode
    monkeypatch.setattr(Model, "encode", lambda model, inputs: sizes.append(len(inputs)) or encode(model, inputs))
    config = write(tmp_path / "decode.yaml", ["batch_size: 1"])
    words = ["-m", "espnet2.bin.mt_inference", "--config", str(config), *flags("mt", "out")]
    monkeypatch.setattr(sys, "argv", ["espnet-dropdim-python", *words])
    monkeypatch.setattr(sys, "path", list(sys.path))
    interpreter.main()
    assert sizes == [6]


def test_decoding_imports_its_own_task_alone_and_not_the_compiler(flags):
    program = "import sys; from espnet_dropdim.bin.st_inference import main; main(sys.argv[1:]); print(*sys.modules)"
    done = subprocess.run([sys.executable, "-c", program, *flags("st", "out")], capture_output=True, text=True)
    modules = done.stdout.split()
    assert {name for name in modules if name.startswith("espnet2.tasks.")} == {
        "espnet2.tasks.abs_task",
        "espnet2.tasks.st",
    }
    assert not {"torch._dynamo", "espnet2.gan_tts"} & set(modules)
    assert "scipy.stats" not in modules or versions._OLD  # whose ST model imports it, through nltk


def test_infer_prints_its_results_alone_and_its_progress_once_beside_them(trained, tmp_path):
    program = """
import sys
from espnet_dropdim.cli.commands import main
from espnet_dropdim.support import progress
progress.SECONDS_BETWEEN_LINES = -1
main(sys.argv[1:])
assert not {"espnet2.tasks.asr", "espnet2.tasks.st", "espnet2.tasks.lm", "torch._dynamo"} & set(sys.modules)
"""
    words = ["infer", trained / "exp/mt_t", write(tmp_path / "text", ["the cat sees two hats"]), "--ngpu", "0"]
    done = subprocess.run([sys.executable, "-c", program, *words], capture_output=True, text=True)
    assert (len(done.stdout.splitlines()), done.stderr) == (1, "decoding: 100%\n")


def test_what_quick_imports_put_off_is_done_when_it_is_called():
    program = """
import gc, numpy, pytest, typeguard
import espnet_dropdim.plugin
from espnet2.lm.seq_rnn_lm import SequentialRNNLM
from espnet2.train.preprocessor import detect_non_silence
with pytest.raises(typeguard.TypeCheckError):
    SequentialRNNLM(12, unit="many")
assert detect_non_silence(numpy.ones(4000)).all()  # it calls scipy.signal
assert gc.isenabled() and typeguard.typechecked.__module__.startswith("typeguard")
"""
    subprocess.run([sys.executable, "-c", program], check=True)


def test_with_a_language_model(flags, tmp_path):
    settings = ["--token_list", "exp/mt_t/tokens.txt", "--lm_conf", "unit=8", "--dry_run", "true"]
    LMTask.main(cmd=[*settings, "--output_dir", str(tmp_path / "lm")])
    torch.save(LMTask.build_model_from_file(tmp_path / "lm/config.yaml")[0].state_dict(), tmp_path / "lm/lm.pth")
    lm = ["--lm_train_config", str(tmp_path / "lm/config.yaml"), "--lm_file", str(tmp_path / "lm/lm.pth")]
    assert_as_stock("mt", flags, tmp_path, *lm, "--lm_weight", "0.3")


def test_hypotheses_at_the_cap_are_counted_and_a_generous_cap_has_none(flags, tmp_path):
    decode("mt", flags("mt", "short", "--maxlenratio", "-3", "--penalty", "2"))
    decode("mt", flags("mt", "long", "--maxlenratio", "3", "--maxlen_margin", "20", "--end_detect", "true"))
    assert len(read_lines(tmp_path / "short/capped")) == 6 and read_lines(tmp_path / "long/capped") == []
    assert all(text.endswith(".") for text in read_table(tmp_path / "long/1best_recog/text").values())


def test_end_detection_works_beside_a_cap(flags, monkeypatch):
    steps, real_step = [], DropDimTransformerDecoder.step
    monkeypatch.setattr(DropDimTransformerDecoder, "step", lambda *args: steps.append(1) or real_step(*args))
    counts = []
    for detect in ("true", "false"):
        steps.clear()
        decode(
            "mt",
            flags(
                "mt", detect, "--maxlenratio", "-60", "--beam_size", "10", "--penalty", "0.8", "--end_detect", detect
            ),
        )
        counts.append(len(steps))
    assert counts[0] < counts[1]


def test_empty_lines_and_tiny_clips_are_decoded(flags, tmp_path):
    text = write(tmp_path / "text", ["a the cat sees two hats", "b", "c "])
    decode("mt", flags("mt", "mt", data=f"{text},src_text,text"))
    clips = {key: np.ones((frames, 80), "f") for key, frames in zip("abc", (1, 50, 3), strict=True)}
    kaldiio.save_ark(str(tmp_path / "ark"), clips, scp=str(tmp_path / "scp"))
    for task in ("asr", "st"):
        decode(task, flags(task, task, data=f"{tmp_path / 'scp'},speech,kaldi_ark"))
    for task in ("asr", "mt", "st"):
        assert list(read_table(tmp_path / task / "1best_recog/text")) == ["a", "b", "c"]


def test_an_attention_only_asr_model_decodes_under_the_defaults(flags, tmp_path):
    config = yaml.safe_load(Path("exp/asr_t/config.yaml").read_text())
    config["model_conf"]["ctc_weight"] = 0.0
    (tmp_path / "config.yaml").write_text(yaml.safe_dump(config))
    model = ["--asr_train_config", str(tmp_path / "config.yaml"), "--asr_model_file", str(tmp_path / "model.pth")]
    shutil.copyfile("exp/asr_t/valid.acc.ave.pth", tmp_path / "model.pth")
    with pytest.raises(UserError, match=r"(?s)do not fit.*ctc\.ctc_lo"):
        decode("asr", flags("asr", "out", *model))

    state = torch.load(tmp_path / "model.pth", weights_only=True)
    torch.save({name: value for name, value in state.items() if not name.startswith("ctc.")}, tmp_path / "model.pth")
    decode("asr", flags("asr", "out", *model))
    assert len(read_table(tmp_path / "out/1best_recog/text")) == 6
    with pytest.raises(UserError, match="trained without CTC"):
        decode("asr", flags("asr", "out", *model, "--ctc_weight", "0.3"))


def test_a_missing_option_is_refused_by_name(flags):
    with pytest.raises(UserError, match=r"streaming: .* lacks"):
        decode("asr", flags("asr", "out", "--streaming", "true"))
