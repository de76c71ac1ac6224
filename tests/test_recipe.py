"""Recipes: their settings, their results, and running them again."""

import json
import os
import shutil
import signal
import subprocess
import sys
import time

import pytest
import torch
import yaml
from helpers import write, write_audio

from espnet_dropdim.recipe.options import RunOptions
from espnet_dropdim.recipe.plan import plan
from espnet_dropdim.recipe.recipes import recipe_names
from espnet_dropdim.support.config import SHARE, parse_flags, read_yaml
from espnet_dropdim.support.errors import UserError
from espnet_dropdim.support.files import locked, read_lines, read_table

METHODS = ["base", "dropout", "dropattention", "drophead", "ls"]
METHODS += [f"dropdim_{kind}{ls}" for kind in ("random", "span") for ls in ("", "_ls")]


def planned(recipe, **options):
    return plan(recipe, RunOptions().with_options(options))


@pytest.mark.parametrize(
    ("task", "layers", "rate", "span"), [("asr", 12, 0.01, 10), ("mt", 6, 0.05, 40), ("st", 12, 0.1, 30)]
)
def test_must_c_recipes_are_the_papers(task, layers, rate, span):
    runs = {method: planned(f"must_c/{task}1", method=method) for method in METHODS}
    base = runs["base"].config
    assert (base["encoder_conf"]["num_blocks"], base["decoder_conf"]["num_blocks"]) == (layers, 6)
    assert (base["encoder_conf"]["output_size"], runs["base"].data.nbpe, runs["base"].data.feats_type) == (
        256,
        8000,
        "mfcc",
    )
    assert not base["model_conf"].get("ctc_weight") and "specaug" not in base
    for side in ("encoder_conf", "decoder_conf"):
        assert [base[side][key] for key in ("attention_heads", "linear_units", "dropout_rate")] == [4, 2048, 0.1]
        assert runs["dropdim_random_ls"].config[side]["after_residual"] == {"type": "dropdim_random", "rate": rate}
        assert runs["dropdim_span"].config[side]["after_residual"] == {"type": "dropdim_span", "max_span": span}
        assert runs["dropout"].config[side]["after_residual"] == {"type": "bernoulli", "rate": rate}
    for method, run in runs.items():
        assert run.config["model_conf"]["lsm_weight"] == (0.1 if method.endswith("ls") else 0)
        assert run.exp.name == f"{task}_{method}_seed1"


@pytest.mark.parametrize("recipe", recipe_names())
def test_every_recipe_has_its_script_and_st_shares_asrs_data(recipe):
    script = SHARE / "egs2" / recipe / "run.sh"
    assert os.access(script, os.X_OK) and f"run {recipe} " in script.read_text()
    run = planned(recipe, method="dropdim_span", seed=3)
    if recipe.endswith("st1"):
        assert run.pretrained.data == run.data and run.pretrained.exp.name == "asr_ls_seed3"


def test_every_method_trains_to_weights_of_its_own(tiny_run, must_c, tmp_path):
    found = set()
    for method in [*METHODS, "drophead+ls"]:
        tiny_run("must_c/mt1", "--corpus", must_c, "--method", method, "--stop_stage", "train")
        [file] = tmp_path.glob(f"work/exp/mt_{method}_seed1_*/valid.acc.ave.pth")
        found.add(torch.load(file, weights_only=True)["decoder.output_layer.weight"].numpy().tobytes())
    assert len(found) == len(METHODS) + 1


def test_the_tag_tells_settings_apart():
    def tag(**options):
        return planned("must_c/st1", **options).exp.name

    assert tag(st_args="--max_epoch 50", nj=1, inference_args="--beam_size 2") == "st_base_seed1"
    assert tag(tgt_lang="fr", seed=2) == "st_base_seed2_fr"
    assert tag(st_args="--max_epoch 3 --optim_conf lr=1e-4") == tag(st_args="--optim_conf lr=0.0001 --max-epoch=3")
    others = [{"st_args": "--max_epoch 3"}, {"asr_args": "--max_epoch 3"}, {"pretrained_asr": "none"}, {"nbpe": 99}, {}]
    others += [{"feats_type": "fbank"}, {"speed_perturb_factors": "0.9 1.0 1.1"}]
    assert len({tag(**options) for options in others}) == len(others)


