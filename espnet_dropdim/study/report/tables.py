"""A study's tables, as rows of text that each format of the report then writes."""

import statistics
from collections.abc import Sequence
from dataclasses import dataclass, field

from espnet_dropdim.scoring.significance import Comparison
from espnet_dropdim.study.fairness import same_run_notes
from espnet_dropdim.study.records import RunRecord
from espnet_dropdim.study.results import METRICS, Result, by, comparable, sweeps

COMPARISON = ["difference", "95% interval", "p"]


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


def comparison_cells(comparison: Comparison | None) -> list[str]:
    if comparison is None:
        return ["", "", ""]
    difference, margin, p = comparison.difference, comparison.margin, comparison.p
    interval = f"[{difference - margin:+.2f}, {difference + margin:+.2f}]" + (" †" if p is None else "")
    tested = "" if p is None else ("< 0.001" if p < 0.001 else f"{p:.3f}") + (" *" if p < 0.05 else "")
    return [f"{difference:+.2f}", interval, tested]


def _against_baseline(result: Result) -> list[str]:
    """A difference is over the seeds that both have finished, so it says where those are not all."""
    difference, *rest = comparison_cells(result.comparison)
    seeds = result.comparison.seeds if result.comparison else len(result.cell.runs)
    if result.is_its_baseline:
        return ["the same run", *rest]
    if seeds < len(result.cell.runs):
        difference += f" ({seeds} of {len(result.cell.runs)})"
    return [difference, *rest]


def _star(result: Result) -> str:
    return " *" if result.comparison and result.comparison.p is not None and result.comparison.p < 0.05 else ""


def overview(results: Sequence[Result], title: str) -> Table:
    """A row per method and a column per recipe, as in the papers."""
    header, columns = ["condition", "method"], by(results, "column")
    for name, own in columns.items():
        header += [f"{name} {METRICS[own[0].cell.metric]}", "paper's"]
    rows = [
        [group, row, *(text for result in own for text in (result.shown() + _star(result), result.cell.paper or ""))]
        for (group, row), own in by(results, "group", "row").items()
    ]
    sets = dict.fromkeys(run.sets[1] for result in results for run in result.finished.values())
    seeds = len(results[0].cell.runs)
    spread = f"Mean ± deviation over {seeds} seeds." if seeds > 1 else "One seed, so a small difference means nothing."
    notes = [f"Scored on {', '.join(sets) or 'nothing'}. {spread}"]
    if any(run.sets[0] == run.sets[1] for result in results for run in result.finished.values()):
        notes.append("A corpus without a test set is scored on the set that chose its epochs, which flatters it.")
    if any(map(_star, results)):
        notes.append("* differs from its baseline, for better or worse, at a corrected p under 0.05.")
    if any(result.cell.paper for result in results):
        notes.append(
            "Each column headed paper's is the paper's own figure for the column to its left, not measured here."
        )
    if not all(map(comparable, by(results, "column", "group").values())):
        notes.append(
            "Some runs have different training data, vocabularies or references, or a record that does not say what "
            "it was trained on. They do not compare and are not tested."
        )
    notes += same_run_notes([result.cell for result in results])
    if missing := sum(len(result.cell.runs) - len(result.finished) for result in results):
        notes.append(f"Unfinished: {missing} of {seeds * len(results)} runs are missing or failed.")
    return Table(title, header, rows, 2, notes)


def details(results: Sequence[Result]) -> list[Table]:
    """For each column, each row against its baseline."""
    tables = []
    for name, own in by(results, "column").items():
        rows = [
            [
                *(result.cell.group, result.cell.row, result.cell.baseline.row if result.cell.baseline else ""),
                *(result.shown(result.values("valid")), result.shown(), *_against_baseline(result)),
                result.cell.paper or "",
            ]
            for result in own
        ]
        header = ["condition", "method", "against", "validation", "test", *COMPARISON, "paper's"]
        tables.append(Table(f"{name}: {METRICS[own[0].cell.metric]}", header, rows, 3))
    values = [result.comparison.p for result in results if result.comparison]
    if any(p is not None for p in values):
        tables[-1].notes.append(
            "The interval and the test pair seeds and sentences, and count both as samples. "
            "p is corrected for the rows of its table (Holm); the interval is for one row."
        )
    if None in values:
        tables[-1].notes.append(
            "† One seed: the interval counts the sentences alone, so it is too narrow, and there is no test."
        )
    return tables


def choices(results: Sequence[Result]) -> list[Table]:
    """The value of each sweep that the validation set chooses, once all of that sweep has run."""
    rows = [
        [
            *(result.cell.column, result.cell.group, result.cell.row),
            *(result.shown(result.values("valid")), result.shown(), *_against_baseline(result)),
        ]
        for sweep in sweeps(results)
        for result in sweep
        if result.chosen
    ]
    header = ["recipe", "condition", "best on validation", "validation", "test", *COMPARISON]
    return [Table("Chosen on the validation set", header, rows, 3)] if rows else []


def costs(results: Sequence[Result]) -> list[Table]:
    """A row for each recipe and length of training."""
    groups: dict[tuple[str, int], list[RunRecord]] = {}
    for result in results:
        for run in result.finished.values():
            if run.history:
                groups.setdefault((result.cell.column, run.history["max_epoch"]), []).append(run)
    rows = []
    for (name, _), runs in groups.items():
        histories, machines = (
            [run.history for run in runs if run.history],
            [machine for run in runs for machine in run.hardware],
        )
        seconds = [sum(e["train"]["time"] + e["valid"]["time"] for e in h["epochs"]) for h in histories]
        sizes = sorted({f"{history['parameters'] / 1e6:.2f} M" for history in histories})
        hardware = {
            f"{m['ranks']} × {m['gpu']}" if m["gpu"] else f"{m['cpu']}, {m['ranks'] * m['threads']} thread(s)"
            for m in machines
        }
        precisions = ", ".join(sorted({machine["precision"] for machine in machines}))
        epochs = ", ".join(map(str, sorted({len(history["epochs"]) for history in histories})))
        minutes = f"{statistics.mean(seconds) / 60:.1f}"
        rows.append([name, "; ".join(sorted(hardware)), precisions, ", ".join(sizes), epochs, minutes])
    header = ["recipe", "hardware", "precision", "parameters", "epochs", "minutes a training"]
    return [Table("How the runs were made", header, rows, 3)] if rows else []


def records(results: Sequence[Result]) -> list[dict[str, object]]:
    """A row of numbers per cell, for a spreadsheet."""
    rows = []
    for result in results:
        cell, comparison = result.cell, result.comparison
        row: dict[str, object] = {
            "recipe": cell.column,
            "condition": cell.group,
            "method": cell.row,
            "metric": cell.metric,
        }
        row |= {"seeds": len(cell.runs), "finished": len(result.finished)}
        for split in ("valid", "test"):
            values = result.values(split)
            row[f"{split}_mean"] = statistics.mean(values) if values else None
            row[f"{split}_deviation"] = statistics.stdev(values) if len(values) > 1 else None
        row |= {"baseline": cell.baseline and cell.baseline.row, "difference": comparison and comparison.difference}
        row["low"] = comparison and comparison.difference - comparison.margin
        row["high"] = comparison and comparison.difference + comparison.margin
        row |= {
            "p_corrected": comparison and comparison.p,
            "chosen_on_validation": result.chosen or None,
            "paper": cell.paper,
        }
        tests = {seed: run.test for seed, run in result.finished.items()}
        rows.append(row | {f"test_seed{seed}": tests.get(seed) for seed in range(1, len(cell.runs) + 1)})
    return rows
