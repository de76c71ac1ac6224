"""A study never shows one run as two, never tests runs on different data, and replaces only what it wrote."""

import csv
import json
import shutil
from pathlib import Path

import pytest
import yaml
from helpers import TINY, write

from espnet_dropdim.support.config import SHARE, merge, read_yaml

OPTIONS = {"mt_args": TINY["mt"], "inference_args": "--beam_size 2 --maxlenratio -3", "ngpu": 0}


@pytest.fixture
def study(cli, tmp_path):
    def run(*words, fails=False, **keys):
        (tmp_path / "s.yaml").write_text(yaml.safe_dump({"recipes": ["must_c/mt1"], "options": OPTIONS} | keys))
        return cli("study", tmp_path / "s.yaml", "--workdir", tmp_path, *words, fails=fails)

    return run


@pytest.mark.parametrize("setting", [{"normalize": None}, {"pretrained_asr": None}])
def test_null_is_a_value(setting, study):
    rows = ["ls", {"method": "ls", "label": "x"} | setting]
    listed = json.loads(study("--dry_run", "--json", recipes=["demo/st1"], methods=rows))
    assert len({row["exp"] for row in listed if row["task"] == "st"}) == 2


@pytest.mark.parametrize("setting", [{"st_args": "--max_epoch 3"}, {"pretrained_asr": None}, {"num_workers": 3}])
def test_a_row_that_changes_nothing_is_refused_by_its_key(setting, study):
    assert next(iter(setting)) in study(methods=["ls", {"method": "ls", "label": "x"} | setting], fails=True)


def test_a_sweep_through_the_baseline_says_so(study, must_c):
    output = study(
        "--corpus", must_c, methods=["ls", {"method": "ls", "label": "x", "sweep": {"grad_clip": [5, 0.01]}}]
    )
    assert "x, grad_clip 5 is the same run as ls" in output
    assert "the same run" in next(line for line in output.splitlines() if "| x, grad_clip 5 " in line)


@pytest.mark.parametrize("methods", [["base", "ls"], ["dropdim_span", "dropdim_span_ls"], ["ls", "drophead"]])
def test_a_config_may_not_give_every_row_what_one_row_names(methods, study, tmp_path):
    smoothed = merge(read_yaml(SHARE / "conf/train/demo_mt.yaml"), {"model_conf": {"lsm_weight": 0.1}})
    options = {"mt_config": str(write(tmp_path / "mine.yaml", [yaml.safe_dump(smoothed)]))}
    assert "sets model_conf.lsm_weight" in study("--dry_run", methods=methods, options=options, fails=True)


def test_two_languages_of_ones_own_corpus_live_side_by_side(study):
    listed = study("--dry_run", "--json", recipes=["custom/mt1"], methods=["ls"], sweep={"tgt_lang": ["de", "fr"]})
    assert [Path(row["exp"]).parents[1].name for row in json.loads(listed)] == ["custom", "custom_en-fr"]


def test_trying_decoding_settings_stores_only_the_validation_sets_choice(study, cli, must_c, tmp_path):
    def stored():
        [exp] = tmp_path.glob("must_c/exp/*")
        return [(exp / name).read_text() for name in ("decoding.json", "results.json", "RESULTS.md")]

    sweep = {"inference_args": ["--penalty 0.1", "--penalty 7"]}
    study("--corpus", must_c, methods=[{"method": "ls", "sweep": sweep}])
    [chosen] = (
        row for row in csv.DictReader((tmp_path / "reports/s/results.csv").open()) if row["chosen_on_validation"]
    )
    before = stored()
    assert chosen["method"].endswith(f"penalty {json.loads(before[0])['inference']['penalty']}")
    study("--inference_args", "--penalty 3", methods=["ls"])
    assert stored() == before


def test_runs_on_different_training_data_are_not_tested_against_each_other(study, must_c, tmp_path):
    records = ["--records", tmp_path / "kept"]
    assert "95% interval" in study("--corpus", must_c, *records, methods=["ls", "drophead"])
    shutil.rmtree(tmp_path / "must_c")
    write(must_c / "data/train/txt/train.de", ["ein anderer Satz"] * 12)
    study("--corpus", must_c, methods=["ls"])
    output = study("--report", *records, methods=["ls", "drophead"])
    assert "other training data" in output and "95% interval" not in output

    next(tmp_path.glob("kept/must_c/*")).parent.rename(tmp_path / "old")
    study("--report", *records, methods=["ls"])
    for path in tmp_path.glob("old/*"):
        if not (tmp_path / "kept/must_c" / path.name).exists():
            path.rename(tmp_path / "kept/must_c" / path.name)
    shutil.rmtree(tmp_path / "must_c")
    output = study("--report", *records, methods=["ls", "drophead"])
    assert "are not tested" in output and "95% interval" not in output


def test_a_report_needs_no_corpus_and_replaces_only_what_it_wrote(study, must_c, tmp_path):
    study("--corpus", must_c, methods=["ls", "drophead"])
    assert "drophead" in (tmp_path / "s.md").read_text()
    write(must_c / "data/notes.txt", ["unrelated"])
    assert "missing" not in study("--report", methods=["ls"])
    assert "drophead" not in (tmp_path / "s.md").read_text() and not (tmp_path / "reports/s/differences.png").exists()

    mine = [write(tmp_path / name, ["mine"]) for name in ("s.md", "reports/s/notes.txt", "reports/s/drafts/a.tex")]
    moved = must_c.rename(tmp_path / "moved")
    for corpus in ([], ["--corpus", must_c], ["--corpus", moved]):
        assert "missing" not in study("--report", *corpus, methods=["ls", "drophead"])
    assert [path.read_text() for path in mine] == ["mine\n"] * 3
