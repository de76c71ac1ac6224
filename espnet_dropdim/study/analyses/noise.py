"""`test_noise`: the test score with a noise switched on after every residual sum."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import numpy as np

from espnet_dropdim.recipe.espnet_configs import inference_config
from espnet_dropdim.recipe.layout import Layout
from espnet_dropdim.recipe.length_bonus import decoding_settings
from espnet_dropdim.recipe.run import Measurement
from espnet_dropdim.recipe.stages.score import read_decoded
from espnet_dropdim.scoring.significance import from_sums
from espnet_dropdim.study.analyses.base import Analysis, Parts, place_of
from espnet_dropdim.study.report.figures import SPREAD
from espnet_dropdim.study.report.plots import Plot, heading, look, over_seeds, panels, shared_legend
from espnet_dropdim.study.report.table import COMPARISON, Table, comparison_cells, metric_heading
from espnet_dropdim.study.results import Result, corrected, paired
from espnet_dropdim.support.config import Config
from espnet_dropdim.support.errors import UserError, check_names
from espnet_dropdim.support.files import read_table

KINDS = ("bernoulli", "dropdim_random", "gaussian", "variational")
DRAWS = 25  # the least number of masks that a score is averaged over, where there are that many inputs


def _measure(layout: Layout, folder: Path, kind: str, rate: float) -> Config:
    from espnet_dropdim.inference.decode import decode
    from espnet_dropdim.inference.noise import switch_on

    run, inputs = layout.run, layout.model_input(layout.reported_set)
    config = inference_config(layout, decoding_settings(layout), inputs, folder)
    config |= {"ngpu": min(config["ngpu"], 1), "batch_size": max(1, min(len(read_table(inputs)) // DRAWS, 32))}
    decode(run.task.name, [], config, partial(switch_on, {"type": kind, "rate": rate}, run.seed))
    return {"statistics": read_decoded(layout, layout.reported_set, folder).statistics(run.metric)}


@dataclass(frozen=True)
class NoiseAtTestTime(Analysis):
    name = "test_noise"
    kinds: list[str] = field(default_factory=lambda: ["bernoulli", "dropdim_random"])
    rates: list[float] = field(default_factory=lambda: [0.05, 0.1, 0.15, 0.2, 0.25, 0.3])

    def __post_init__(self) -> None:
        check_names(self.kinds, KINDS, "test_noise kind")
        if not all(isinstance(rate, int | float) and 0 <= rate < 1 for rate in self.rates):
            raise UserError(f"test_noise.rates must be numbers in [0, 1), not {self.rates}")

    def measurements(self) -> list[Measurement]:
        settings = [{"kind": kind, "rate": rate} for kind in self.kinds for rate in self.rates if rate]
        return [Measurement(self.name, each, _measure) for each in settings]

    def report(self, results: Sequence[Result]) -> Parts:
        """Each kind is compared with the first at the same rate."""
        kinds, rates = self.kinds, [0, *sorted(rate for rate in self.rates if rate)]
        results = [result for result in results if result.finished]
        columns = min(len(results), 3)
        figure, grid = panels(math.ceil(len(results) / columns), columns, 2.5)
        tables: Parts = []
        for axes, result in zip(grid.flat, results, strict=False):
            metric = result.cell.runs[0].metric
            found = {
                (kind, rate): {
                    seed: run.analysis("test_noise", {"kind": kind, "rate": rate})["statistics"]
                    if rate
                    else run.first_test.statistics[metric]
                    for seed, run in result.finished.items()
                }
                for kind in kinds
                for rate in rates
            }
            scores = {
                key: [float(from_sums(metric, np.sum(s, 0))) for s in seeds.values()] for key, seeds in found.items()
            }
            for number, kind in enumerate(kinds):
                over_seeds(axes, [(rate, scores[kind, rate]) for rate in rates], kind, **look(number))
            axes.set(title=heading(*place_of(result)), xlabel="rate at test time", ylabel=metric_heading(metric))
            tested = [(kind, rate) for kind, rate in found if rate and kind != kinds[0]]
            comparisons = corrected([paired(metric, found[key], found[kinds[0], key[1]]) for key in tested])
            cells = dict(zip(tested, comparisons, strict=True))
            rows = [
                [
                    f"{rate:g}",
                    kind if rate else "none",
                    result.shown(scores[kind, rate]),
                    *comparison_cells(cells.get((kind, rate))),
                ]
                for rate in rates
                for kind in (kinds if rate else kinds[:1])
            ]
            title = f"Noise at test time: {', '.join(filter(None, place_of(result)))}"
            notes = [f"A difference is from {kinds[0]} at the same rate."] if tested else []
            tables.append(Table(title, ["rate", "noise", metric_heading(metric), *COMPARISON], rows, 2, notes))
        for axes in grid.flat[len(results) :]:
            axes.remove()
        shared_legend(figure)
        return [*tables, Plot("test_noise", f"A noise switched on at DropDim's place while decoding. {SPREAD}", figure)]