@pytest.mark.parametrize(
    ("recipe", "options", "message"),
    [
        ("must_c/st", {}, "did you mean 'must_c/st1'"),
        ("demo/mt1", {"method": "dropdim"}, "legal values are: base, "),
        ("demo/mt1", {"method": "dropout+dropdim_span"}, "more than one part sets"),
        ("demo/mt1", {"asr_args": "--max_epoch 1"}, "--asr_args does not apply"),
        ("demo/mt1", {"mt_tag": "../x"}, "part of a file name"),
        ("demo/asr1", {"speed_perturb_factors": "0,9"}, "from 0.5 to 2"),
        ("demo/st1", {"st_args": "--encoder_conf num_blocks=5"}, "differs in num_blocks"),
        ("demo/st1", {"stage": 12, "stop_stage": "stats"}, "comes after"),
    ],
)
def test_bad_options_are_refused_before_any_work(recipe, options, message):
    with pytest.raises(UserError, match=message):
        planned(recipe, **options)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--st_args", "--max_epochs 3"], "did you mean 'max_epoch'"),
        (["--st_args", "--decoder_conf after_residual.rate=1.5", "--method", "dropdim_random"], "[0, 1)"),
        (["--st_args", "--optim_conf learning_rate=1"], "learning_rate"),
        (["--asr_args", "--max_epochs 3"], "did you mean 'max_epoch'"),
        (["--pretrained_asr", "nowhere"], "--pretrained_asr: there is no"),
        (["--st_args", "--token_type char --seed 5"], "the recipe sets seed, token_type itself"),
        (["--inference_args", "--beam 3"], "did you mean 'beam_size'"),
    ],
)
def test_a_mistake_in_espnets_settings_stops_the_run_before_the_long_stages(flags, message, tiny_run, must_c, tmp_path):
    assert message in tiny_run("must_c/st1", "--corpus", must_c, *flags, fails=True)
    assert not (tmp_path / "work/dump/mfcc").exists()


def test_a_misspelt_key_in_a_recipe_is_refused(monkeypatch, tmp_path):
    monkeypatch.setattr("espnet_dropdim.recipe.recipes.SHARE", tmp_path)
    write(tmp_path / "egs2/mine/mt1/recipe.yaml", ["nbep: 100"])
    with pytest.raises(UserError, match=r"recipe\.yaml: .*did you mean 'nbpe'"):
        planned("mine/mt1")


def test_yaml_as_users_save_it(tmp_path):
    (tmp_path / "c.yaml").write_bytes("\ufeff# a\u2028b: 1\r\noptim_conf:\r\n  lr: 1e-3".encode())
    assert read_yaml(tmp_path / "c.yaml") == {"optim_conf": {"lr": 0.001}} == parse_flags("--optim_conf lr=1e-3", "")
    for lines, message in [(["a: 1", "a: 2"], "c.yaml:2: .*given twice"), (["a:", "\tb: 1"], "c.yaml:2: not valid")]:
        with pytest.raises(UserError, match=message):
            read_yaml(write(tmp_path / "c.yaml", lines))


