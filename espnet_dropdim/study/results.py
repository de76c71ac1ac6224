"""What a study's finished runs found, and how each cell compares with its baseline."""

import statistics
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from espnet_dropdim.scoring.metrics import HIGHER_IS_BETTER
from espnet_dropdim.scoring.significance import Comparison, compare, holm
from espnet_dropdim.study.cells import Cell
from espnet_dropdim.study.records import RunRecord

METRICS = {"wer": "WER ↓", "bleu": "BLEU ↑", "sacrebleu": "sacreBLEU ↑", "perplexity": "perplexity ↓"}


@dataclass
class Result:
    cell: Cell
    finished: dict[int, RunRecord]  # by seed
    gap: str  # why seeds are missing: "failed" or "missing"
    comparison: Comparison | None = None  # with the p-value corrected for the column's other rows
    chosen: bool = False  # whether the validation set chooses it from its method's sweep

    @property
    def is_its_baseline(self) -> bool:
        """Whether its settings resolve to its baseline's runs, so that there is nothing to test."""
        cell, baseline = self.cell, self.cell.baseline
        return baseline is not None and (cell.same_as or cell) is (baseline.same_as or baseline)

    def values(self, split: str = "test") -> list[float]:
        return [getattr(run, split) for run in self.finished.values()]

    def shown(self, values: Sequence[float] | None = None) -> str:
        """Mean ± deviation, and how many seeds it rests on where some are missing."""
        values, seeds = self.values() if values is None else values, len(self.cell.runs)
        if not values:
            return self.gap
        spread = f" ± {np.std(values, ddof=1):.2f}" if len(values) > 1 else ""
        return f"{np.mean(values):.2f}{spread}" + (f" ({len(values)} of {seeds})" if len(values) < seeds else "")


def comparable(results: Sequence[Result]) -> bool:
    """Whether they share their references, their training data and, for language models, their vocabulary.

    Rows that name different corpora work in different folders, and differ in their training data on purpose.
    """
    shared_corpus: dict[Path, set[str]] = {}
    for result in results:
        for run in result.finished.values():
            shared_corpus.setdefault(result.cell.runs[0].workdir, set(run.corpus)).intersection_update(run.corpus)
    references = {run.basis for result in results for run in result.finished.values()}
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


def _test(result: Result, baseline: Result) -> Comparison | None:
    if not comparable([result, baseline]):
        return None
    ours, theirs = ({seed: run.sentences for seed, run in each.finished.items()} for each in (result, baseline))
    return paired(result.cell.metric, ours, theirs)


def collect(cells: Sequence[Cell], records: Mapping[Path, RunRecord], failed: Collection[Path]) -> list[Result]:
    """`records` has the finished runs, and `failed` those that failed, by their decoding folders."""
    results = {}
    for cell in cells:
        done = {run.seed: records[run.decode_folder] for run in cell.runs if run.decode_folder in records}
        has_failed = any(run.decode_folder in failed for run in cell.runs)
        results[cell] = Result(cell, done, "failed" if has_failed else "missing")
    for column in by(list(results.values()), "column").values():
        pairs = [
            (each, results[each.cell.baseline]) for each in column if each.cell.baseline and not each.is_its_baseline
        ]
        for (result, _), comparison in zip(pairs, corrected([_test(*pair) for pair in pairs]), strict=True):
            result.comparison = comparison
    for sweep in sweeps(list(results.values())):
        if comparable(sweep) and all(len(result.finished) == len(result.cell.runs) for result in sweep):
            best = max if sweep[0].cell.metric in HIGHER_IS_BETTER else min
            best(sweep, key=lambda result: statistics.mean(result.values("valid"))).chosen = True
    return list(results.values())
