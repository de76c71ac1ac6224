"""The tables and figures of a study's `analysis` entries."""

from collections.abc import Callable, Sequence

import numpy as np
from matplotlib.colors import PowerNorm
from matplotlib.ticker import MaxNLocator

from espnet_dropdim.scoring.significance import from_sums
from espnet_dropdim.study.report.figures import SPREAD
from espnet_dropdim.study.report.plots import Plot, heading, look, over_seeds, panels, shared_legend
from espnet_dropdim.study.report.tables import COMPARISON, Table, comparison_cells
from espnet_dropdim.study.results import METRICS, Result, by, comparable, corrected, paired
from espnet_dropdim.support.config import Config

Parts = list[Table | Plot]


def _where(result: Result) -> list[str]:
    return [result.cell.column, result.cell.group, result.cell.row]


def _epochs(result: Result, phase: str, key: str) -> list[list[float]]:
    """Each seed's value at each of its epochs."""
    return [
        [e[phase].get(key, np.nan) for e in run.analysis("curves", {})["epochs"]] for run in result.finished.values()
    ]


def curves(results: Sequence[Result], settings: Config) -> Parts:
    groups = by(results, "column", "group")
    shown = [("train", "loss", "training loss"), ("valid", "loss", "validation loss")]
    shown += [] if results[0].cell.metric == "perplexity" else [("valid", "acc", "validation accuracy")]
    figure, grid = panels(len(groups), len(shown))
    rows = []
    for line, (names, own) in zip(grid, groups.items(), strict=True):
        for number, result in enumerate(own):
            if not result.finished:
                continue
            for axes, (phase, key, label) in zip(line, shown, strict=True):
                seeds, style = _epochs(result, phase, key), look(number) | {"marker": None}
                values = np.array([row[: min(map(len, seeds))] for row in seeds])
                epochs = np.arange(1, values.shape[1] + 1)
                axes.plot(epochs, values.mean(0), label=result.cell.row, **style)
                axes.fill_between(epochs, values.min(0), values.max(0), color=style["color"], alpha=0.15, linewidth=0)
                axes.set(title=heading(*names), xlabel="epoch", ylabel=label)
                axes.xaxis.set_major_locator(MaxNLocator(5, integer=True))
            train, valid = (_epochs(result, phase, "loss") for phase in ("train", "valid"))
            figures = [[row[-1] for row in train], [row[-1] for row in valid], [np.nanmin(row) for row in valid]]
            figures.append([np.nanargmin(row) + 1 for row in valid])
            rows.append([*_where(result), *(result.shown(column) for column in figures)])
    shared_legend(figure)
    header = ["recipe", "condition", "method", "last training loss", "last validation loss", "best", "at epoch"]
    caption = "Means over the seeds, shaded from the lowest to the highest. Training loss is with the noise on."
    return [Table("Losses", header, rows, 3), Plot("curves", caption, figure)]


