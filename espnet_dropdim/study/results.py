"""What a study's finished runs found, and how each cell compares with its baseline."""

import statistics
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from espnet_dropdim.scoring.metrics import HIGHER_IS_BETTER
from espnet_dropdim.scoring.significance import Comparison, compare, holm
from espnet_dropdim.study.cells import Cell
from espnet_dropdim.study.records import RunRecord, SetScores
from espnet_dropdim.study.report.table import mean_and_deviation


@dataclass
class Result:
    cell: Cell
    finished: dict[int, RunRecord]  # by seed
    scored: dict[int, SetScores]  # those runs' results on the set that is shown
    gap: str  # why seeds are missing: "failed" or "missing"
    difference: float | None = None  # from the baseline, over the seeds that both have finished
    comparison: Comparison | None = None  # with the p-value corrected for the column's other rows
    chosen: bool = False  # whether the validation set chooses it from its method's sweep

    @property
    def is_its_baseline(self) -> bool:
        """Whether its settings resolve to its baseline's runs, so that there is nothing to test."""
        cell, baseline = self.cell, self.cell.baseline
        return baseline is not None and (cell.same_as or cell) is (baseline.same_as or baseline)

    @property
    def is_complete(self) -> bool:
        return len(self.finished) == len(self.cell.runs)

    @property
    def sentences(self) -> dict[int, list]:
        """Each sentence's counts, for the seeds whose records have them for this set and metric."""
        metric = self.cell.metric
        return {seed: each.statistics[metric] for seed, each in self.scored.items() if metric in each.statistics}

    def values(self, metric: str | None = None) -> list[float]:
        metric = metric or self.cell.metric
        return [each.scores[metric] for each in self.scored.values() if metric in each.scores]

    def valid_values(self) -> list[float]:
        return [run.valid.scores[self.cell.metric] for run in self.finished.values()]

    def shown(self, values: Sequence[float] | None = None) -> str:
        """Mean ± deviation, and how many seeds it rests on where some are missing."""
        values, seeds = self.values() if values is None else values, len(self.cell.runs)
        if not values:
            return self.gap
        return mean_and_deviation(values) + (f" ({len(values)} of {seeds})" if len(values) < seeds else "")


def comparable(results: Sequence[Result]) -> bool:
    """Whether they share their references, their training data and, for language models, their vocabulary.

    Rows that name different corpora work in different folders, and differ in their training data on purpose.
    """
    shared_corpus: dict[Path, set[str]] = {}
    for result in results:
        for run in result.finished.values():
            shared_corpus.setdefault(result.cell.runs[0].workdir, set(run.corpus)).intersection_update(run.corpus)
    references = {each.basis for result in results for each in result.scored.values()}
    return len(references) < 2 and all(shared_corpus.values())


def paired(metric: str, ours: Mapping[int, Any], baseline: Mapping[int, Any]) -> Comparison | None:
    """Over the seeds that both have. None too where they were scored on different sentences."""
    seeds = sorted(set(ours) & set(baseline))
    if not seeds or len({len(each[seed]) for each in (ours, baseline) for seed in seeds}) > 1:
        return None
    return compare(metric, [ours[seed] for seed in seeds], [baseline[seed] for seed in seeds])


def corrected(comparisons: Sequence[Comparison | None]) -> list[Comparison | None]:
    values = holm([comparison.p if comparison else None for comparison in comparisons])
    return [comparison and replace(comparison, p=p) for comparison, p in zip(comparisons, values, strict=True)]


def by(results: Sequence[Result], *names: str) -> dict[Any, list[Result]]:
    """Grouped by attributes of their cells, in the study's order."""
    groups: dict[Any, list[Result]] = {}
    for result in results:
        key = tuple(getattr(result.cell, name) for name in names)
        groups.setdefault(key[0] if len(key) == 1 else key, []).append(result)
    return groups


def sweeps(results: Sequence[Result]) -> list[list[Result]]:
    """The cells of each method's own sweep, for each column and condition."""
    groups: dict[tuple, list[Result]] = {}
    for result in results:
        if result.cell.swept:
            groups.setdefault((id(result.cell.entry), result.cell.column, result.cell.group), []).append(result)
    return list(groups.values())


def passed_over(results: Sequence[Result]) -> set[Cell]:
    """The cells of the sweeps in which the validation set has chosen another."""
    decided = [sweep for sweep in sweeps(results) if any(result.chosen for result in sweep)]
    return {result.cell for sweep in decided for result in sweep if not result.chosen}


def _test(result: Result, baseline: Result) -> Result:
    """A record without sentence statistics for this set and metric gives a difference, but no interval."""
    seeds, metric = sorted(result.scored.keys() & baseline.scored.keys()), result.cell.metric
    if not seeds or not comparable([result, baseline]):
        return result
    if all(seed in each.sentences for each in (result, baseline) for seed in seeds):
        comparison = paired(metric, result.sentences, baseline.sentences)
        return replace(result, difference=comparison.difference if comparison else None, comparison=comparison)
    differences = [result.scored[seed].scores[metric] - baseline.scored[seed].scores[metric] for seed in seeds]
    return replace(result, difference=statistics.mean(differences))


def _tested(untested: Sequence[Result]) -> list[Result]:
    results = {result.cell: result for result in untested}
    for column in by(untested, "column").values():
        tested = [
            _test(result, results[result.cell.baseline])
            for result in column
            if result.cell.baseline and not result.is_its_baseline
        ]
        for result, comparison in zip(tested, corrected([result.comparison for result in tested]), strict=True):
            results[result.cell] = replace(result, comparison=comparison)
    return list(results.values())


def _result(cell: Cell, runs: Mapping[int, RunRecord], sets: Sequence[str], gap: str) -> Result:
    scored = {seed: found for seed, run in runs.items() if (found := run.find_set(sets))}
    return Result(cell, {seed: runs[seed] for seed in scored}, scored, gap)


def on_set(results: Sequence[Result], name: str) -> list[Result]:
    """The same rows on another test set, tested anew."""
    return _tested([_result(result.cell, result.finished, [name], result.gap) for result in results])


def best_of(results: Sequence[Result], scores: Callable[[Result], list[float]] = Result.values) -> Result:
    best = max if results[0].cell.metric in HIGHER_IS_BETTER else min
    return best(results, key=lambda result: statistics.mean(scores(result)))


def collect(cells: Sequence[Cell], records: Mapping[Path, RunRecord], failed: Collection[Path]) -> list[Result]:
    """`records` has the finished runs, and `failed` those that failed, by their decoding folders."""
    untested = []
    for cell in cells:
        done = {run.seed: records[run.decode_folder] for run in cell.runs if run.decode_folder in records}
        done = {seed: run for seed, run in done.items() if cell.metric in run.valid.scores}
        has_failed = any(run.decode_folder in failed for run in cell.runs)
        untested.append(_result(cell, done, cell.scored_on, "failed" if has_failed else "missing"))
    results = _tested(untested)
    for sweep in sweeps(results):
        if comparable(sweep) and all(result.is_complete for result in sweep):
            best_of(sweep, Result.valid_values).chosen = True
    return results
