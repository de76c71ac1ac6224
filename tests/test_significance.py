"""The paired test, against the metrics, SciPy and simulation."""

import random

import numpy as np
import pytest
from scipy import stats

from espnet_dropdim.scoring.metrics import METRICS, build_metric
from espnet_dropdim.scoring.significance import compare, from_sums, holm


@pytest.mark.parametrize("name", METRICS)
def test_the_statistics_add_up_to_the_score(name):
    """Also on a few short lines, where some orders of n-grams have no match, or do not occur."""
    rng, metric = random.Random(0), build_metric(name)
    for size in [60, *[1, 2, 3] * 40]:
        hypotheses, *references = (
            [" ".join(rng.choices("abCde", k=rng.randint(least, 6))) for _ in range(size)] for least in (0, 1, 1)
        )
        sums = np.sum(metric.statistics(references, [hypotheses])[0], 0)
        assert from_sums(name, sums) == pytest.approx(metric.score(references, hypotheses)["score"], abs=1e-6)


def simulate(rng, metric, seeds, of_seeds, of_sentences, gain=0.0, baseline_seeds=None):
    """Two methods that are equally good but for `gain`, with effects of the seed, and of the method on a sentence."""
    lengths, hardness = rng.integers(5, 30, 150), rng.normal(0, 0.5, 150)
    systems = []
    for own, runs in ((gain, seeds), (0, baseline_seeds or seeds)):
        odds = own + hardness + rng.normal(0, of_sentences, 150) + rng.normal(0, of_seeds, (runs, 1))
        right, counts = 1 / (1 + np.exp(-odds)), np.broadcast_to(lengths, odds.shape)
        if metric == "wer":
            systems.append(np.stack([rng.binomial(counts, 1 - right), counts], -1))
        else:
            matches = [rng.binomial(counts - n, right ** (n + 1)) for n in range(4)]
            systems.append(np.stack([counts, counts, *matches, *(counts - n for n in range(4))], -1))
    return compare(metric, *systems)


@pytest.mark.parametrize("metric", ["bleu", "wer"])
@pytest.mark.parametrize(
    ("seeds", "of_seeds", "of_sentences"), [(3, 0, 0), (3, 0.1, 0.3), (3, 0, 1), (2, 0.05, 0.2), (5, 0.05, 0.5)]
)
def test_about_one_in_twenty_equal_methods_raises_an_alarm(metric, seeds, of_seeds, of_sentences):
    rng = np.random.default_rng(0)
    found = [simulate(rng, metric, seeds, of_seeds, of_sentences) for _ in range(1000)]
    rate = np.mean([each.p < 0.05 for each in found])
    print(f"{metric}, {seeds} seeds, effects {of_seeds} and {of_sentences}: {rate:.1%}")
    assert 0.02 < rate < 0.075
    assert all((each.p < 0.05) == (abs(each.difference) > each.margin) for each in found)


@pytest.mark.parametrize(("seeds", "baseline_seeds"), [(3, 1), (2, 4)])
def test_so_it_is_with_unequal_numbers_of_seeds(seeds, baseline_seeds):
    rng = np.random.default_rng(0)
    found = [simulate(rng, "wer", seeds, 0.1, 0.3, baseline_seeds=baseline_seeds) for _ in range(600)]
    assert 0.02 < np.mean([each.p < 0.05 for each in found]) < 0.075


def test_a_table_of_eight_rows_raises_one_in_twenty_too_and_a_real_gain_is_found():
    rng = np.random.default_rng(1)
    alarms = [min(holm([simulate(rng, "wer", 3, 0.1, 0.3).p for _ in range(8)])) < 0.05 for _ in range(400)]
    assert 0.01 < np.mean(alarms) < 0.08
    assert np.mean([simulate(rng, "bleu", 3, 0.03, 0.3, gain=0.3).p < 0.05 for _ in range(100)]) > 0.8


def test_where_sentences_do_not_differ_it_is_the_paired_t_test():
    ours, baseline = [3.0, 3.4, 3.1], [2.9, 3.0, 2.95]
    found = compare("mean", *([[(value, 1)] * 20 for value in values] for values in (ours, baseline)))
    expected = stats.ttest_rel(ours, baseline)
    assert (found.p, found.difference + found.margin) == pytest.approx(
        (expected.pvalue, expected.confidence_interval().high)
    )


def test_and_with_unequal_numbers_of_seeds_students_t_test():
    ours, baseline = [3.0, 3.4, 3.1], [2.9, 3.0]
    found = compare("mean", *([[(value, 1)] * 20 for value in values] for values in (ours, baseline)))
    assert found.p == pytest.approx(stats.ttest_ind(ours, baseline).pvalue)


def test_identical_systems_do_not_differ_and_one_seed_gives_no_test():
    counts = np.random.default_rng(0).integers(1, 9, (3, 40, 2))
    assert compare("wer", counts, counts).p == 1
    assert compare("wer", counts[:1], counts[1:2]).p is None


def test_holm():
    assert holm([0.01, 0.04, None, 0.03]) == pytest.approx([0.04, 0.09, None, 0.09])
