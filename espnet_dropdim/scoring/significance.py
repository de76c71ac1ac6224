"""Is one method better than another? A paired test in which both the seeds and the sentences are a sample."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from espnet_dropdim.scoring.metrics import lowered


def sentence_statistics(metric: str, references: Sequence[str], hypotheses: Sequence[str]) -> list[list[int]]:
    """For each sentence, the counts whose sums give `bleu` or `wer`."""
    references, hypotheses = lowered(references), lowered(hypotheses)
    if metric == "wer":
        from rapidfuzz.distance import Levenshtein

        pairs = [(r.split(), h.split()) for r, h in zip(references, hypotheses, strict=True)]
        return [[Levenshtein.distance(r, h), len(r)] for r, h in pairs]
    from sacrebleu.metrics import BLEU

    # Lengths of hypothesis and reference, then the matched and the total n-grams of each order.
    return BLEU(tokenize="none", force=True)._extract_corpus_statistics(hypotheses, [references])


def from_sums(metric: str, sums: np.ndarray) -> np.ndarray:
    """The figure, from statistics (…, counts) summed over sentences. `mean` is of (value, weight) pairs."""
    if metric != "bleu":
        ratio = sums[..., 0] / np.maximum(sums[..., 1], 1)
        return 100 * ratio if metric == "wer" else np.exp(ratio) if metric == "perplexity" else ratio
    precision = (sums[..., 2:6] / np.maximum(sums[..., 6:10], 1)).prod(-1) ** 0.25
    return 100 * precision * np.exp(np.minimum(0, 1 - sums[..., 1] / np.maximum(sums[..., 0], 1)))


@dataclass(frozen=True)
class Comparison:
    difference: float
    margin: float  # half the 95% interval
    p: float | None  # None with one seed, whose interval counts the sentences alone
    seeds: int


def _jackknife(metric: str, statistics: Any) -> tuple[np.ndarray, np.ndarray]:
    """Each seed's figure, and each sentence's pull on it (seeds, sentences), from leaving that sentence out."""
    statistics = np.asarray(statistics, float)
    sums = statistics.sum(1)
    without = from_sums(metric, sums[:, None] - statistics)
    return from_sums(metric, sums), (statistics.shape[1] - 1) * (without.mean(1, keepdims=True) - without)


def compare(metric: str, ours: Any, baseline: Any) -> Comparison:
    """Both are statistics (seeds, sentences, counts), paired by seed and by sentence.

    The variance of the mean difference is that between the seeds plus that of the sentences' effects which all seeds
    share (Clark 1973). Each part weighs in with its own t quantile, as in Cochran and Cox's test. One t with
    Satterthwaite's degrees of freedom raises up to 12% false alarms, since a few seeds often agree by chance.
    """
    from scipy.special import stdtrit

    differences, pulls = (a - b for a, b in zip(_jackknife(metric, ours), _jackknife(metric, baseline), strict=True))
    seeds, sentences = pulls.shape
    difference, sentence_freedom = float(differences.mean()), max(sentences - 1, 1)
    of_sentences = np.square(pulls.mean(0)).sum() / sentence_freedom / sentences
    if seeds == 1:
        return Comparison(difference, float(stdtrit(sentence_freedom, 0.975) * of_sentences**0.5), None, 1)
    unshared = np.square(pulls - pulls.mean(0)).sum() / (seeds - 1) / sentence_freedom / sentences / seeds
    of_seeds, of_sentences = differences.var(ddof=1) / seeds, max(of_sentences - unshared, 0)
    deviation = (of_seeds + of_sentences) ** 0.5
    if deviation < 1e-9:
        return Comparison(difference, 0.0, float(abs(difference) < 1e-9), seeds)

    def margin(level: float) -> float:
        quantiles = -stdtrit([seeds - 1, sentence_freedom], level / 2)
        return float(quantiles @ [of_seeds, of_sentences] / deviation)

    low, high = -30.0, 0.0  # p is the level at which the interval just reaches 0; these bound its logarithm
    for _ in range(40):
        middle = (low + high) / 2
        low, high = (middle, high) if margin(np.exp(middle)) > abs(difference) else (low, middle)
    return Comparison(difference, margin(0.05), float(np.exp(high)), seeds)


def holm(values: Sequence[float | None]) -> list[float | None]:
    """p-values, raised so that all of them together give 5% false alarms. A test not yet made counts too."""
    adjusted, highest = list(values), 0.0
    for rank, (p, place) in enumerate(sorted((p, place) for place, p in enumerate(values) if p is not None)):
        adjusted[place] = highest = max(highest, min(1.0, (len(values) - rank) * p))
    return adjusted
