"""A study's results as rows of plain numbers, for results.csv and scores.csv."""

import statistics
from collections.abc import Sequence

from espnet_dropdim.study.results import Result

Rows = list[dict[str, object]]


def _place(result: Result) -> dict[str, object]:
    return {"recipe": result.cell.column, "condition": result.cell.group, "method": result.cell.row}


def _mean(values: Sequence[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return statistics.mean(known) if known else None


def by_cell(results: Sequence[Result]) -> Rows:
    """The leading table. A tuning study has no `test_` columns."""
    rows = []
    for result in results:
        cell, comparison, scored = result.cell, result.comparison, result.scored
        row = _place(result) | {"metric": cell.metric, "seeds": len(cell.runs), "finished": len(result.finished)}
        leading = "valid" if cell.is_tuning else "test"
        for split, values in {"valid": result.valid_values(), leading: result.values()}.items():
            row[f"{split}_mean"] = _mean(values)
            row[f"{split}_deviation"] = statistics.stdev(values) if len(values) > 1 else None
        row |= {
            "baseline": cell.baseline and cell.baseline.row,
            "difference": result.difference,
            "low": comparison and comparison.difference - comparison.margin,
            "high": comparison and comparison.difference + comparison.margin,
            "p_corrected": comparison and comparison.p,
            "chosen_on_validation": result.chosen or None,
            "paper": cell.paper,
        }
        for seed in range(1, len(cell.runs) + 1):
            row[f"{leading}_seed{seed}"] = scored[seed].scores[cell.metric] if seed in scored else None
        row["set"] = next((each.name for each in scored.values()), None)
        row["length_ratio"] = _mean([each.length_ratio for each in scored.values()])
        rows.append(row)
    return rows


def by_run(results: Sequence[Result]) -> Rows:
    """A row for each seed and set, with every metric."""
    rows = []
    for result in results:
        for seed, run in result.finished.items():
            for each in [run.valid] if result.cell.is_tuning else run.sets:
                row = _place(result) | {"seed": seed, "set": each.name, "sentences": each.size}
                rows.append(row | {"penalty": each.penalty, "length_ratio": each.length_ratio} | each.scores)
    return rows
