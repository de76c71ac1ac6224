"""Studies: the grid, and its table."""

import json
import statistics

import pytest
import yaml
from helpers import TINY


def test_the_demo_lists_its_trainings_without_doing_anything(cli, tmp_path):
    rows = json.loads(cli("study", "demo", "--workdir", tmp_path, "--seeds", 2, "--dry_run", "--json"))
    expected = [(task, method) for task in ("asr", "mt", "st") for method in ("base", "dropdim_random")] + [
        ("asr", "ls")
    ]
    assert sorted((row["task"], row["method"], row["seed"]) for row in rows) == sorted(
        (*e, s) for e in expected for s in (1, 2)
    )
    assert not list(tmp_path.iterdir())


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
    rows = {
        cells[1]: cells[2:5]
        for line in (tmp_path / "mine.md").read_text().splitlines()
        if len(cells := [c.strip() for c in line.split("|")]) > 4
    }
    assert rows["ls"][0] == f"{statistics.mean(errors):.2f} ± {statistics.stdev(errors):.2f}"
    assert rows["dropdim_span"][1] == "failed"


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"method": ["base"]}, "did you mean 'methods'"),
        ({"methods": ["bass"]}, "did you mean 'base'"),
        ({"recipes": None}, "`recipes` must be a list"),
        ({"seeds": [1, 2]}, "how many"),
        ({"options": {"nbep": 5}}, "did you mean 'nbpe'"),
        ({"options": {"mt_tag": "x"}}, "cannot hold mt_tag"),
    ],
)
def test_a_bad_study_file_is_refused(change, message, cli, tmp_path):
    (tmp_path / "s.yaml").write_text(yaml.safe_dump({"recipes": ["demo/mt1"], "methods": ["base"]} | change))
    assert message in cli("study", tmp_path / "s.yaml", "--dry_run", fails=True)
