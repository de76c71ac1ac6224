"""A study's grid is made of cells: one row of one recipe under one condition, with a run for each seed."""

from dataclasses import dataclass, field

from espnet_dropdim.recipe.run import Run
from espnet_dropdim.support.config import Config

# Beside the names of a corpus's sets, `scored_on` takes these two.
VALIDATION = "validation"
TEST = "test"  # the set of that name, or else the first test set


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
    condition_labels: dict[str, str]  # a short label for each of those
    row: str  # a short label, which no other row has
    full_name: str  # the row with every setting spelt out
    entry: Row
    swept: Config  # its values of the method's own sweep
    swept_labels: dict[str, str]
    runs: list[Run] = field(repr=False)
    metric: str  # these two lead the report
    scored_on: tuple[str, ...]  # the first of these sets that the corpus has
    paper: str | None
    baseline: "Cell | None" = None
    same_as: "Cell | None" = None  # an earlier cell whose settings resolve to the same runs

    @property
    def is_tuning(self) -> bool:
        """A tuning study shows no test score."""
        return self.scored_on[0] == VALIDATION

    @property
    def group(self) -> str:
        return ", ".join(self.condition_labels.values())

    @property
    def name(self) -> str:
        return f"{self.row} ({self.group})" if self.group else self.row
