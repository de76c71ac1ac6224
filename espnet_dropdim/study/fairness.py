"""Rows that would not be what their names say."""

from collections.abc import Sequence

from espnet_dropdim.study.cells import Cell
from espnet_dropdim.support.errors import UserError


def same_run_notes(cells: Sequence[Cell]) -> list[str]:
    return [f"In {cell.column}, {cell.name} is the same run as {cell.same_as.name}." for cell in cells if cell.same_as]


def refuse_rows_that_change_nothing(cells: Sequence[Cell]) -> None:
    """A row that is another one in every column is a mistake. A sweep may pass through another row's value."""
    for entry in {id(cell.entry): cell.entry for cell in cells}.values():
        own = [cell for cell in cells if cell.entry is entry]
        twins = [cell.same_as for cell in own if cell.same_as]
        if len(twins) == len(own):
            keys = ", ".join({*entry.settings, *twins[0].entry.settings, *entry.sweep}) or "the method"
            raise UserError(
                f"the rows {twins[0].row!r} and {own[0].row!r} are one and the same run, since {keys} changes nothing "
                "that is learnt or decoded; take one of them out"
            )


def refuse_inherited_regularisers(cells: Sequence[Cell]) -> None:
    """Where the config already has what one row's method adds, the rows without it would have it too."""
    for cell in cells:
        if not cell.baseline:
            continue
        ours, theirs = cell.runs[0], cell.baseline.runs[0]
        job = ours.task.name
        same_config = ours.options.config_of(job).config == theirs.options.config_of(job).config
        has_begun = all(run.experiment.record_file.exists() for run in (ours, theirs))
        if same_config and not has_begun and (clash := ours.inherited ^ theirs.inherited):
            raise UserError(
                f"{ours.options.config_of(job).config} sets {', '.join(sorted(clash))}, so both {cell.baseline.row!r} "
                f"and {cell.row!r} would have it, though only one of them names it. Take it out of the config, "
                "or name it in every row"
            )
