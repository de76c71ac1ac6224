"""Studies: the grid, its launching and its report."""

import csv
import json
import re
import statistics
import subprocess
import sys
from pathlib import Path

import pytest
import yaml
from helpers import TINY

from espnet_dropdim.launch.local import choose_gpus
from espnet_dropdim.recipe.options import RunOptions
from espnet_dropdim.recipe.plan import plan
from espnet_dropdim.support.config import flatten
from espnet_dropdim.support.files import read_table


def test_the_demo_lists_its_trainings_without_doing_anything(cli, tmp_path):
    rows = json.loads(cli("study", "demo", "--workdir", tmp_path, "--seeds", 2, "--dry_run", "--json"))
    methods = ["base", "ls", "dropout", "dropdim_random"]
    assert [(row["method"], row["seed"]) for row in rows] == [(method, seed) for method in methods for seed in (1, 2)]
    assert not list(tmp_path.iterdir())


def test_planning_a_study_does_not_import_torch():
    code = "import sys, espnet_dropdim.study.command, espnet_dropdim.study.report.write; print('torch' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "False\n"


def test_a_study_fills_its_table_and_one_failure_stops_nothing_else(cli, must_c, tmp_path):
    """MT's span of 40 does not fit a model 32 wide."""
    narrow = " --encoder_conf output_size=32"
    options = {f"{task}_args": flags + narrow for task, flags in TINY.items()}
    options["mt_args"] += " --frontend_conf embed_dim=32"
    options["inference_args"] = "--beam_size 2 --maxlenratio -3"
    study = {
        "recipes": ["must_c/asr1", "must_c/mt1", "must_c/st1"],
        "methods": ["ls", "dropdim_span"],
        "options": options,
    }
    (tmp_path / "mine.yaml").write_text(yaml.safe_dump(study))
    words = [
        "study",
        tmp_path / "mine.yaml",
        "--corpus",
        must_c,
        "--workdir",
        tmp_path,
        "--seeds",
        2,
        "--ngpu",
        0,
        "--nj",
        2,
    ]
    assert "max_span must be from 0 to the model's width" in cli(*words, fails=True)

    assert len(list(tmp_path.glob("must_c/exp/*/results.json"))) == 10
    assert len(list(tmp_path.glob("must_c/exp/asr_*"))) == 4  # ST starts from the `ls` runs of the table
    errors = [
        json.loads(path.read_text())["tst-COMMON.en-de"]["wer"]
        for path in tmp_path.glob("must_c/exp/asr_ls*/results.json")
    ]
    lines = [line.replace("**", "").split("|") for line in (tmp_path / "mine.md").read_text().splitlines()]
    scores = {(line[1].split(",")[0].strip(), line[2].strip()): line[4].strip() for line in lines if len(line) > 4}
    assert scores["must_c/asr1", "ls"] == f"{statistics.mean(errors):.2f} ± {statistics.stdev(errors):.2f}"
    assert scores["must_c/mt1", "dropdim_span"] == "failed"


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"method": ["base"]}, "did you mean 'methods'"),
        ({"methods": ["bass"]}, "did you mean 'base'"),
        ({"recipes": None}, "`recipes` must be a list"),
        ({"seeds": [1, 2]}, "how many"),
        ({"options": {"nbep": 5}}, "did you mean 'nbpe'"),
        ({"options": {"mt_tag": "x"}}, "cannot hold mt_tag"),
        ({"sweep": {"rate": [0.1]}}, "is called `value`"),
        ({"sweep": {"max_epoch": 3}}, "a list of values"),
        ({"baseline": "ls"}, "unknown baseline 'ls'"),
        ({"analysis": {"test_noise": {"kinds": ["dropout"]}}}, "bernoulli"),
        ({"extends": "s.yaml"}, "leads back"),
        ({"seeds": 10**6}, "the limit is"),
        ({"metric": "wer"}, "unknown metric 'wer'"),
        ({"scored_on": ["validation", "test"]}, "not both"),
        ({"scored_on": "validation", "analysis": "attention"}, "measured on the test set"),
    ],
)
def test_a_bad_study_file_is_refused(change, message, cli, tmp_path):
    (tmp_path / "s.yaml").write_text(yaml.safe_dump({"recipes": ["demo/mt1"], "methods": ["base"]} | change))
    assert message in cli("study", tmp_path / "s.yaml", "--dry_run", fails=True)


def dry_run(cli, *words):
    return json.loads(cli("study", *words, "--dry_run", "--json", "--seeds", 1))