def test_a_model_really_learns_and_its_results_can_be_checked(trained, cli):
    results = json.loads((trained / "exp/mt_t/results.json").read_text())
    assert list(results) == ["dev.en-de", "tst-COMMON.en-de"]
    figures = results["tst-COMMON.en-de"]
    assert figures["bleu"] > 50 and figures["capped"] == 0 and "case:lc" in figures["sacrebleu_signature"]
    assert f"{figures['bleu']:.2f}" in (trained / "exp/mt_t/RESULTS.md").read_text()
    (files,) = trained.glob("exp/mt_t/decode*/score")
    for metric, form in {"bleu": "", "sacrebleu": ".detok", "chrf": ".detok"}.items():
        pair = [f"--{side}={files}/tst-COMMON.en-de.{side}{form}" for side in ("ref", "hyp")]
        assert json.loads(cli("score", "--metric", metric, *pair, "--lowercase", "--json"))["score"] == figures[metric]
    assert "wer" in json.loads((trained / "exp/asr_t/results.json").read_text())["dev.en-de"]
    train, test = (
        set(read_table(trained / f"data/{name}/text.lc.en").values()) for name in ("train.en-de", "tst-COMMON.en-de")
    )
    assert not train & test


def test_st_starts_from_the_label_smoothed_asr_encoder(tiny_run, must_c, tmp_path):
    tiny_run("must_c/st1", "--corpus", must_c, "--st_args", "--optim_conf lr=0.0", "--seed", 2, "--stop_stage", 11)
    (asr,), (st,) = tmp_path.glob("work/exp/asr_ls_seed2_*"), tmp_path.glob("work/exp/st_base_seed2_*")
    first, second = (torch.load(exp / "valid.acc.ave.pth", weights_only=True) for exp in (asr, st))
    assert all(torch.equal(first[name], second[name]) for name in first if name.startswith(("encoder.", "normalize.")))
    assert yaml.safe_load((st / "config.yaml").read_text())["normalize"] == "global_mvn"
    deeper = ["--st_args", "--encoder_conf num_blocks=2", "--pretrained_asr", asr]
    assert "do not fit" in tiny_run("must_c/st1", *deeper, fails=True)


def test_speed_perturbation_touches_training_only(cli, must_c, tmp_path):
    cli(
        "run",
        "must_c/asr1",
        "--corpus",
        must_c,
        "--workdir",
        tmp_path,
        "--stop-stage",
        10,
        "--speed-perturb-factors",
        "0.9 1.0 1.1",
    )
    frames = read_table(tmp_path / "dump/mfcc/train.en-de_sp/utt2num_frames")
    assert len(frames) == 36 and [frames[f"{p}ted_00001_0001"] for p in ("sp0.9-", "", "sp1.1-")] == ["98", "88", "80"]
    assert len(read_table(tmp_path / "dump/mfcc/dev.en-de/feats.scp")) == 3


def test_targets_too_long_for_ctc_are_left_out(cli, must_c, tmp_path):
    text = must_c / "data/train/txt/train.en"
    write(text, ["a " * 12, *read_lines(text)[1:]])  # 23 frames with the blanks between equal tokens, and there are 21
    words = ["run", "must_c/asr1", "--corpus", must_c, "--workdir", tmp_path, "--stop_stage", 10]
    assert "too_long_for_ctc" not in cli(*words)
    assert "1 too_long_for_ctc" in cli(*words, "--asr_args", "--model_conf ctc_weight=0.3")


def stages_run(output):
    return [
        int(line.split()[1]) for line in output.splitlines() if line.startswith("stage") and "up to date" not in line
    ]


def test_a_stage_reruns_only_when_its_inputs_change(tiny_run, must_c, tmp_path):
    def rerun(*words):
        return stages_run(tiny_run("must_c/asr1", "--corpus", must_c, "--asr_tag", "t", *words))

    assert rerun() == [1, 3, 4, 5, 10, 11, 12, 13]
    assert rerun() == []
    assert rerun("--inference_args", "--beam_size 1") == [12, 13]
    write(must_c / "data/tst-COMMON/txt/tst-COMMON.en", ["new"] * 4)
    assert rerun() == [1, 13]
    write_audio(must_c / "data/tst-COMMON/wav/ted_3.wav", 4, seed=9)
    assert rerun()[:3] == [1, 3, 12]
    (tmp_path / "work/dump/mfcc/train.en-de/feats.1.ark").unlink()
    assert rerun() == [3]
    assert rerun("--asr_args", "--max_epoch 2")[:2] == [11, 12]
    assert list(torch.load(tmp_path / "work/exp/asr_t/checkpoint.pth", weights_only=True)["reporter"]["stats"]) == [
        1,
        2,
    ]


