"""A study's table: a row per method, and a column per recipe."""

import statistics
from collections.abc import Mapping, Sequence
from pathlib import Path

from tabulate import tabulate

from espnet_dropdim.recipe.plan import Run
from espnet_dropdim.recipe.runner import Results
from espnet_dropdim.study.launch import folder


def _cell(values: list[float], seeds: int) -> str:
    if not values:
        return "failed"
    spread = f" ± {statistics.stdev(values):.2f}" if len(values) > 1 else ""
    return f"{statistics.mean(values):.2f}{spread}" + (f" ({len(values)} of {seeds})" if len(values) < seeds else "")


def study_table(runs: Sequence[Run], results: Mapping[Path, Results]) -> str:
    """Each figure is that of the first test set, or of the validation set where a corpus has no other."""
    cells: dict[str, dict[str, list[float]]] = {}
    headers, sets = {}, {}
    for run in runs:
        values = cells.setdefault(run.options.method, {}).setdefault(run.recipe, [])
        headers[run.recipe] = f"{run.recipe} {'WER ↓' if run.task.metric == 'wer' else 'BLEU ↑'}"
        if scored := results.get(folder(run)):
            name = sets[run.recipe] = list(scored)[:2][-1]
            values.append(scored[name][run.task.metric])
    seeds = len({run.options.seed for run in runs})
    rows = [[method, *(_cell(values, seeds) for values in row.values())] for method, row in cells.items()]
    alignment = ["left"] + ["right"] * len(headers)
    table = tabulate(rows, ["method", *headers.values()], "github", colalign=alignment, disable_numparse=True)
    spread = f"Mean ± deviation over {seeds} seeds." if seeds > 1 else "One seed, so a small difference means nothing."
    return f"{table}\n\nScored on {', '.join(dict.fromkeys(sets.values())) or 'nothing'}. {spread}"
