"""A table as rows of text, which each format then writes, and how scores and comparisons read in one."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from espnet_dropdim.scoring.metrics import HIGHER_IS_BETTER, METRICS
from espnet_dropdim.scoring.significance import Comparison

COMPARISON = ["difference", "95% interval", "p"]
SIGNIFICANT = 0.05


class Bold(str):
    """The text of a cell that is set in bold."""


@dataclass
class Table:
    title: str
    header: list[str]
    rows: list[list[str]]
    labels: int = 1  # how many columns at the left hold names
    notes: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        """Columns that are empty in every row are left out."""
        kept = [place for place in range(len(self.header)) if any(row[place] for row in self.rows)]
        self.labels = sum(place < self.labels for place in kept)
        self.header, *self.rows = ([row[place] for place in kept] for row in [self.header, *self.rows])

    @property
    def alignment(self) -> list[str]:
        return ["left"] * self.labels + ["right"] * (len(self.header) - self.labels)

    @property
    def is_grouped(self) -> bool:
        """Whether the first column only groups the rows, as a recipe or a condition does."""
        return self.labels > 1 and self.header[0] != "method"


@dataclass
class Facts:
    """How the results were made, as pairs of a name and its text."""

    title: str
    entries: list[tuple[str, str]]


def metric_title(metric: str) -> str:
    return METRICS.get(metric, metric)


def metric_heading(metric: str) -> str:
    return f"{metric_title(metric)} {'↑' if metric in HIGHER_IS_BETTER else '↓'}"


def mean_and_deviation(values: Sequence[float]) -> str:
    spread = f" ± {np.std(values, ddof=1):.2f}" if len(values) > 1 else ""
    return f"{np.mean(values):.2f}{spread}"


def are_best(metric: str, scores: Sequence[float]) -> list[bool]:
    """Scores that print alike share the place. Where all do, none is best."""
    rounded = [round(score, 2) for score in scores]
    if len(set(rounded)) < 2:
        return [False] * len(scores)
    best = max(rounded) if metric in HIGHER_IS_BETTER else min(rounded)
    return [score == best for score in rounded]


def is_significant(comparison: Comparison | None) -> bool:
    return comparison is not None and comparison.p is not None and comparison.p < SIGNIFICANT


def show_p(p: float) -> str:
    return "< 0.001" if p < 0.001 else f"{p:.3f}"


def comparison_cells(comparison: Comparison | None) -> list[str]:
    if comparison is None:
        return ["", "", ""]
    difference, margin, p = comparison.difference, comparison.margin, comparison.p
    interval = f"[{difference - margin:+.2f}, {difference + margin:+.2f}]"
    if p is None:
        return [f"{difference:+.2f}", f"{interval} †", ""]
    return [f"{difference:+.2f}", interval, show_p(p) + (" *" if is_significant(comparison) else "")]
