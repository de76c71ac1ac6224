"""The `compare` command, as its users meet it. tests/test_comparison.py checks the statistics."""

import json
import random
import subprocess
import sys

import pytest
import sacrebleu
from helpers import write

WORDS = [f"w{number}" for number in range(50)]
REFERENCES = [" ".join(random.Random(line).choices(WORDS, k=10)) for line in range(60)]


def output(path, error_rate, seed):
    rng = random.Random(seed)
    return write(path, [" ".join("<x>" if rng.random() < error_rate else w for w in r.split()) for r in REFERENCES])


@pytest.fixture
def compare(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write(tmp_path / "ref", REFERENCES)
    for seed in (1, 2, 3):
        output(tmp_path / f"poor{seed}", 0.4, seed)
        output(tmp_path / f"good{seed}", 0.1, seed)

    def run(*systems, flags=(), metric="sacrebleu", fails=False):
        words = [word for system in systems for word in ("--system", system)]
        return cli("compare", "--metric", metric, "--ref", "ref", *words, *flags, fails=fails)

    return run


def test_the_json_has_sacrebleus_scores(compare, tmp_path):
    base, ours = json.loads(compare("base=poor1", "ours=good1", flags=["--json"]))
    expected = [
        sacrebleu.corpus_bleu((tmp_path / name).read_text().splitlines(), [REFERENCES]).score
        for name in ("poor1", "good1")
    ]
    assert [base["score"], ours["score"]] == pytest.approx(expected)
    assert [base[key] for key in ("name", "difference", "low", "high", "p")] == ["base", None, None, None, None]
    assert 0 < ours["low"] < ours["difference"] < ours["high"] and ours["p"] < 0.001


@pytest.mark.parametrize("metric", ["bleu", "wer"])
def test_the_finding_knows_which_way_is_better(metric, compare):
    poor, good = "poor=poor1,poor2,poor3", "good=good1,good2,good3"
    assert "better than “poor”" in compare(poor, good, metric=metric).splitlines()[0]
    assert "worse than “good”" in compare(good, poor, metric=metric).splitlines()[0]
    assert "not significant" in compare("a=poor1,poor2", "b=poor2,poor3", metric=metric).splitlines()[0]


def test_one_file_each_says_what_the_test_leaves_out(compare):
    assert "leaves out how much training varies" in compare("a=poor1", "b=good1")
    assert "leaves out" not in compare("a=poor1,poor2", "b=good1,good2")


def test_names_and_paths_may_hold_an_equals_sign(compare, tmp_path):
    output(tmp_path / "rate=0.1/hyp", 0.1, 1)
    results = json.loads(compare("a=rate=0.1/hyp", "p=0.1=rate=0.1/hyp", flags=["--json"]))
    assert [(result["name"], result["difference"]) for result in results] == [("a", None), ("p=0.1", 0)]


@pytest.mark.parametrize(
    ("systems", "message"),
    [
        (["a=poor1"], "twice or more"),
        (["a=poor1", "a=poor2"], "two systems are called 'a'"),
        (["a=poor1", "good1"], "expected NAME=FILE"),
        (["a=poor1", "b=absent"], "absent"),
    ],
)
def test_bad_systems_are_refused(systems, message, compare):
    assert message in compare(*systems, fails=True)


def test_the_report_keeps_text_as_text_and_replaces_only_its_own_files(compare, tmp_path):
    for _ in range(2):
        compare("<i>=poor1", "@b|c=good1", flags=["--out", "."])
    page = (tmp_path / "report.html").read_text()
    assert "<i>" not in page and "<x>" not in page and "<mark>&lt;x&gt;</mark>" in page
    assert "'@b|c" in (tmp_path / "results.csv").read_text() and r"@b\|c" in (tmp_path / "report.md").read_text()

    write(tmp_path / "tables.tex", ["mine"])
    assert "has been edited" in compare("a=poor1", "b=good1", flags=["--out", "."], fails=True)
    assert (tmp_path / "tables.tex").read_text() == "mine\n" and (tmp_path / "report.html").read_text() == page


def test_it_imports_neither_torch_nor_matplotlib(compare):
    words = ["compare", "--metric", "wer", "--ref", "ref", "--system", "a=poor1", "b=good1", "--out", "out"]
    code = f"import sys; from espnet_dropdim.cli.commands import main; main({words}); print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code], text=True).splitlines()[-1].split()
    assert not {"torch", "matplotlib", "espnet2"} & set(modules)
