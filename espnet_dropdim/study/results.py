"""What a study's finished runs found, and how each cell compares with its baseline."""

import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from espnet_dropdim.scoring.significance import Comparison, compare, holm
from espnet_dropdim.study.grid import Cell
from espnet_dropdim.study.records import Finished

METRICS = {"wer": "WER ↓", "bleu": "BLEU ↑", "perplexity": "perplexity ↓"}


@dataclass
class Result:
    cell: Cell
    finished: dict[int, Finished]  # by seed
    gap: str  # why seeds are missing: "failed" or "missing"
    comparison: Comparison | None = None  # with the p-value corrected for the column's other rows
    chosen: bool = False  # whether the validation set chooses it from its method's sweep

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
    """Whether they share their references and, for language models, their vocabulary."""
    return len({run.basis for result in results for run in result.finished.values()}) < 2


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


def collect(cells: Sequence[Cell], outcomes: Mapping[Path, Finished | str]) -> list[Result]:
    """`outcomes` has each run's record, or else the state of its job, by the full path of its decoding folder."""
    results = {}
    for cell in cells:
        own = {run.options.seed: outcomes[run.workdir / run.decode_folder] for run in cell.runs}
        done = {seed: outcome for seed, outcome in own.items() if isinstance(outcome, Finished)}
        results[cell] = Result(cell, done, "failed" if "failed" in own.values() else "missing")
    for column in by(list(results.values()), "column").values():
        pairs = [(result, results[result.cell.baseline]) for result in column if result.cell.baseline]
        comparisons = [
            paired(pair[0].cell.metric, *({seed: run.statistics for seed, run in r.finished.items()} for r in pair))
            if comparable(pair)
            else None
            for pair in pairs
        ]
        for (result, _), comparison in zip(pairs, corrected(comparisons), strict=True):
            result.comparison = comparison
    for sweep in sweeps(list(results.values())):
        if comparable(sweep) and all(len(result.finished) == len(result.cell.runs) for result in sweep):
            best = max if sweep[0].cell.metric == "bleu" else min
            best(sweep, key=lambda result: statistics.mean(result.values("valid"))).chosen = True
    return list(results.values())