@pytest.mark.parametrize(
    ("name", "trainings"),
    [
        *{"table1": 27, "table2": 8, "table3": 12, "lm_table1": 84, "lm_table2": 84, "lm_compounding": 24}.items(),
        *{"figure2": 36, "figure3": 2, "figure4": 24, "figure5": 4, "figure6": 4}.items(),
    ],
)
def test_each_shipped_study_plans_its_trainings(name, trainings, cli):
    assert len(dry_run(cli, name)) == trainings


def test_studies_share_the_runs_that_they_have_in_common(cli):
    table1, table3, figure2, figure4 = (
        {row["exp"] for row in dry_run(cli, n)} for n in ("table1", "table3", "figure2", "figure4")
    )
    assert [len(table1 & other) for other in (table3, figure2, figure4)] == [6, 9, 3]


def test_a_swept_value_reaches_the_noise_and_two_corpora_stay_apart(cli, tmp_path):
    study = {
        "recipes": [{"recipe": "custom/mt1", "corpus": name} for name in "ab"],
        "methods": ["ls", "ls+dropdim_random"],
    }
    (tmp_path / "s.yaml").write_text(yaml.safe_dump(study | {"sweep": {"value": [0.02, 0.2]}}))
    folders = [Path(row["exp"]) for row in dry_run(cli, tmp_path / "s.yaml")]
    assert len({folder.parent for folder in folders}) == 2
    assert {f.name for f in folders} == {f"mt_ls{x}_seed1" for x in ("", "+dropdim_random=0.02", "+dropdim_random=0.2")}


def test_ordinary_dropout_is_set_everywhere_and_keeps_its_rate_in_a_noises_sweep(cli, tmp_path):
    config = plan("multi30k/mt1", RunOptions().with_options({"method": "ordinary_dropout=0.3"})).config
    rates = {key for key, value in flatten(config).items() if value == 0.3}
    sides = {f"{side}_conf.{kind}dropout_rate" for side in ("encoder", "decoder") for kind in ("", "positional_")}
    assert rates == {*sides, "frontend_conf.positional_dropout_rate"}

    config = plan("multi30k/mt1", RunOptions().with_options({"method": "ordinary_dropout=0.3@decoder"})).config
    assert {key.split(".")[0] for key, value in flatten(config).items() if value == 0.3} == {"decoder_conf"}

    tuned = {"method": "ls+ordinary_dropout", "sweep": {"value": [0.3]}}
    study = {"recipes": ["multi30k/mt1"], "methods": [tuned, "ordinary_dropout=0.3+dropdim_random"]}
    (tmp_path / "s.yaml").write_text(yaml.safe_dump(study | {"sweep": {"value": [0.02]}}))
    assert [(Path(row["exp"]).name, row["value"]) for row in dry_run(cli, tmp_path / "s.yaml")] == [
        ("mt_ls+ordinary_dropout=0.3_seed1", 0.3),
        ("mt_ordinary_dropout=0.3+dropdim_random=0.02_seed1", 0.02),
    ]


def test_shares_of_the_data_are_nested_and_shorten_the_warm_up(cli, tmp_path):
    kept = []
    for share in ("10%", "0.5"):
        cli("run", "demo/st1", "--workdir", tmp_path, "--train_share", share, "--stop_stage", 2)
    for name in ("_share0.1", "_share0.5", ""):
        rows = read_table(tmp_path / f"data/train.en-de{name}/segments")
        kept.append({key: float(row.split()[2]) - float(row.split()[1]) for key, row in rows.items()})
    assert set(kept[0]) < set(kept[1]) and sum(kept[0].values()) / sum(kept[2].values()) == pytest.approx(
        0.1, abs=0.002
    )
    run = plan("must_c/st1", RunOptions().with_options({"train_share": 0.1}))
    assert [each.config["scheduler_conf"]["warmup_steps"] for each in (run, run.pretrained)] == [2500, 2500]


def test_the_report_of_a_half_finished_study_keeps_names_as_text(cli, must_c, tmp_path):
    label = "=1+<b>a_b|$x$"
    study = {"extends": "table1", "recipes": ["must_c/mt1"], "analysis": {"curves": None, "attention": None}}
    study["analysis"]["test_noise"] = {"rates": [0.3]}
    study["methods"] = ["ls", {"method": "dropdim_span", "label": label, "sweep": {"value": [2, 4]}}]
    study["options"] = {"mt_args": TINY["mt"], "inference_args": "--beam_size 2 --maxlenratio -3", "ngpu": 0}
    (tmp_path / "s.yaml").write_text(yaml.safe_dump(study))
    words = ["study", tmp_path / "s.yaml", "--corpus", must_c, "--workdir", tmp_path]
    assert "Chosen on the validation set" in cli(*words, "--seeds", 2)
    assert "of which 7 are up to date" in cli(*words, "--seeds", 2)
    assert "7 done, 3 waiting; about" in cli(*words, "--status")
    assert "(2 of 3)" in cli(*words, "--report")

    folder = tmp_path / "reports/s"
    figures = ["attention", "curves", "differences", "sweep", "test_noise"]
    assert [sorted(path.stem for path in folder.glob(f"*.{kind}")) for kind in ("png", "pdf")] == [figures, figures]
    page = (folder / "report.html").read_text()
    assert "<b>" not in page and page.count('src="data:image/png') == 5 == page.count("src=")
    assert r"=1+$<$b$>$a\_b$|$\$x\$" in (folder / "tables.tex").read_text()
    rows = list(csv.DictReader((folder / "results.csv").read_text().splitlines()))
    assert [(row["method"], row["finished"], row["paper"]) for row in rows[:2]] == [
        ("ls", "2", "27.88"),
        (f"'{label} 2", "2", ""),
    ]


