"""`curves`: losses and accuracy by epoch, from each run's history."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from espnet_dropdim.study.analyses.base import Analysis, Parts, place_of
from espnet_dropdim.study.report.plots import Plot, heading, look, panels, shared_legend
from espnet_dropdim.study.report.table import Table
from espnet_dropdim.study.results import Result, by


def _by_epoch(result: Result, phase: str, figure: str) -> list[list[float]]:
    """Each seed's value at each of its epochs."""
    histories = [run.history for run in result.finished.values() if run.history]
    return [[epoch[phase].get(figure, np.nan) for epoch in history["epochs"]] for history in histories]


@dataclass(frozen=True)
class Curves(Analysis):
    name = "curves"
    tasks = ("asr", "mt", "st", "lm")

    def report(self, results: Sequence[Result]) -> Parts:
        groups = by(results, "column", "group")
        shown = [("train", "loss", "training loss"), ("valid", "loss", "validation loss")]
        if results[0].cell.metric != "perplexity":
            shown.append(("valid", "acc", "validation accuracy"))
        figure, grid = panels(len(groups), len(shown))
        rows = []
        for line, (names, own) in zip(grid, groups.items(), strict=True):
            for number, result in enumerate(own):
                if not _by_epoch(result, "valid", "loss"):
                    continue
                for axes, (phase, key, label) in zip(line, shown, strict=True):
                    seeds, style = _by_epoch(result, phase, key), look(number) | {"marker": None}
                    values = np.array([row[: min(map(len, seeds))] for row in seeds])
                    epochs = np.arange(1, values.shape[1] + 1)
                    axes.plot(epochs, values.mean(0), label=result.cell.row, **style)
                    axes.fill_between(
                        epochs, values.min(0), values.max(0), color=style["color"], alpha=0.15, linewidth=0
                    )
                    axes.set(title=heading(*names), xlabel="epoch", ylabel=label)
                    axes.locator_params("x", nbins=5, integer=True)
                train, valid = (_by_epoch(result, phase, "loss") for phase in ("train", "valid"))
                figures: list[list[float]] = [
                    [row[-1] for row in train],
                    [row[-1] for row in valid],
                    [float(np.nanmin(row)) for row in valid],
                    [int(np.nanargmin(row)) + 1 for row in valid],
                ]
                rows.append([*place_of(result), *(result.shown(column) for column in figures)])
        shared_legend(figure)
        header = ["recipe", "condition", "method", "last training loss", "last validation loss", "best", "at epoch"]
        caption = "Means over the seeds, shaded from the lowest to the highest. Training loss is with the noise on."
        return [Table("Losses", header, rows, 3), Plot("curves", caption, figure)]
