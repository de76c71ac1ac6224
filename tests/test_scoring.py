"""`espnet-dropdim score` against multi-bleu.perl's printed output and the formulas."""

import json
import math
from collections import Counter

import pytest
from helpers import write
from hypothesis import given
from hypothesis import strategies as st

from espnet_dropdim.scoring.metrics import score

sentences = st.lists(st.sampled_from("abc"), max_size=12)
corpora = st.lists(st.tuples(sentences, sentences), min_size=1, max_size=5).filter(
    lambda pairs: any(r for r, _ in pairs)
)


def measure(metric, pairs):
    return score(metric, [" ".join(r) for r, _ in pairs], ["\t".join(h).upper() for _, h in pairs])["score"]


def test_bleu_prints_what_multi_bleu_prints(cli, shared):
    folder = shared / "oracles/libri-trans-dev"
    rows = [line.split("\t") for line in (folder / "multi-bleu-expected.tsv").read_text().splitlines()]
    assert len(rows) == 4
    for name, expected in rows:
        assert cli("score", "--metric", "bleu", "--ref", folder / "dev.fr", "--hyp", folder / name) == f"{expected}\n"


def test_sacrebleu_is_the_default_one_and_signed(cli, shared):
    files = shared / "oracles/must-c-v1-tst-COMMON/tst-COMMON"
    result = json.loads(
        cli("score", "--metric=sacrebleu", f"--ref={files}.de", f"--hyp={files}.seamless.hyp.de", "--json")
    )
    assert round(result["score"], 4) == 26.7151 and "case:mixed|eff:no|tok:13a" in result["signature"]


@given(corpora)
def test_bleu_is_papinenis_formula(pairs):
    product = 1.0
    for n in range(1, 5):
        grams = [[Counter(tuple(s[i : i + n]) for i in range(len(s) - n + 1)) for s in pair] for pair in pairs]
        product *= sum((r & h).total() for r, h in grams) / max(1, sum(h.total() for _, h in grams))
    reference, hypothesis = (sum(len(pair[side]) for pair in pairs) for side in (0, 1))
    brevity = math.exp(min(0, 1 - reference / max(1, hypothesis)))
    assert measure("bleu", pairs) == pytest.approx(100 * brevity * product**0.25)


@given(corpora)
def test_wer_is_edit_distance_over_reference_words(pairs):
    def distance(reference, hypothesis):
        row = list(range(len(hypothesis) + 1))
        for i, word in enumerate(reference, 1):
            above, row = row, [i]
            for j, other in enumerate(hypothesis):
                row.append(min(above[j + 1] + 1, row[j] + 1, above[j] + (word != other)))
        return row[-1]

    assert measure("wer", pairs) == pytest.approx(
        100 * sum(distance(*p) for p in pairs) / sum(len(r) for r, _ in pairs)
    )


def test_case_is_lowered_the_unicode_way():
    assert score("bleu", ["ÄPFEL sind sehr SCHÖN"], ["äpfel sind sehr schön"])["score"] == pytest.approx(100)


@pytest.mark.parametrize("metric", ["bleu", "wer", "sacrebleu", "chrf"])
def test_missing_hypotheses_are_an_error(metric, cli, tmp_path):
    files = ["--ref", write(tmp_path / "ref", ["u1 a b", "u2 c d"]), "--hyp", write(tmp_path / "hyp", ["u1 a b"])]
    assert "has 2 lines, but" in cli("score", "--metric", metric, *files, fails=True)
    assert "lacks 1 of the ids" in cli("score", "--metric", metric, *files, "--keyed", fails=True)


def test_keyed_files_are_matched_by_id(cli, tmp_path):
    files = [
        "--ref",
        write(tmp_path / "ref", ["u1 a b", "u2 c d"]),
        "--hyp",
        write(tmp_path / "hyp", ["u2", "", "u1\ta b"]),
    ]
    assert json.loads(cli("score", "--metric", "wer", "--keyed", "--json", *files))["score"] == 50
    write(tmp_path / "hyp", ["u1 a", "u2 c", "u1 b"])
    assert "hyp:3: duplicate id 'u1'" in cli("score", "--metric", "wer", "--keyed", *files, fails=True)
