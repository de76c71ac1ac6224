"""What commit 52a5b00 stored stays up to date, resumes, infers and reports. That commit's own code writes it here."""

import csv
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch
import yaml
from helpers import TINY, write, write_must_c

SHORT = ["--inference_args", "--beam_size 2 --maxlenratio -3 --maxlen_margin 0"]
SMALL_LM = "--lm_conf embed_dim=8 --lm_conf hidden_size=8 --max_epoch 1 --batch_size 2"
MUST_C = ["--corpus", "en-de", "--workdir", "work/must_c", "--ngpu", "0"]
RUNS = {
    "st": ["must_c/st1", *MUST_C, *SHORT, "--st_args", TINY["st"], "--asr_args", TINY["asr"], "--stop_stage", "14"],
    "mt": ["must_c/mt1", *MUST_C, *SHORT, "--mt_args", TINY["mt"], "--mt_tag", "t", "--method", "dropdim_span_ls"],
    "asr": [
        *("must_c/asr1", *MUST_C, *SHORT, "--asr_args", f"{TINY['asr']} --normalize null --model_conf ctc_weight=0.3"),
        *("--speed_perturb_factors", "0.9 1.0", "--train_share", "0.5", "--feats_type", "fbank", "--seed", "2"),
    ],
    "lm": ["demo/lm1", "--workdir", "work/demo", "--ngpu", "0", "--lm_args", SMALL_LM, "--method", "concrete"],
}
KILLED = [*RUNS["st"], "--seed", "3", "--st_tag", "killed", "--st_args", "--max_epoch 2"]
STUDY = ["s.yaml", "--corpus", "en-de", "--records", "kept"]
# Runs commands in one process, since importing ESPnet takes longer than they do. The last dies after its first epoch.
WRITER = """
import json, os, sys
from espnet_dropdim.cli import main
from espnet_dropdim.training.trainer import Trainer

*commands, killed = json.loads(sys.argv[1])
for words in commands:
    main(words)
save = Trainer._save


def save_and_die(trainer):
    save(trainer)
    if trainer.folder.name == "st_killed":
        sys.stdout.flush()
        os._exit(0)


Trainer._save = save_and_die
main(killed)
"""


