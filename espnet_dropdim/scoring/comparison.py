"""A study's table for anyone's output files: each system's score, and how it differs from the first."""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from espnet_dropdim.scoring.metrics import Lines, Metric
from espnet_dropdim.scoring.pairs import read_side_by_side
from espnet_dropdim.scoring.significance import compare, from_sums, holm
from espnet_dropdim.support.errors import UserError


@dataclass(frozen=True)
class System:
    name: str
    outputs: Sequence[Lines]  # one for each seed
    statistics: np.ndarray  # (seeds, sentences, counts)


@dataclass(frozen=True)
class SystemResult:
    """The baseline has no difference, interval or p-value."""

    name: str
    score: float  # the mean over the seeds
    scores: list[float]  # of each seed
    difference: float | None = None  # this system's score less the baseline's
    low: float | None = None  # the 95% interval of the difference
    high: float | None = None
    p: float | None = None  # with Holm's correction for the other systems
    p_uncorrected: float | None = None
    counts_seeds: bool = False  # False where both have one file: the test then leaves out how much training varies


def measure_systems(
    metric: Metric, references: Sequence[Lines], outputs: Mapping[str, Sequence[Lines]]
) -> list[System]:
    """`outputs` has each system's hypotheses, one list of lines for each seed."""
    statistics = iter(metric.statistics(references, [lines for seeds in outputs.values() for lines in seeds]))
    return [
        System(name, seeds, np.array(list(itertools.islice(statistics, len(seeds))))) for name, seeds in outputs.items()
    ]


def read_systems(
    metric: Metric, references: Sequence[Path], files: Mapping[str, Sequence[Path]], keyed: bool = False
) -> tuple[list[list[str]], list[System]]:
    """The references' lines, and the systems. `files` has each system's output files, one for each seed."""
    for name, paths in files.items():
        if not paths:
            raise UserError(f"the system {name!r} has no output file")
        if len({path.resolve() for path in paths}) < len(paths):
            raise UserError(f"the system {name!r} names one file twice; each file counts as a seed of its own")
    reference_lines, texts = read_side_by_side(references, [path for paths in files.values() for path in paths], keyed)
    remaining = iter(texts)
    outputs = {name: list(itertools.islice(remaining, len(paths))) for name, paths in files.items()}
    return reference_lines, measure_systems(metric, reference_lines, outputs)


def compare_systems(metric: Metric, systems: Sequence[System]) -> list[SystemResult]:
    """The first system is the baseline. Two systems with equally many seeds are paired in the order of their seeds."""
    baseline, *others = systems
    if others and baseline.statistics.shape[1] < 2:
        raise UserError("a comparison needs two sentences or more")
    scores = [from_sums(metric.name, system.statistics.sum(1)) for system in systems]
    comparisons = [compare(metric.name, each.statistics, baseline.statistics, test_one_seed=True) for each in others]
    corrected = holm([comparison.p for comparison in comparisons])
    results = [SystemResult(baseline.name, float(scores[0].mean()), scores[0].tolist())]
    for system, own, comparison, p in zip(others, scores[1:], comparisons, corrected, strict=True):
        results.append(
            SystemResult(
                name=system.name,
                score=float(own.mean()),
                scores=own.tolist(),
                difference=comparison.difference,
                low=comparison.difference - comparison.margin,
                high=comparison.difference + comparison.margin,
                p=p,
                p_uncorrected=comparison.p,
                counts_seeds=len(system.outputs) > 1 or len(baseline.outputs) > 1,
            )
        )
    return results
