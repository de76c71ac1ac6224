"""`study --estimate`, and the refusal of a study that will not fit on the disk."""

import re
import shutil
from types import SimpleNamespace

import pytest
from helpers import TINY, write

from espnet_dropdim.espnet.arguments import parse_args
from espnet_dropdim.recipe.espnet_configs import training_config
from espnet_dropdim.recipe.layout import Layout
from espnet_dropdim.recipe.options import RunOptions
from espnet_dropdim.recipe.plan import plan
from espnet_dropdim.study import estimate
from espnet_dropdim.study.disk import count_parameters
from espnet_dropdim.study.sizes import Speed, find_workload
from espnet_dropdim.training.command import TRAINING_TASKS


def room(monkeypatch, free):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=free))


def row(output, name):
    [line] = [line for line in output.splitlines() if line.startswith(f"| {name} ")]
    return [float(cell) for cell in line.split("|")[2:] if cell.strip()]


@pytest.mark.parametrize("recipe", ["must_c/st1", "an4/asr1", "multi30k/mt1", "ptb/lm1"])
def test_parameters_are_counted_without_building_the_model(recipe, tmp_path):
    run = plan(recipe, RunOptions().with_options({"workdir": tmp_path, "ngpu": 0}))
    task = TRAINING_TASKS[run.task.name]
    args = parse_args(task.get_parser(), [], training_config(Layout(run), None) | {"init": None})
    args.token_list = args.src_token_list = [str(number) for number in range(4000)]
    args.normalize = None
    real = sum(parameter.numel() for parameter in task.build_model(args).parameters())
    assert 0.95 * real < count_parameters(run, 4000) <= real


def test_without_the_corpus_table_1_is_estimated_from_its_published_size(cli, tmp_path, monkeypatch):
    monkeypatch.setattr(estimate, "_measure", lambda runs, *_: [Speed(epoch=360, decoding=1800)] * len(runs))
    room(monkeypatch, 1e13)
    output = cli("study", "table1", "--estimate", "--workdir", tmp_path, "--ngpu", 2)
    assert "81 of 81 trainings remain, each on 2 GPUs" in output and "published sizes of MuST-C" in output
    assert row(output, "must_c/mt1") == [27, 360, 27 * 10.5, 27 * 21]  # 100 epochs
    features = float(re.search(r"([\d.]+) GB for features", output)[1])
    assert features == pytest.approx(408 * 3600 * 100 * 80 * 4 / 1e9, rel=0.02)  # its hours, in frames of 80 floats
    assert not list(tmp_path.glob("*/exp"))


def test_the_lengths_are_those_of_the_corpus(must_c, tmp_path):
    run = plan("must_c/asr1", RunOptions().with_options({"workdir": tmp_path, "corpus": must_c}))
    workload = find_workload(run)
    assert [len(part) for part in (workload.train, workload.valid, workload.decoded)] == [12, 3, 7]
    assert {frames for frames, _ in workload.train} == {90} and not (tmp_path / "dump").exists()


def test_it_times_each_task_and_trains_nothing(cli, must_c, tmp_path):
    study = write(tmp_path / "s.yaml", ["recipes: [must_c/asr1, must_c/mt1, demo/lm1]", "methods: [base]", "seeds: 2"])
    words = ["--corpus", f"must_c={must_c}", "--workdir", tmp_path / "w", "--ngpu", 0, "--nj", 1]
    output = cli("study", study, "--estimate", *words, "--asr_args", TINY["asr"], "--mt_args", TINY["mt"])
    assert "6 of 6 trainings remain, each on the CPU" in output and "published" not in output
    assert all(row(output, recipe)[0] == 2 for recipe in ("must_c/asr1", "must_c/mt1", "demo/lm1"))
    assert not list(tmp_path.glob("w/*/exp"))


def test_a_study_that_will_not_fit_is_refused_before_anything_is_made(cli, must_c, tmp_path, monkeypatch):
    room(monkeypatch, 20e9)
    error = cli("study", "table1", "--corpus", must_c, "--workdir", tmp_path / "w", fails=True)
    assert "will not fit on the disk" in error and "20.00 GB are free" in error and not (tmp_path / "w").exists()
