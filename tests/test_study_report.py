"""What a study's report says: its finding, its labels, its sets and metrics, and its LaTeX."""

import csv
import gzip
import json
import re
import shutil
import subprocess

import pytest
import yaml
from helpers import TINY, write

from espnet_dropdim.scoring.significance import Comparison
from espnet_dropdim.study.report import latex
from espnet_dropdim.study.report.finding import Contrast, finding
from espnet_dropdim.study.report.table import Bold, Table


def contrast(name, difference, p, metric="bleu"):
    return Contrast(name, "base", metric, difference, Comparison(difference, 0.5, p, 3))


@pytest.mark.parametrize(
    ("contrasts", "expected"),
    [
        ([contrast("a", 3, 0.2), contrast("b", 1, 0.01)], "^“b” is significantly better .* 1.00 BLEU .*p = 0.010"),
        ([contrast("a", 1, 0.01), contrast("b", -2, 0.01)], "^“a” .*; “b” is significantly worse$"),
        (
            [contrast("a", 1, 0.01, "wer"), contrast("b", -1, 0.3, "wer")],
            "^no row is .* better .*“a” is significantly worse, by 1.00 WER",
        ),
        ([contrast("a", -1, 0.3), contrast("b", 0.4, 0.3)], "^no row differs .*“b”, is 0.40 BLEU better"),
        ([contrast("a", 9, None)], "one seed allows no significance test$"),
    ],
)
def test_the_finding_follows_the_test(contrasts, expected):
    assert re.search(expected, finding(contrasts))


@pytest.mark.parametrize(
    ("row", "labels"),
    [
        ({"method": "ls+dropdim_span", "sweep": {"value": [2, 4]}}, ["+dropdim_span=2", "+dropdim_span=4"]),
        (
            {"label": "x", "sweep": {"mt_args": ["--max_epoch 3 --grad_clip 1", "--max_epoch 3 --grad_clip 2"]}},
            ["x, grad_clip 1", "x, grad_clip 2"],
        ),
        (
            {
                "label": "x",
                "sweep": {"encoder_conf.after_residual": [{"type": "gaussian", "rate": r} for r in (0.1, 0.2)]},
            },
            ["x, rate 0.1", "x, rate 0.2"],
        ),
        (
            {"sweep": {"encoder_conf.dropout_rate": [0.2], "decoder_conf.dropout_rate": [0.3]}},
            ["ls, encoder_conf.dropout_rate 0.2, decoder_conf.dropout_rate 0.3"],
        ),
    ],
)
def test_a_sweeps_labels_say_what_differs(row, labels, cli, tmp_path):
    study = {"recipes": ["demo/mt1"], "methods": ["ls", {"method": "ls"} | row]}
    listed = cli("study", write(tmp_path / "s.yaml", [yaml.safe_dump(study, sort_keys=False)]), "--dry_run")
    assert [line.split("  ")[1] for line in listed.splitlines()] == ["ls", *labels]


def rows_of(path):
    return list(csv.DictReader(path.read_text().splitlines()))


def test_every_set_and_metric_is_kept_and_the_study_file_says_which_leads(cli, must_c, tmp_path):
    def report(workdir, *words, fails=False, **keys):
        options = {"mt_args": TINY["mt"], "inference_args": "--beam_size 2 --maxlenratio -3 --penalty 2", "ngpu": 0}
        study = {"recipes": ["must_c/mt1"], "methods": ["ls", "dropdim_random=0.5"], "options": options} | keys
        words = [*words, "--workdir", tmp_path / workdir, "--records", tmp_path / "kept"]
        return cli("study", write(tmp_path / "s.yaml", [yaml.safe_dump(study)]), *words, fails=fails)

    shutil.copytree(must_c / "data/dev", must_c / "data/tst-HE")
    for path in list(must_c.glob("data/tst-HE/txt/dev.*")):
        path.rename(path.with_stem("tst-HE"))
    write(must_c / "data/tst-HE/txt/tst-HE.de", ["Geheimer Satz eins.", "Noch ein Satz.", "Sehr schön."])
    report("here", "--corpus", must_c)
    report("here", "--report", scored_on="tst-HE", metric="chrf")
    truth = json.loads(next(tmp_path.glob("here/must_c/exp/mt_ls*/results.json")).read_text())
    report("elsewhere", "--report", scored_on=["test_2016", "tst-HE"], metric="chrf")
    for workdir in ("here", "elsewhere"):
        folder = tmp_path / workdir / "reports/s"
        first, second = rows_of(folder / "results.csv")
        assert float(first["test_mean"]) == pytest.approx(truth["tst-HE.en-de"]["chrf"], rel=1e-5) and second["low"]
        scores = {row["set"]: row for row in rows_of(folder / "scores.csv") if row["method"] == "ls"}
        assert scores.keys() == truth.keys()
        for name, figures in truth.items():
            for key in ("bleu", "sacrebleu", "chrf", "length_ratio"):
                assert float(scores[name][key]) == pytest.approx(figures[key], rel=1e-5)
            assert (int(scores[name]["sentences"]), float(scores[name]["penalty"])) == (figures["utterances"], 2)
        page = (folder / "report.html").read_text()
        assert truth["dev.en-de"]["chrf_signature"] in page and "Results on tst-COMMON.en-de" in page
        assert ("The sentences that differ most" in page) == (workdir == "here")

    words = set((must_c / "data/tst-HE/txt/tst-HE.de").read_text().lower().split())
    stored = gzip.decompress(next(tmp_path.glob("kept/must_c/*")).read_bytes()).decode().lower()
    assert not words & set(re.findall(r"\w{4,}", stored))
    assert "was scored on dev.en-de" in report("here", "--report", scored_on="tst-XX", fails=True)
    assert "Write `scored_on: validation`" in report("here", "--report", scored_on="dev", fails=True)

    shown = report("here", "--report", scored_on="validation", metric="chrf")
    texts = [path.read_text() for path in tmp_path.glob("here/reports/s/[!.]*") if path.suffix not in (".png", ".pdf")]
    assert not any(re.search(r"tst-|test_mean|test chrF", re.sub(r'src="[^"]*"', "", text)) for text in [shown, *texts])
    assert rows_of(tmp_path / "here/reports/s/results.csv")[1]["low"]


@pytest.mark.parametrize("engine", ["pdflatex", "xelatex"])
def test_the_latex_compiles_in_two_columns_whatever_the_labels_hold(engine, tmp_path):
    if not shutil.which(engine):
        pytest.skip(f"needs {engine}")
    labels = [
        "α = 0.1, Ελληνικά",
        "中文 한국어 😀",
        "[é ą ß] $&#_^~\\{}%",
        "ls+ordinary_dropout=0.2+dropdim_random=0.005" * 2,
    ]
    rows = [[label, Bold("27.65 ± 0.24"), "26.31 ± 0.40", "-0.63", "[-0.62, +1.89] †", "< 0.001 *"] for label in labels]
    wide = Table(labels[1], ["method", "validation", "test BLEU ↑", "difference", "95% interval", "p"], rows * 15)
    write(tmp_path / "tables.tex", [latex.document([wide, Table("Narrow", ["method", "WER ↓"], [["α", "1.00"]])])])
    paper = r"\documentclass[twocolumn]{article}\usepackage{booktabs}\begin{document}x\input{tables}\end{document}"
    write(tmp_path / "paper.tex", [paper])
    subprocess.run([engine, "-interaction=batchmode", "paper.tex"], cwd=tmp_path, check=True, capture_output=True)
    assert not re.search("Overfull|Missing character|too large", (tmp_path / "paper.log").read_text(errors="replace"))