@pytest.mark.parametrize("change", ["text", "audio", "setting"])
def test_an_experiment_refuses_to_go_on_after_a_change(change, tiny_run, must_c, tmp_path):
    words = ["must_c/asr1", "--corpus", must_c, "--asr_tag", "t"]
    tiny_run(*words)
    before = {
        path.name: path.read_bytes() for path in (tmp_path / "work/exp/asr_t").glob("*.*") if path.suffix != ".log"
    }
    if change == "text":
        write(must_c / "data/train/txt/train.en", ["other words"] * 12)
    elif change == "audio":
        write_audio(must_c / "data/train/wav/ted_1.wav", 12, seed=9)
    else:
        words += ["--asr_args", "--optim_conf lr=0.5"]
    expected = {
        "text": "train text: its content changed",
        "audio": "train features: its content changed",
        "setting": "optim_conf.lr",
    }[change]
    assert expected in tiny_run(*words, fails=True)
    assert expected in tiny_run(*words, "--stage", 12, fails=True)
    assert all((tmp_path / "work/exp/asr_t" / name).read_bytes() == content for name, content in before.items())


def test_skipped_stages_must_be_up_to_date(tiny_run, must_c):
    assert "run from --stage 1" in tiny_run("must_c/asr1", "--corpus", must_c, "--stage", 3, fails=True)
    tiny_run("must_c/asr1", "--corpus", must_c, "--stop_stage", 10)
    assert "run from --stage 3" in tiny_run("must_c/asr1", "--stage", 11, "--feats_type", "fbank", fails=True)
    assert "no finished training" in tiny_run("must_c/asr1", "--stage", 12, fails=True)
    write(must_c / "data/dev/txt/dev.en", ["edited"] * 3)
    assert "run from --stage 1" in tiny_run("must_c/asr1", "--stage", 11, fails=True)
    shutil.rmtree(must_c)  # once there are features, the corpus is not needed
    assert stages_run(tiny_run("must_c/asr1", "--stage", "train")) == [11, 12, 13]


def test_data_in_use_is_not_replaced(tiny_run, must_c, tmp_path):
    tiny_run("must_c/mt1", "--corpus", must_c, "--stop_stage", 1)
    write(must_c / "data/dev/txt/dev.de", ["neu"] * 3)
    with locked(tmp_path / "work/data/local/.locks/corpus.en-de", shared=True):
        assert "a running experiment uses it" in tiny_run("must_c/mt1", fails=True)


def test_a_moved_work_folder_is_still_up_to_date(cli, tmp_path):
    cli("run", "demo/asr1", "--workdir", tmp_path / "a", "--stop_stage", 10)
    (tmp_path / "a").rename(tmp_path / "b")
    assert stages_run(cli("run", "demo/asr1", "--workdir", tmp_path / "b", "--stop_stage", 10)) == []


@pytest.mark.parametrize("moment", ["data/.train.en-de.partial", "dump/mfcc/.train.en-de.partial/feats.1.ark"])
def test_a_killed_stage_leaves_nothing_that_looks_finished(moment, cli, trained, tmp_path):
    words = ["run", "demo/asr1", "--workdir", str(tmp_path), "--stop_stage", "3"]
    with subprocess.Popen([sys.executable, "-m", "espnet_dropdim", *words]) as process:
        while not (tmp_path / moment).exists() and process.poll() is None:
            time.sleep(0.002)
        process.kill()
    assert process.returncode == -signal.SIGKILL
    assert not (tmp_path / "dump/mfcc/train.en-de").exists()
    cli(*words)
    assert not list(tmp_path.rglob("*.partial"))
    checksums = "dump/mfcc/train.en-de/utt2checksum"
    assert (tmp_path / checksums).read_bytes() == (trained / checksums).read_bytes()
