"""Learnt rates by epoch. No study asks for this: it is shown wherever a run has any."""

import math
from collections.abc import Sequence

from espnet_dropdim.study.analyses.base import Parts, place_of
from espnet_dropdim.study.report.plots import Plot, heading, look, panels, shared_legend
from espnet_dropdim.study.results import Result


def _rates(result: Result) -> dict[str, list[float]]:
    """Of the first finished seed, by site."""
    history = next((run.history for run in result.finished.values()), None)
    epochs = [epoch["train"] for epoch in history["epochs"]] if history else []
    names = [key for key in epochs[0] if key.startswith("rate_")] if epochs else []
    return {name: [epoch[name] for epoch in epochs] for name in names}


def learnt_rates(results: Sequence[Result]) -> Parts:
    found = [(result, rates) for result in results if (rates := _rates(result))]
    if not found:
        return []
    columns = min(len(found), 3 if len(found) % 4 else 4)
    figure, grid = panels(math.ceil(len(found) / columns), columns, 1.7, sharey=True)
    names = list(dict.fromkeys(key for _, rates in found for key in rates))
    for axes, (result, rates) in zip(grid.flat, found, strict=False):
        for key, values in rates.items():
            label = key.removeprefix("rate_").removeprefix("lm.").removesuffix(".after_residual")
            axes.plot(range(1, len(values) + 1), values, label=label, **look(names.index(key)) | {"marker": None})
        axes.set(
            title=heading(result.cell.column, ", ".join(filter(None, place_of(result)[1:]))),
            xlabel="epoch",
            ylim=(0, 1),
        )
        axes.locator_params("x", nbins=5, integer=True)
    for axes in grid.flat[len(found) :]:
        axes.remove()
    figure.supylabel("learnt rate", size=8)
    shared_legend(figure)
    return [Plot("rates", "The learnt rates at the end of each epoch, for the first seed.", figure)]