def test_records_give_the_same_report_without_the_runs(cli, must_c, tmp_path):
    study = {"recipes": ["must_c/mt1"], "methods": ["ls", "drophead"], "seeds": 2, "analysis": ["curves"]}
    study["options"] = {"mt_args": TINY["mt"], "inference_args": "--beam_size 2 --maxlenratio -3", "ngpu": 0}

    def report(workdir, *words, fails=False, **change):
        (tmp_path / "s.yaml").write_text(yaml.safe_dump(study | change))
        words = [*words, "--workdir", tmp_path / workdir, "--records", tmp_path / "kept"]
        output = cli("study", tmp_path / "s.yaml", *words, fails=fails)
        if fails:
            return output
        return re.sub(r"- (Study|Command): .*\n", "", (tmp_path / workdir / "reports/s/report.md").read_text())

    assert "no such folder" in report("elsewhere", "--report", fails=True)
    first = report("here", "--corpus", must_c)
    assert "missing" not in first and report("elsewhere", "--report") == first
    assert "4 run(s) are read from records" in (tmp_path / "elsewhere/reports/s/report.md").read_text()

    kept = {path: path.read_bytes() for path in tmp_path.glob("kept/must_c/*")}
    figures = next(tmp_path.glob("here/must_c/exp/mt_ls_seed1*/decode*/score/figures.json"))
    figures.write_text(json.dumps({name: {"bleu": 77.0} for name in json.loads(figures.read_text())}))
    next(tmp_path.glob("here/must_c/exp/mt_ls_seed2*/results.json")).unlink()  # its record must not hide that
    assert "77.00 (1 of 2)" in report("here", "--corpus", must_c, "--report")
    assert kept == {path: path.read_bytes() for path in tmp_path.glob("kept/must_c/*")}

    respelt = [{"method": "base", "label": "ls", "model_conf.lsm_weight": 0.1}, "drophead"]
    assert report("elsewhere", "--report", methods=respelt) == first
    assert "2 of 4 runs are missing" in report("elsewhere", "--report", methods=["ls", "drophead=0.2"])
    assert "4 of 4 runs are missing" in report("third", "--report", analysis=["attention"])

    damaged = next(tmp_path.glob("kept/must_c/*"))
    damaged.write_bytes(damaged.read_bytes()[:99])
    assert f"{damaged} is damaged" in report("elsewhere", "--report", fails=True)


def test_a_language_model_study_reports_its_losses_by_step_and_its_learnt_rates(cli, tmp_path):
    study = {"extends": "lm_compounding", "methods": ["standard", "concrete"], "sweep": {"lm_conf.cell": ["gru"]}}
    (tmp_path / "s.yaml").write_text(yaml.safe_dump(study))
    output = cli("study", tmp_path / "s.yaml", "--recipes", "demo", "--seeds", 1, "--workdir", tmp_path, "--ngpu", 0)
    assert "paper" not in output and {"compounding.pdf", "rates.pdf"} < {
        p.name for p in tmp_path.glob("reports/s_demo/*")
    }
    result = json.loads(next(tmp_path.glob("demo/exp/lm_standard*/analysis/*/result.json")).read_text())
    forced, free = (result[mode]["mean"] for mode in ("teacher_forced", "free_running"))
    assert free[0] == pytest.approx(forced[0], abs=1e-4) and sum(free) > sum(forced)


def test_runs_share_a_gpu_only_where_they_fit():
    assert choose_gpus(1, 0.3, {"0": [0.5], "1": [0.3]}) == ["1"]
    assert choose_gpus(1, 1.0, {"0": [0.1], "1": []}) == ["1"]
    assert choose_gpus(2, 1.0, {"0": [0.1], "1": []}) is None
    assert choose_gpus(1, 0.1, {"0": [0.1] * 4}) is None
