"""What every analysis is: its settings, what it measures on each run, and its part of the report."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

from espnet_dropdim.recipe.run import Measurement
from espnet_dropdim.study.report.plots import Plot
from espnet_dropdim.study.report.table import Table
from espnet_dropdim.study.results import Result

Parts = list[Table | Plot]


@dataclass(frozen=True)
class Analysis:
    """A subclass's fields are its keys in a study file."""

    name: ClassVar[str]
    tasks: ClassVar[tuple[str, ...]] = ("asr", "mt", "st")

    def measurements(self) -> list[Measurement]:
        """Each is made in the run's own job, which has the model."""
        return []

    def report(self, results: Sequence[Result]) -> Parts:
        raise NotImplementedError


def place_of(result: Result) -> list[str]:
    return [result.cell.column, result.cell.group, result.cell.row]


def numbered(name: str, number: int) -> str:
    """The first of several figures has no number."""
    return name if number == 1 else f"{name}{number}"
