"""What a study's finished runs found, and how each cell compares with its baseline."""

import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from espnet_dropdim.config import Config
from espnet_dropdim.files import digest_files, read_json, read_lines, read_record
from espnet_dropdim.recipe.analysis_stage import result_file
from espnet_dropdim.recipe.language_stages import read_losses
from espnet_dropdim.recipe.layout import Layout
from espnet_dropdim.recipe.plan import Run
from espnet_dropdim.recipe.runner import working_in
from espnet_dropdim.scoring.significance import Comparison, compare, holm, sentence_statistics
from espnet_dropdim.study.grid import Cell

METRICS = {"wer": "WER ↓", "bleu": "BLEU ↑", "perplexity": "perplexity ↓"}


class Finished:
    """A run whose every stage is up to date."""

    def __init__(self, run: Run) -> None:
        self.run, self.layout = run, Layout(run)
        with working_in(run.workdir):
            self.sets = [self.layout.shown(name) for name in (self.layout.scored_sets[0], self.layout.reported_set)]
        figures = read_json(run.workdir / run.decode_folder / "score/figures.json")
        self.valid, self.test = (figures[name][run.task.metric] for name in self.sets)

    @cached_property
    def statistics(self) -> Any:
        """Of each sentence of the reported set."""
        folder, name = self.run.workdir / self.run.decode_folder, self.layout.reported_set
        if self.run.task.streams:
            return np.array(read_losses(folder / name))
        texts = (read_lines(folder / f"score/{name}.{kind}", max_chars=10**6) for kind in ("ref", "hyp"))
        return np.array(sentence_statistics(self.run.task.metric, *texts), np.int32)

    @cached_property
    def vocabulary(self) -> str | None:
        """Of a language model. Perplexities over different vocabularies do not compare."""
        return digest_files([self.run.workdir / self.run.exp / "tokens.txt"]) if self.run.task.streams else None

    def analysis(self, name: str, settings: Config) -> Config:
        return read_record(self.run.workdir / result_file(self.layout, name, settings))

    def record(self, name: str) -> Any:
        return read_record(self.run.workdir / self.run.exp / name)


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
    return len({run.vocabulary for result in results for run in result.finished.values()}) < 2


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


def collect(cells: Sequence[Cell], states: Mapping[Path, str]) -> list[Result]:
    """`states` has the state of each run's job, by the full path of its decoding folder."""
    results = {}
    for cell in cells:
        own = [(run, states[run.workdir / run.decode_folder]) for run in cell.runs]
        done = {run.options.seed: Finished(run) for run, state in own if state == "done"}
        results[cell] = Result(cell, done, "failed" if any(state == "failed" for _, state in own) else "missing")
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