@pytest.fixture(scope="module")
def stored(old_release, tmp_path_factory):
    """The folder that the old release worked in."""
    folder = tmp_path_factory.mktemp("format_1")
    write_must_c(folder)
    write(folder / "in.txt", ["One, two!"])
    study = {"recipes": ["must_c/mt1"], "methods": ["ls", "drophead"], "analysis": {"test_noise": {"rates": [0.1]}}}
    study["options"] = {"mt_args": TINY["mt"], "inference_args": SHORT[1], "ngpu": 0, "nj": 1}
    write(folder / "s.yaml", [yaml.safe_dump(study)])
    commands = [["run", *words] for words in RUNS.values()]
    commands += [["study", *STUDY], ["export", "work/must_c/exp/mt_t", "model"], ["infer", "model", "in.txt"]]
    done = subprocess.run(
        [sys.executable, "-c", WRITER, json.dumps([*commands, ["run", *KILLED]])],
        cwd=folder,
        env=os.environ | {"PYTHONPATH": str(old_release)},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr[-3000:]
    assert json.loads((folder / "work/must_c/exp/mt_t/experiment.json").read_text())["format"] == 1
    translation = done.stdout.partition("plain ESPnet decodes with it\n")[2].splitlines()[0]
    write(folder / "out.txt", [translation])
    return folder


@pytest.fixture
def old(stored, monkeypatch):
    monkeypatch.chdir(stored)
    return stored


@pytest.mark.parametrize("task", RUNS)
def test_a_run_is_up_to_date_under_the_same_command(task, old, cli):
    before = {path: path.read_bytes() for path in old.glob("work/*/exp/*/results.json")}
    stages = [line for line in cli("run", *RUNS[task]).splitlines() if line.startswith("stage")]
    assert len(stages) >= 6 and all(line.endswith("up to date") for line in stages)
    assert {path: path.read_bytes() for path in old.glob("work/*/exp/*/results.json")} == before


def test_a_changed_setting_is_refused_by_name(old, cli):
    assert "optim_conf.lr: 0.0007 -> 0.5" in cli("run", *RUNS["mt"], "--mt_args", "--optim_conf lr=0.5", fails=True)
    assert "seed: 1 -> 7" in cli("run", *RUNS["mt"], "--seed", 7, "--stage", 12, fails=True)


def test_a_killed_st_run_resumes(old, cli):
    assert torch.load("work/must_c/exp/st_killed/checkpoint.pth")["settings"]["cudnn_enabled"] is False
    torch.backends.cudnn.enabled = True  # as in a new process
    output = cli("run", *KILLED)
    assert "resuming after epoch 1" in output and "BLEU" in output


def test_a_longer_run_goes_on_from_an_old_one(old, cli):
    assert "resuming after epoch 1" in cli("run", *RUNS["asr"], "--asr_args", "--max_epoch 2")


def test_an_experiment_and_an_export_infer_as_they_did(old, cli, tmp_path):
    cli("export", "work/must_c/exp/mt_t", tmp_path / "again")
    for folder in ("work/must_c/exp/mt_t", "model", tmp_path / "again"):
        assert cli("infer", folder, "in.txt") == Path("out.txt").read_text()


def test_a_study_is_up_to_date_and_its_records_report(old, cli, tmp_path):
    def numbers(workdir):
        with Path(workdir, "reports/s/results.csv").open() as file:
            return [(row["method"], row["test_mean"], row["difference"], row["low"]) for row in csv.DictReader(file)]

    before, records = numbers("work"), sorted(Path("kept").rglob("*"))
    assert "3 jobs, of which 3 are up to date" in cli("study", *STUDY)
    assert "<!-- espnet-dropdim" in Path("work/s.md").read_text() and sorted(Path("kept").rglob("*")) == records
    cli("study", *STUDY, "--report", "--workdir", tmp_path)
    assert numbers("work") == numbers(tmp_path) == before and before[1][2]


def test_old_features_that_are_cut_short_are_made_again(old, cli):
    ark = Path("work/must_c/dump/mfcc/dev.en-de/feats.1.ark")
    whole = ark.read_bytes()
    os.truncate(ark, len(whole) - 4)
    cli("run", *RUNS["st"])
    assert ark.read_bytes() == whole


def test_an_experiment_that_did_not_record_its_languages_exports(old, cli, tmp_path):
    exp = shutil.copytree("work/must_c/exp/mt_t", tmp_path / "moved", ignore=shutil.ignore_patterns("decod*", "hist*"))
    record = json.loads((exp / "experiment.json").read_text())
    write(exp / "experiment.json", [json.dumps({key: value for key, value in record.items() if "lang" not in key})])
    cli("export", exp, tmp_path / "out")
    assert json.loads((tmp_path / "out/model.json").read_text())["tgt_lang"] == "de"


def test_old_runs_are_decoded_as_new_ones_are_once_a_study_has_both(old, cli):
    before = {path: path.read_bytes() for path in old.glob("work/must_c/exp/mt_*_seed1*/decoding.json")}
    cli("study", "s.yaml", "--seeds", 2)
    assert len(list(old.glob("work/must_c/exp/mt_*_seed?*/decode*/dev.en-de/length_bonus.json"))) == 4
    assert before and {path: path.read_bytes() for path in before} == before


def test_text_counts_by_content_from_the_first_run_on(old, cli):
    cli("run", *RUNS["mt"], "--stop_stage", 1)
    path = Path("en-de/data/train/txt/train.de")
    before = path.stat()
    path.write_bytes(path.read_bytes().replace(b"Satz", b"Satt"))
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert "train text: its content changed" in cli("run", *RUNS["mt"], fails=True)
