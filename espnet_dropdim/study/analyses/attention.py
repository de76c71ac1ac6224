"""`attention`: how concentrated the last layers' attention is, and one map to look at."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np

from espnet_dropdim.recipe.layout import Layout
from espnet_dropdim.recipe.model_jobs import count_gpus
from espnet_dropdim.recipe.run import Measurement
from espnet_dropdim.study.analyses.base import Analysis, Parts, numbered
from espnet_dropdim.study.report.plots import Plot, heading, panels
from espnet_dropdim.study.report.table import COMPARISON, Table, comparison_cells
from espnet_dropdim.study.results import Result, by, comparable, corrected, paired
from espnet_dropdim.support.config import Config

SITES = {"encoder": "encoder position", "encoder-decoder": "output token"}  # and what their queries are
MOST_LABELLED_TOKENS = 20


def _measure(layout: Layout, folder: Path, utterances: int) -> Config:
    from espnet_dropdim.inference.attention import attention_maps

    run, name = layout.run, layout.reported_set
    triples = [
        (str(layout.model_input(name)), run.task.input_name, run.task.input_type),
        (str(layout.references(name)), "text", "text"),
    ]
    return attention_maps(run.task, run.experiment.weights, triples, count_gpus(run.machine.ngpu), utterances)


def _figure(examples: dict[str, Config], name: str, title: str) -> Plot:
    """`examples` has a measurement for each row."""
    from matplotlib.colors import PowerNorm

    figure, grid = panels(len(SITES), len(examples), 2.2, sharey="row")
    for line, (site, queries) in zip(grid, SITES.items(), strict=True):
        scale = PowerNorm(0.5, 0, max(np.max(example["maps"][site]) for example in examples.values()))
        for axes, (row, example) in zip(line, examples.items(), strict=True):
            image = axes.imshow(example["maps"][site], "Blues", norm=scale, aspect="auto", interpolation="none")
            axes.set(title=heading(row, site), xlabel="encoder position")
            axes.grid(False)
        line[0].set_ylabel(queries)
        figure.colorbar(image, ax=line, label="weight (root scale)")
    utterance = next(iter(examples.values()))["example"]
    tokens = [token.replace("▁", "") for token in utterance["tokens"]]
    if len(tokens) <= MOST_LABELLED_TOKENS:
        grid[1, 0].set(yticks=range(len(tokens)), yticklabels=tokens)
    return Plot(name, f"Last-layer attention on {utterance['id']} ({title}): mean of the heads, first seed.", figure)


@dataclass(frozen=True)
class Attention(Analysis):
    name = "attention"
    utterances: int = 200

    def measurements(self) -> list[Measurement]:
        return [Measurement(self.name, asdict(self), _measure)]

    def _table(self, results: Sequence[Result], title: str) -> Table:
        entropies = {
            (result.cell, site): {
                seed: run.analysis(self.name, asdict(self))["entropy"][site] for seed, run in result.finished.items()
            }
            for site in SITES
            for result in results
        }
        weighted = {
            key: {seed: [(value, 1) for value in values] for seed, values in seeds.items()}
            for key, seeds in entropies.items()
        }
        tests = {
            (cell, site): paired("mean", weighted[cell, site], weighted[cell.baseline, site])
            for cell, site in weighted
            if cell.baseline and comparable(results)
        }
        comparisons = dict(zip(tests, corrected(list(tests.values())), strict=True))
        rows = []
        for site in SITES:
            for result in results:
                means = [float(np.mean(values)) for values in entropies[result.cell, site].values()]
                compared = comparison_cells(comparisons.get((result.cell, site)))
                rows.append([site, result.cell.row, result.shown(means), *compared])
        note = "In nats, over heads, queries and test utterances, with the reference fed. Lower is more concentrated."
        return Table(f"Last-layer attention: {title}", ["attention", "method", "entropy", *COMPARISON], rows, 2, [note])

    def report(self, results: Sequence[Result]) -> Parts:
        parts: Parts = []
        for number, (names, own) in enumerate(by(results, "column", "group").items(), 1):
            title = ", ".join(filter(None, names))
            parts.append(self._table(own, title))
            first_seeds = {result.cell.row: next(iter(result.finished.values())) for result in own if result.finished}
            if examples := {row: run.analysis(self.name, asdict(self)) for row, run in first_seeds.items()}:
                parts.append(_figure(examples, numbered(self.name, number), title))
        return parts
