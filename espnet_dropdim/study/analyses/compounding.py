"""`compounding`: a language model's loss by step, fed the true tokens or its own samples."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np

from espnet_dropdim.recipe.layout import Layout
from espnet_dropdim.recipe.model_jobs import count_gpus
from espnet_dropdim.recipe.run import Measurement
from espnet_dropdim.study.analyses.base import Analysis, Parts, numbered, place_of
from espnet_dropdim.study.report.plots import Plot, heading, look, panels, shared_legend
from espnet_dropdim.study.report.table import Table
from espnet_dropdim.study.results import Result, by
from espnet_dropdim.support.config import Config

MODES = {"teacher_forced": "true tokens fed", "free_running": "own samples fed"}


def _measure(layout: Layout, folder: Path, window: int) -> Config:
    from espnet_dropdim.inference.language import losses_by_step

    run = layout.run
    text = layout.model_input(layout.reported_set)
    return losses_by_step(run.experiment.weights, text, count_gpus(run.machine.ngpu), window)


@dataclass(frozen=True)
class Compounding(Analysis):
    name = "compounding"
    tasks = ("lm",)
    window: int = 10

    def measurements(self) -> list[Measurement]:
        return [Measurement(self.name, asdict(self), _measure)]

    def _seeds(self, result: Result) -> list[Config]:
        return [run.analysis(self.name, asdict(self)) for run in result.finished.values()]

    def _figure(self, results: Sequence[Result], name: str) -> Plot:
        groups = by(results, "group")
        figure, grid = panels(len(MODES), len(groups), sharey=True, sharex=True)
        for line, (group, own) in zip(grid.T, groups.items(), strict=True):
            for axes, (mode, title) in zip(line, MODES.items(), strict=True):
                for place, result in enumerate(own):
                    if not (bands := [seed[mode] for seed in self._seeds(result)]):
                        continue
                    mean, below, above = (np.mean([b[key] for b in bands], 0) for key in ("mean", "below", "above"))
                    steps, style = np.arange(1, len(mean) + 1), look(place)
                    axes.plot(steps, mean, label=result.cell.row, **style)
                    axes.fill_between(steps, mean - below, mean + above, color=style["color"], alpha=0.08, linewidth=0)
                axes.set_title(heading(", ".join(filter(None, [group, title]))))
                axes.locator_params("x", nbins=10, integer=True)
            line[-1].set_xlabel("step in the window")
        for axes in grid[:, 0]:
            axes.set_ylabel("loss of the true token (nats)")
        shared_legend(figure)
        bands_note = "A band reaches the mean distance of the losses below and above the mean."
        return Plot(name, f"{results[0].cell.column}: test loss by step. {bands_note}", figure)

    def report(self, results: Sequence[Result]) -> Parts:
        ends = [("teacher_forced", 0), ("teacher_forced", -1), ("free_running", -1)]
        rows = []
        for result in results:
            losses = [[seed[mode]["mean"][step] for seed in self._seeds(result)] for mode, step in ends]
            rows.append([*place_of(result), *map(result.shown, losses)])
        header = ["recipe", "condition", "method", "first step", *(f"last step, {title}" for title in MODES.values())]
        columns = enumerate(by(results, "column").values(), 1)
        figures = [self._figure(own, numbered(self.name, number)) for number, own in columns]
        return [Table("Loss by step, in nats", header, rows, 3), *figures]