def learnt_rates(results: Sequence[Result]) -> Parts:
    """Wherever a run has any. Each is the first finished seed's."""
    found = []
    for result in results:
        history = next((run.history for run in result.finished.values()), None) or {"epochs": []}
        epochs = [epoch["train"] for epoch in history["epochs"]]
        if rates := {key: [e[key] for e in epochs] for key in (epochs or [{}])[0] if key.startswith("rate_")}:
            found.append((result, rates))
    if not found:
        return []
    columns = min(len(found), 3 if len(found) % 4 else 4)
    figure, grid = panels(-(-len(found) // columns), columns, 1.7, sharey=True)
    names = list(dict.fromkeys(key for _, rates in found for key in rates))
    for axes, (result, rates) in zip(grid.flat, found, strict=False):
        for key, values in rates.items():
            label = key.removeprefix("rate_").removeprefix("lm.").removesuffix(".after_residual")
            axes.plot(range(1, len(values) + 1), values, label=label, **look(names.index(key)) | {"marker": None})
        axes.set(
            title=heading(result.cell.column, ", ".join(filter(None, _where(result)[1:]))), xlabel="epoch", ylim=(0, 1)
        )
        axes.xaxis.set_major_locator(MaxNLocator(5, integer=True))
    for axes in grid.flat[len(found) :]:
        axes.remove()
    figure.supylabel("learnt rate", size=8)
    shared_legend(figure)
    return [Plot("rates", "The learnt rates at the end of each epoch, for the first seed.", figure)]


def test_noise(results: Sequence[Result], settings: Config) -> Parts:
    """Each kind is compared with the first at the same rate."""
    kinds, rates = settings["kinds"], [0, *sorted(rate for rate in settings["rates"] if rate)]
    results = [result for result in results if result.finished]
    columns = min(len(results), 3)
    figure, grid = panels(-(-len(results) // columns), columns, 2.5)
    tables: Parts = []
    for axes, result in zip(grid.flat, results, strict=False):
        metric = result.cell.metric
        found = {
            (kind, rate): {
                seed: run.analysis("test_noise", {"kind": kind, "rate": rate})["statistics"] if rate else run.statistics
                for seed, run in result.finished.items()
            }
            for kind in kinds
            for rate in rates
        }
        scores = {key: [float(from_sums(metric, np.sum(s, 0))) for s in seeds.values()] for key, seeds in found.items()}
        for number, kind in enumerate(kinds):
            over_seeds(axes, [(rate, scores[kind, rate]) for rate in rates], kind, **look(number))
        axes.set(title=heading(*_where(result)), xlabel="rate at test time", ylabel=METRICS[metric])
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
        title = f"Noise at test time: {', '.join(filter(None, _where(result)))}"
        notes = [f"A difference is from {kinds[0]} at the same rate."] if tested else []
        tables.append(Table(title, ["rate", "noise", METRICS[metric], *COMPARISON], rows, 2, notes))
    for axes in grid.flat[len(results) :]:
        axes.remove()
    shared_legend(figure)
    return [*tables, Plot("test_noise", f"A noise switched on at DropDim's place while decoding. {SPREAD}", figure)]


def attention(results: Sequence[Result], settings: Config) -> Parts:
    parts: Parts = []
    sites = {"encoder": "encoder position", "encoder-decoder": "output token"}
    for number, (names, own) in enumerate(by(results, "column", "group").items(), 1):
        found = {r.cell: {seed: run.analysis("attention", settings) for seed, run in r.finished.items()} for r in own}
        pairs = {
            (cell, site): {seed: [(value, 1) for value in each["entropy"][site]] for seed, each in seeds.items()}
            for site in sites
            for cell, seeds in found.items()
        }
        tested = [(cell, site) for cell, site in pairs if cell.baseline and comparable(own)]
        comparisons = corrected([paired("mean", pairs[key], pairs[key[0].baseline, key[1]]) for key in tested])  # type: ignore[index]
        cells, rows = dict(zip(tested, comparisons, strict=True)), []
        for site in sites:
            for result in own:
                means = [float(np.mean(each["entropy"][site])) for each in found[result.cell].values()]
                rows.append(
                    [site, result.cell.row, result.shown(means), *comparison_cells(cells.get((result.cell, site)))]
                )
        notes = [
            "In nats, over heads, queries and test utterances, with the reference fed. Lower is more concentrated."
        ]
        title = ", ".join(filter(None, names))
        parts.append(
            Table(f"Last-layer attention: {title}", ["attention", "method", "entropy", *COMPARISON], rows, 2, notes)
        )

        examples = {cell.row: next(iter(seeds.values())) for cell, seeds in found.items() if seeds}
        if not examples:
            continue
        figure, grid = panels(2, len(examples), 2.2, sharey="row")
        for line, (site, queries) in zip(grid, sites.items(), strict=True):
            highest = max(np.max(example["maps"][site]) for example in examples.values())
            for axes, (row, example) in zip(line, examples.items(), strict=True):
                image = axes.imshow(
                    example["maps"][site], "Blues", norm=PowerNorm(0.5, 0, highest), aspect="auto", interpolation="none"
                )
                axes.set(title=heading(row, site), xlabel="encoder position")
                axes.grid(False)
            line[0].set_ylabel(queries)
            figure.colorbar(image, ax=line, label="weight (root scale)")
        tokens = [token.replace("▁", "") for token in example["example"]["tokens"]]
        if len(tokens) <= 20:
            grid[1, 0].set(yticks=range(len(tokens)), yticklabels=tokens)
        caption = f"Last-layer attention on {example['example']['id']} ({title}): mean of the heads, first seed."
        parts.append(Plot("attention" + (f"{number}" if number > 1 else ""), caption, figure))
    return parts


def compounding(results: Sequence[Result], settings: Config) -> Parts:
    parts: Parts = []
    modes, rows = {"teacher_forced": "true tokens fed", "free_running": "own samples fed"}, []
    for number, (column, in_column) in enumerate(by(results, "column").items(), 1):
        groups = by(in_column, "group")
        figure, grid = panels(2, len(groups), sharey=True, sharex=True)
        for line, (group, own) in zip(grid.T, groups.items(), strict=True):
            for place, result in enumerate(own):
                seeds = [run.analysis("compounding", settings) for run in result.finished.values()]
                for axes, (mode, title) in zip(line, modes.items(), strict=True) if seeds else ():
                    mean, below, above = (
                        np.mean([s[mode][key] for s in seeds], 0) for key in ("mean", "below", "above")
                    )
                    steps, style = np.arange(1, len(mean) + 1), look(place)
                    axes.plot(steps, mean, label=result.cell.row, **style)
                    axes.fill_between(steps, mean - below, mean + above, color=style["color"], alpha=0.08, linewidth=0)
                    axes.set_title(heading(", ".join(filter(None, [group, title]))))
                    axes.xaxis.set_major_locator(MaxNLocator(10, integer=True))
                ends = [("teacher_forced", 0), ("teacher_forced", -1), ("free_running", -1)]
                rows.append(
                    [*_where(result), *(result.shown([s[mode]["mean"][step] for s in seeds]) for mode, step in ends)]
                )
            line[-1].set_xlabel("step in the window")
        for axes in grid[:, 0]:
            axes.set_ylabel("loss of the true token (nats)")
        shared_legend(figure)
        caption = (
            f"{column}: test loss by step. A band reaches the mean distance of the losses below and above the mean."
        )
        parts.append(Plot("compounding" + (f"{number}" if number > 1 else ""), caption, figure))
    header = ["recipe", "condition", "method", "first step", *(f"last step, {title}" for title in modes.values())]
    return [Table("Loss by step, in nats", header, rows, 3), *parts]


SECTIONS: dict[str, Callable[[Sequence[Result], Config], Parts]] = {
    "curves": curves,
    "test_noise": test_noise,
    "attention": attention,
    "compounding": compounding,
}
