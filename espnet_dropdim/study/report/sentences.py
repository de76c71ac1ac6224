"""The sentences in which a study's rows differ most. They come from the work folder, since a record holds no text."""

from collections.abc import Collection, Sequence
from pathlib import Path

import numpy as np

from espnet_dropdim.recipe.layout import Layout
from espnet_dropdim.recipe.stages.score import read_decoded
from espnet_dropdim.scoring.comparison import System
from espnet_dropdim.scoring.examples import largest_differences
from espnet_dropdim.scoring.outputs import ScoredSet
from espnet_dropdim.study.report import page
from espnet_dropdim.study.results import Result, by, passed_over

MOST_PAIRS = 30  # of rows, on one page


def _outputs(result: Result, seeds: Sequence[int]) -> list[ScoredSet]:
    runs = [run for run in result.cell.runs if run.seed in seeds]
    names = {run: result.scored[run.seed].name for run in runs}
    return [read_decoded(Layout(run), name, run.decode_folder / name) for run, name in names.items()]


def _system(result: Result, seeds: Sequence[int], outputs: Sequence[ScoredSet]) -> System:
    statistics = np.array([result.sentences[seed] for seed in seeds])
    return System(result.cell.row, [each.readable_hypotheses for each in outputs], statistics)


def _seeds_here(result: Result, here: Collection[Path]) -> set[int]:
    return {run.seed for run in result.cell.runs if run.decode_folder in here and run.seed in result.scored}


def sections(results: Sequence[Result], here: Collection[Path]) -> list[str]:
    """For each row that was tested, but those that a sweep passed over. `here` has the decoding folders at hand."""
    by_cell, skipped = {result.cell: result for result in results}, passed_over(results)
    found: list[str] = []
    for result in results:
        cell = result.cell
        if not (cell.baseline and result.comparison) or cell in skipped or cell.runs[0].task.streams:
            continue
        baseline = by_cell[cell.baseline]
        seeds = sorted(_seeds_here(result, here) & _seeds_here(baseline, here))
        if not seeds or len(found) == MOST_PAIRS:
            continue
        theirs, ours = _outputs(baseline, seeds), _outputs(result, seeds)
        systems = _system(baseline, seeds, theirs), _system(result, seeds, ours)
        examples = largest_differences(ours[0].metric(cell.metric), ours[0].raw_references, *systems)
        where = ", ".join(filter(None, [cell.column if len(by(results, "column")) > 1 else "", cell.group]))
        found.append(page.examples(examples, baseline.cell.row, cell.row, cell.metric, where, is_open=not found))
    return page.examples_section(found)
