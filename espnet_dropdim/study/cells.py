"""A study's grid is made of cells: one row of one recipe under one condition, with a run for each seed."""

import json
from dataclasses import dataclass, field

from espnet_dropdim.recipe.options import as_text
from espnet_dropdim.recipe.run import Run
from espnet_dropdim.support.config import Config


def show(value: object) -> str:
    return json.dumps(value) if value is None or isinstance(value, dict) else as_text(value)


def show_setting(key: str, value: object) -> str:
    """A name speaks for itself, and a number needs its key."""
    return value if isinstance(value, str) and value.isidentifier() else f"{key.rpartition('.')[2]} {show(value)}"


@dataclass(frozen=True)
class Row:
    """An entry of `methods`."""

    method: str
    label: str | None
    baseline: str | None
    sweep: dict[str, list]
    settings: Config


@dataclass(eq=False)
class Cell:
    column: str
    condition: Config  # its values of the study's sweep, but for the one that makes the columns
    row: str
    entry: Row
    swept: Config  # its values of the method's own sweep
    runs: list[Run] = field(repr=False)
    paper: str | None
    baseline: "Cell | None" = None
    same_as: "Cell | None" = None  # an earlier cell whose settings resolve to the same runs

    @property
    def metric(self) -> str:
        return self.runs[0].metric

    @property
    def group(self) -> str:
        return ", ".join(show_setting(key, value) for key, value in self.condition.items())

    @property
    def name(self) -> str:
        return f"{self.row} ({self.group})" if self.group else self.row
