"""Comparing systems' output files, against sacreBLEU's paired bootstrap."""

import random
import subprocess
import sys

import numpy as np
import pytest
from helpers import write
from hypothesis import given
from hypothesis import strategies as st

from espnet_dropdim.scoring.comparison import compare_systems, measure_systems, read_systems
from espnet_dropdim.scoring.examples import largest_differences, mark_differences
from espnet_dropdim.scoring.metrics import METRICS, build_metric
from espnet_dropdim.support.errors import UserError

REFERENCES = [" ".join(random.Random(seed).choices("abcdefghij", k=12)) for seed in range(200)]


def output(seed, errors):
    rng = random.Random(seed)
    return [" ".join("x" if rng.random() < errors else word for word in line.split()) for line in REFERENCES]


def bootstrap_interval(name, references, baseline, system):
    """The 95% interval of the difference over resampled sentences, with sacreBLEU's own counts and formula."""
    from sacrebleu.metrics import BLEU, CHRF

    scorer = BLEU(force=True) if name == "sacrebleu" else CHRF()
    theirs, ours = (np.array(scorer._extract_corpus_statistics(lines, [references])) for lines in (baseline, system))
    differences = [
        scorer._compute_score_from_stats(ours[drawn].sum(0)).score
        - scorer._compute_score_from_stats(theirs[drawn].sum(0)).score
        for drawn in np.random.default_rng(0).integers(len(references), size=(2000, len(references)))
    ]
    return np.percentile(differences, [2.5, 97.5])


@pytest.mark.parametrize("name", ["sacrebleu", "chrf"])
def test_one_file_a_system_gives_the_bootstraps_interval(name):
    metric, baseline, system = build_metric(name), output(1, 0.2), output(2, 0.17)
    first, second = compare_systems(metric, measure_systems(metric, [REFERENCES], {"a": [baseline], "b": [system]}))
    assert (first.p, second.counts_seeds) == (None, False)
    assert second.score == pytest.approx(metric.score([REFERENCES], system)["score"])
    assert second.difference == pytest.approx(second.score - first.score)
    expected = bootstrap_interval(name, REFERENCES, baseline, system)
    assert [second.low, second.high] == pytest.approx(expected, abs=0.05 * np.ptp(expected))
    assert (second.p < 0.05) == (second.low > 0)


def test_real_systems_differ_where_sacrebleus_paired_bootstrap_says_so(shared):
    from sacrebleu.metrics import BLEU
    from sacrebleu.significance import PairedTest

    folder, metric = shared / "oracles/libri-trans-dev", build_metric("sacrebleu")
    files = {name: [folder / f"dev.{name}.out"] for name in ("MT.1.beam8", "MT.2.greedy", "AST.1.beam8")}
    references, systems = read_systems(metric, [folder / "dev.fr"], files)
    named = [(system.name, system.outputs[0]) for system in systems]
    _, expected = PairedTest(named, {"BLEU": BLEU(force=True, references=references)}, None, test_type="bs")()
    for ours, theirs in zip(compare_systems(metric, systems)[1:], expected["BLEU"][1:], strict=True):
        assert ours.score == pytest.approx(theirs.score)
        assert (ours.p_uncorrected < 0.05) == (theirs.p_value < 0.05)


@pytest.mark.parametrize("name", METRICS)
def test_seeds_that_vary_widen_the_interval(name):
    metric = build_metric(name)
    outputs = {
        "base": [output(seed, 0.2) for seed in (1, 2, 3)],
        "steady": [output(seed, 0.1) for seed in (4, 5, 6)],
        "lucky": [output(7, 0.02), output(8, 0.24), output(9, 0.04)],
    }
    _, steady, lucky = compare_systems(metric, measure_systems(metric, [REFERENCES], outputs))
    assert steady.p == pytest.approx(2 * steady.p_uncorrected) and steady.p < 0.05 < lucky.p
    assert lucky.counts_seeds and lucky.low < 0 < lucky.high and lucky.score == pytest.approx(np.mean(lucky.scores))


def test_equal_files_do_not_differ_and_bad_files_are_named(tmp_path):
    metric = build_metric("bleu")
    reference, same = write(tmp_path / "ref", REFERENCES), write(tmp_path / "same", output(1, 0.2))
    references, systems = read_systems(metric, [reference], {"a": [same], "b": [same]})
    assert compare_systems(metric, systems)[1].p == 1 and largest_differences(metric, references, *systems) == []
    with pytest.raises(UserError, match="short has 199"):
        read_systems(metric, [reference], {"a": [same], "b": [write(tmp_path / "short", REFERENCES[1:])]})
    with pytest.raises(UserError, match="names one file twice"):
        read_systems(metric, [reference], {"a": [same, same]})


def test_comparing_needs_no_torch():
    code = "import sys, espnet_dropdim.scoring.examples; assert not {'torch', 'espnet2'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.parametrize("name", METRICS)
def test_the_sentences_that_move_the_score_most_come_first(name):
    metric, baseline, system = build_metric(name), list(REFERENCES), list(REFERENCES)
    baseline[4], system[9] = "x y z", "x" + REFERENCES[9][1:]
    systems = measure_systems(metric, [REFERENCES], {"a": [baseline], "b": [system]})
    large, small = largest_differences(metric, [REFERENCES], *systems)
    assert [(large.line, large.better), (small.line, small.better)] == [(5, True), (10, False)]
    assert small.system == [("x", True), (REFERENCES[9][1:], False)] and small.references == [REFERENCES[9]]
    before, after = (metric.score([REFERENCES], lines)["score"] for lines in (baseline, REFERENCES))
    assert large.effect == pytest.approx(after - before)


@pytest.mark.parametrize(
    ("first", "second", "marked"),
    [
        ("A big red hat.", "A small hat!", [["big red", "."], ["small", "!"]]),
        ("今天天氣很好", "今天天汽很好", [["氣"], ["汽"]]),
        ("좋은 아침", "좋은 아이", [["아침"], ["아이"]]),
        ("", "káàbọ̀", [[], ["káàbọ̀"]]),
    ],
)
def test_the_differing_words_are_marked(first, second, marked):
    assert [[span.text for span in spans if span.differs] for spans in mark_differences(first, second)] == marked


@given(st.text("ab 天,", max_size=12), st.text("ab 天,", max_size=12))
def test_the_spans_give_the_lines_back_and_share_what_is_unmarked(first, second):
    both = mark_differences(first, second)
    assert ["".join(span.text for span in spans) for spans in both] == [first, second]
    unmarked = ["".join(span.text for span in spans if not span.differs).replace(" ", "") for spans in both]
    assert unmarked[0] == unmarked[1]
