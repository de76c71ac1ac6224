"""Figures of a study's scores: the differences from the baseline, and the sweeps."""

import statistics
from collections.abc import Callable, Sequence
from numbers import Real

from espnet_dropdim.study.cells import Cell
from espnet_dropdim.study.labels import show
from espnet_dropdim.study.report.plots import COLOURS, Plot, heading, look, over_seeds, panels, shared_legend
from espnet_dropdim.study.report.table import SIGNIFICANT, metric_heading
from espnet_dropdim.study.results import Result, by, sweeps

SPREAD = "Bars are one deviation over the seeds."


def differences(results: Sequence[Result]) -> list[Plot]:
    compared = [result for result in results if result.cell.baseline]
    if not any(result.comparison for result in compared):
        return []
    columns, rows = by(compared, "column"), by(compared, "group", "row")
    one_scale = len(by(compared, "metric")) == 1
    figure, grid = panels(1, len(columns), 0.65 + 0.19 * len(rows), 5.5, sharex=one_scale, sharey=True)
    for axes, (name, own) in zip(grid[0], columns.items(), strict=True):
        axes.axvline(0, color="black", linewidth=0.8)
        for place, result in enumerate(own):
            if found := result.comparison:
                face = COLOURS[0] if found.p is not None and found.p < SIGNIFICANT else "white"
                axes.errorbar(found.difference, place, xerr=found.margin, fmt="o", color=COLOURS[0], mfc=face, ms=4.5)
        axes.set(title=heading(*name.split(" ", 1)), xlabel=f"Δ {metric_heading(own[0].cell.metric)}")
        axes.locator_params("x", nbins=4)
    baselines = {result.cell.baseline.row for result in compared if result.cell.baseline}
    labels = [
        ": ".join(filter(None, key)) + (f" vs {cell.baseline.row}" if len(baselines) > 1 and cell.baseline else "")
        for key, cell in ((key, own[0].cell) for key, own in rows.items())
    ]
    grid[0, 0].set(yticks=range(len(rows)), yticklabels=labels, ylim=(len(rows) - 0.4, -0.6))
    against = baselines.pop() if len(baselines) == 1 else "its baseline"
    caption = f"Each row's difference from {against}, with its 95% interval."
    values = [result.comparison.p for result in compared if result.comparison]
    if any(p is not None for p in values):
        caption += " A filled dot has a corrected p under 0.05."
    if None in values:
        caption += " With one seed it counts the sentences alone, and is too narrow."
    return [Plot("differences", caption, figure)]


def _tick(cell: Cell, key: str) -> str:
    value = cell.swept[key]
    return show(value) if isinstance(value, Real) else cell.swept_labels[key].replace(", ", "\n")


def method_sweeps(results: Sequence[Result]) -> list[Plot]:
    """A panel per column and swept method."""
    lines = [sweep for sweep in sweeps(results) if len(sweep[0].cell.swept) == 1]
    if not any(result.finished for sweep in lines for result in sweep):
        return []
    columns = len(by(results, "column"))
    figure, grid = panels(len(lines) // columns, columns)
    for axes, sweep in zip(grid.T.flat, lines, strict=True):
        cell = sweep[0].cell
        [key] = cell.swept
        baseline = next((result for result in results if result.cell is cell.baseline), None)
        splits: dict[str, Callable[[Result], list[float]]] = {"validation": Result.valid_values}
        if not cell.is_tuning:
            splits["test"] = Result.values
        for number, (label, scores) in enumerate(splits.items()):
            over_seeds(axes, [(x, scores(result)) for x, result in enumerate(sweep)], label, **look(number))
            if baseline and baseline.finished:
                level = statistics.mean(scores(baseline))
                axes.axhline(level, color=COLOURS[number], linestyle=":", label=f"{baseline.cell.row}, {label}")
        for x, result in enumerate(sweep):
            if result.chosen:
                best = statistics.mean(result.valid_values())
                axes.plot(x, best, "*", ms=10, mfc="gold", mec="black", mew=0.6, zorder=5, label="best on validation")
        name = (
            "maximum span α" if "span" in cell.entry.method else "smoothing" if cell.entry.method == "ls" else "rate p"
        )
        axes.set(
            title=heading(cell.column, cell.group, cell.entry.label or cell.entry.method.replace("+", " + ")),
            ylabel=metric_heading(cell.metric),
        )
        axes.set(xticks=range(len(sweep)), xticklabels=[_tick(result.cell, key) for result in sweep])
        axes.set(xlabel=name if key == "value" else key, xlim=(-0.4, len(sweep) - 0.6))
    shared_legend(figure)
    return [Plot("sweep", f"The swept values, at equal steps. {SPREAD}", figure)]


def _hours(results: Sequence[Result]) -> float:
    return next((run.hours for result in results for run in result.finished.values()), 0.0)


def condition_sweep(results: Sequence[Result]) -> list[Plot]:
    """A line per method over the study's first swept number, and a panel for each of the other conditions."""
    conditions = [result.cell.condition for result in results]
    key = next((key for key in conditions[0] if all(isinstance(each[key], Real) for each in conditions)), None)
    if key is None or not any(result.finished for result in results):
        return []
    groups: dict[tuple[str, str], list[Result]] = {}
    for result in results:
        others = ", ".join(label for name, label in result.cell.condition_labels.items() if name != key)
        groups.setdefault((result.cell.column, others), []).append(result)
    columns, values = len(by(results, "column")), sorted({each[key] for each in conditions})
    figure, grid = panels(columns, len(groups) // columns, 2.4, sharey="row")
    for axes, (names, own) in zip(grid.flat, groups.items(), strict=True):
        for number, (row, line) in enumerate(by(own, "row").items()):
            points = sorted((values.index(result.cell.condition[key]), result.values()) for result in line)
            over_seeds(axes, points, row, **look(number))
        hours = [key == "train_share" and _hours([r for r in own if r.cell.condition[key] == v]) for v in values]
        ticks = (
            [f"{h:.0f}" if h >= 9.5 else f"{h:.2g}" for h in hours] if all(hours) else [show(value) for value in values]
        )
        axes.set(title=heading(*names), xlabel="hours of training speech" if all(hours) else key)
        axes.set(xticks=range(len(values)), xticklabels=ticks, ylabel=metric_heading(own[0].cell.metric))
    shared_legend(figure)
    split = "Validation" if results[0].cell.is_tuning else "Test"
    return [Plot("conditions", f"{split} scores by condition, at equal steps. {SPREAD}", figure)]
