"""Is one method better than another? A paired test in which both the seeds and the sentences are a sample."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike


def _bleu(sums: np.ndarray, smooth: bool) -> np.ndarray:
    """The counts are the lengths of hypothesis and reference, then the matched and the total n-grams of each order."""
    output_length, reference_length, matched, total = sums[..., 0], sums[..., 1], sums[..., 2:6], sums[..., 6:10]
    if smooth:  # sacreBLEU's default: the kth order without a match counts 2^-k of one
        unmatched = (matched == 0) & (total > 0) & matched.any(-1, keepdims=True)
        matched = np.where(unmatched, 0.5 ** unmatched.cumsum(-1), matched)
    precision = (matched / np.maximum(total, 1)).prod(-1) ** 0.25
    brevity_penalty = np.exp(np.minimum(0, 1 - reference_length / np.maximum(output_length, 1)))
    return 100 * precision * brevity_penalty


def _chrf(sums: np.ndarray) -> np.ndarray:
    """The counts are the hypothesis's, the reference's and the matched n-grams, for each order in turn."""
    output, reference, matched = sums[..., 0::3], sums[..., 1::3], sums[..., 2::3]
    orders = np.maximum(((output > 0) & (reference > 0)).sum(-1), 1)
    precision = (matched / np.maximum(output, 1)).sum(-1) / orders
    recall = (matched / np.maximum(reference, 1)).sum(-1) / orders
    return 100 * 5 * precision * recall / np.maximum(4 * precision + recall, 1e-16)  # the F-score with β = 2


def from_sums(metric: str, sums: np.ndarray) -> np.ndarray:
    """The figure, from statistics (…, counts) summed over sentences. `mean` is of (value, weight) pairs."""
    if metric in ("bleu", "sacrebleu"):
        return _bleu(sums, smooth=metric == "sacrebleu")
    if metric == "chrf":
        return _chrf(sums)
    ratio = sums[..., 0] / np.maximum(sums[..., 1], 1)
    if metric in ("wer", "cer"):
        return 100 * ratio
    return np.exp(ratio) if metric == "perplexity" else ratio


@dataclass(frozen=True)
class Comparison:
    difference: float
    margin: float  # half the 95% interval
    p: float | None  # None with one seed, whose interval counts the sentences alone
    seeds: int


def _jackknife(metric: str, statistics: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
    """Each seed's figure, and each sentence's pull on it (seeds, sentences), from leaving that sentence out."""
    counts = np.asarray(statistics, float)
    sums = counts.sum(1)
    without = from_sums(metric, sums[:, None] - counts)
    return from_sums(metric, sums), (counts.shape[1] - 1) * (without.mean(1, keepdims=True) - without)


def _t_test(difference: float, variances: Sequence[float], freedoms: Sequence[int]) -> tuple[float, float]:
    """The margin and the p-value of a difference whose variance has parts, each with its degrees of freedom.

    Each part weighs in with its own t quantile, as in Cochran and Cox's test. One t with Satterthwaite's degrees of
    freedom raises up to 12% false alarms, since a few seeds often agree by chance.
    """
    from scipy.special import stdtrit

    deviation = sum(variances) ** 0.5
    if deviation < 1e-9:
        return 0.0, float(abs(difference) < 1e-9)

    def margin(level: float) -> float:
        quantiles = -stdtrit(freedoms, level / 2)
        return float(quantiles @ variances / deviation)

    low, high = -30.0, 0.0  # p is the level at which the interval just reaches 0; these bound its logarithm
    for _ in range(40):
        middle = (low + high) / 2
        low, high = (middle, high) if margin(np.exp(middle)) > abs(difference) else (low, middle)
    return margin(0.05), float(np.exp(high))


def compare(metric: str, ours: ArrayLike, baseline: ArrayLike, test_one_seed: bool = False) -> Comparison:
    """Both are statistics (seeds, sentences, counts), paired by sentence, and by seed where they have equally many.

    The variance of the mean difference is that between the seeds plus that of the sentences' effects which all seeds
    share (Clark 1973). One seed each gives a p-value only with `test_one_seed`: it says whether these two models
    differ, and not whether their methods do.
    """
    our_scores, our_pulls = _jackknife(metric, ours)
    baseline_scores, baseline_pulls = _jackknife(metric, baseline)
    difference = float(our_scores.mean() - baseline_scores.mean())
    if len(our_scores) == len(baseline_scores):
        samples = [(our_scores - baseline_scores, our_pulls - baseline_pulls)]
    else:  # the seeds of both are taken to vary alike
        samples = [(our_scores, our_pulls), (baseline_scores, baseline_pulls)]

    sentences = our_pulls.shape[1]
    sentence_freedom = max(sentences - 1, 1)
    shared_pulls = our_pulls.mean(0) - baseline_pulls.mean(0)
    of_sentences = np.square(shared_pulls).sum() / sentence_freedom / sentences
    seed_freedom = sum(len(scores) - 1 for scores, _ in samples)
    if not seed_freedom:
        margin, p = _t_test(difference, [of_sentences], [sentence_freedom])
        return Comparison(difference, margin, p if test_one_seed else None, 1)

    # From a sum of squares over the seeds to the variance of the difference between means.
    scale = sum(1 / len(scores) for scores, _ in samples) / seed_freedom
    of_seeds = scale * sum(np.square(scores - scores.mean()).sum() for scores, _ in samples)
    unshared = scale * sum(np.square(pulls - pulls.mean(0)).sum() for _, pulls in samples)
    of_sentences = max(of_sentences - unshared / sentence_freedom / sentences, 0)
    margin, p = _t_test(difference, [of_seeds, of_sentences], [seed_freedom, sentence_freedom])
    return Comparison(difference, margin, p, min(len(our_scores), len(baseline_scores)))


def holm(values: Sequence[float | None]) -> list[float | None]:
    """p-values, raised so that all of them together give 5% false alarms. A test not yet made counts too."""
    adjusted, highest = list(values), 0.0
    for rank, (p, place) in enumerate(sorted((p, place) for place, p in enumerate(values) if p is not None)):
        adjusted[place] = highest = max(highest, min(1.0, (len(values) - rank) * p))
    return adjusted
