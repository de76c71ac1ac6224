"""`--init_from`, and the messages about paths and limits."""

import json
import shutil

import numpy as np
import pytest
import torch
from helpers import write, write_must_c

from espnet_dropdim.recipe.options import RunOptions
from espnet_dropdim.recipe.plan import plan
from espnet_dropdim.support.errors import UserError
from espnet_dropdim.support.files import read_table

STILL = "--max_epoch 1 --optim_conf lr=0 --use_matplotlib false"


def planned(recipe, **options):
    return plan(recipe, RunOptions().with_options(options))


def results(folder):
    return json.loads((folder / "results.json").read_text())


def test_at_a_rate_of_zero_the_score_does_not_move(trained, cli, tmp_path):
    """On other training text, and in a recipe with another network, vocabulary size and text form."""
    for lang, lines in {"en": ["The cat sees two hats.", "The dog."], "de": ["Die Katze.", "Ein ЖЖ"]}.items():
        write(tmp_path / f"mine/train.{lang}", lines)
        write(tmp_path / f"mine/dev.{lang}", read_table(trained / f"data/dev.en-de/text.raw.{lang}").values())
    options = ["--corpus", tmp_path / "mine", "--workdir", tmp_path, "--ngpu", 0, "--mt_tag", "t", "--mt_args", STILL]
    said = cli("run", "custom/mt1", *options, "--init_from", trained / "exp/mt_t")
    before = results(trained / "exp/mt_t")["dev.en-de"]
    assert results(tmp_path / "exp/mt_t")["dev"] | {"penalty": before["penalty"]} == before
    assert "lacks 14.3% of the characters of the de training text, in 1 of 2 lines" in said and "<unk>: ж" in said


def test_a_speech_model_keeps_its_statistics_and_another_parent_is_another_run(trained, cli, tmp_path):
    parent, child = tmp_path / "parent", tmp_path / "work/exp/st_t"
    cli("export", trained / "exp/st_t", parent)
    options = ["run", "must_c/st1", "--corpus", write_must_c(tmp_path), "--workdir", tmp_path / "work", "--ngpu", 0]
    options += ["--st_tag", "t", "--st_args", STILL, "--stop_stage", 11, "--init_from", parent]
    cli(*options)
    assert np.array_equal(*(np.load(folder / "feats_stats.npz")["sum"] for folder in (parent, child)))
    before, after = torch.load(parent / "model.pth"), torch.load(child / "valid.acc.ave.pth")
    assert before.keys() == after.keys() and all(torch.equal(before[name], after[name]) for name in before)
    assert [folder.name for folder in child.parent.iterdir()] == ["st_t"]  # no ASR run
    torch.save({name: 2 * value for name, value in before.items()}, parent / "model.pth")
    assert "the model of --init_from" in cli(*options, fails=True)


def test_the_parents_content_names_the_run_and_its_regularisers_stay_behind(trained, tmp_path):
    parent = trained / "exp/mt_t"
    run = planned("demo/mt1", init_from=parent, method="base")
    moved = planned("demo/mt1", init_from=shutil.copytree(parent, tmp_path / "moved"), method="base")
    assert run.exp == moved.exp != planned("demo/mt1").exp and run.identity == moved.identity
    assert "after_residual" not in run.config["encoder_conf"] and "lsm_weight" not in run.config.get("model_conf", {})


def test_a_study_compares_fine_tuning_with_training_from_scratch(trained, cli, tmp_path):
    rows = ["ls", {"method": "ls", "label": "fine-tuned", "init_from": str(trained / "exp/mt_t")}]
    study = write(tmp_path / "study.yaml", [json.dumps({"recipes": ["demo/mt1"], "methods": rows})])
    listed = json.loads(cli("study", study, "--dry_run", "--json"))
    assert ["_from_" in row["exp"] for row in listed] == [False, True]


@pytest.mark.parametrize(
    ("recipe", "options", "message"),
    [
        ("demo/st1", {}, "is for MT, and demo/st1 is for ST"),
        ("demo/mt1", {"tgt_case": "raw"}, "needs lc"),
        ("demo/mt1", {"nbpe": 77}, "keeps that model's vocabulary"),
        ("demo/mt1", {"mt_args": "--encoder_conf attention_heads=2"}, "attention_heads: 4 -> 2"),
        ("demo/lm1", {}, "does not apply"),
    ],
)
def test_what_the_parent_fixes_is_refused(recipe, options, message, trained):
    with pytest.raises(UserError, match=message):
        planned(recipe, init_from=trained / "exp/mt_t", **options)


def test_a_relative_path_is_said_to_start_at_the_work_folder(tiny_run, must_c, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write(tmp_path / "first.pth", [])
    said = tiny_run("must_c/mt1", "--corpus", must_c, "--mt_args", "--init_param first.pth:encoder", fails=True)
    assert "in --mt_args or in a config starts at the work folder" in said and f"Give {tmp_path}/first.pth" in said


def test_a_limit_is_named_where_it_drops_data(tiny_run, must_c):
    said = tiny_run("must_c/mt1", "--corpus", must_c, "--max_chars", 3, "--stop_stage", 4, fails=True)
    assert "too_many_characters; to keep more, change --max_chars (now 3)" in said
