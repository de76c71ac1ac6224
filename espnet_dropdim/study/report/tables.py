"""A study's findings, and its tables of scores."""

import statistics
from collections.abc import Sequence

from espnet_dropdim.study.cells import VALIDATION
from espnet_dropdim.study.fairness import same_run_notes
from espnet_dropdim.study.report.finding import Contrast, finding
from espnet_dropdim.study.report.table import (
    COMPARISON,
    Bold,
    Table,
    are_best,
    comparison_cells,
    is_significant,
    metric_heading,
    metric_title,
)
from espnet_dropdim.study.results import Result, best_of, by, comparable, on_set, passed_over


def _set_names(results: Sequence[Result]) -> str:
    return ", ".join(dict.fromkeys(each.name for result in results for each in result.scored.values()))


def _contrast(result: Result) -> Contrast | None:
    cell = result.cell
    if cell.baseline is None or result.difference is None:
        return None
    return Contrast(cell.name, cell.baseline.row, cell.metric, result.difference, result.comparison)


def _best_score(results: Sequence[Result]) -> str:
    """For a tuning study, and for rows without a baseline."""
    best = best_of(results)
    score = f"{statistics.mean(best.values()):.2f} {metric_title(best.cell.metric)}"
    if len(results) == 1:
        return f"“{best.cell.name}” scores {score}"
    if not comparable(results):
        return "the rows were not trained or scored on the same data, so none is called best"
    words, contrast = f"“{best.cell.name}” does best, with {score}", _contrast(best)
    if contrast is None:
        return words
    words += f", and {contrast.predicate()}"
    if not contrast.is_tested:
        return f"{words}, but {contrast.why_untested}"
    return words if is_significant(contrast.comparison) else f"{words}, which is not significant"


def _column_finding(column: Sequence[Result]) -> str:
    """Of a method's sweep, only the value that the validation set chose counts, once there is one."""
    finished = [result for result in column if result.finished]
    if not finished:
        return f"No run of {column[0].cell.column} has finished."
    skipped = passed_over(column)
    contrasts = [found for result in finished if result.cell not in skipped and (found := _contrast(result))]

    opening = f"On {column[0].cell.column}"
    if column[0].cell.is_tuning:
        opening = f"On the validation set of {column[0].cell.column}"
    elif skipped:
        opening += ", with each sweep at the value that the validation set chose"
    if not all(result.is_complete for result in column):
        done, runs = sum(len(result.finished) for result in column), sum(len(result.cell.runs) for result in column)
        opening += f", after {done} of {runs} runs"
    return f"{opening}, {finding(contrasts) if contrasts and not column[0].cell.is_tuning else _best_score(finished)}."


def findings(results: Sequence[Result]) -> list[str]:
    """A sentence for each recipe, since each has its own metric and its own correction of p."""
    return [_column_finding(column) for column in by(results, "column").values()]


def _scores(results: Sequence[Result]) -> list[str]:
    """Each row's score. The best of each column and condition is bold, among the rows that have all their seeds."""
    best = set()
    for own in by(results, "column", "group").values():
        complete = [result for result in own if result.is_complete]
        if complete and comparable(complete):
            marks = are_best(own[0].cell.metric, [statistics.mean(result.values()) for result in complete])
            best |= {result.cell for result, is_best in zip(complete, marks, strict=True) if is_best}
    return [Bold(result.shown()) if result.cell in best else result.shown() for result in results]


def _against_baseline(result: Result) -> list[str]:
    """A difference is over the seeds that both have finished, so it says where those are not all."""
    if result.is_its_baseline:
        return ["the same run", "", ""]
    if result.comparison is None:
        return ["" if result.difference is None else f"{result.difference:+.2f}", "", ""]
    difference, *rest = comparison_cells(result.comparison)
    if result.comparison.seeds < len(result.cell.runs):
        difference += f" ({result.comparison.seeds} of {len(result.cell.runs)})"
    return [difference, *rest]


def _length(result: Result) -> list[str]:
    """The mean length ratio of a translation, and the range of the length bonuses that its seeds decoded with."""
    if not result.cell.runs[0].task.translates:
        return ["", ""]
    ratios = [each.length_ratio for each in result.scored.values() if each.length_ratio is not None]
    bonuses = [each.penalty for each in result.scored.values() if each.penalty is not None]
    ends = sorted({min(bonuses), max(bonuses)}) if bonuses else []
    return [f"{statistics.mean(ratios):.3f}" if ratios else "", " to ".join(f"{bonus:g}" for bonus in ends)]


def _test_notes(results: Sequence[Result]) -> list[str]:
    notes = []
    values = [result.comparison.p for result in results if result.comparison]
    if any(p is not None for p in values):
        notes.append(
            "Intervals and p-values account for variation over both seeds and sentences; "
            "p is corrected for a recipe's rows (Holm), and * marks p < 0.05."
        )
    if None in values:
        notes.append("† One seed: the interval counts the sentences alone, so it is too narrow, and there is no test.")
    if any(result.difference is not None and result.comparison is None for result in results):
        notes.append("A difference has no interval where a record lacks sentence statistics for this set and metric.")
    return notes


def _caveats(results: Sequence[Result]) -> list[str]:
    notes = []
    on_validation = any(run.valid is result.scored[seed] for result in results for seed, run in result.finished.items())
    if results[0].cell.is_tuning:
        notes.append("This study chooses settings, so it shows no test score, and its best row's score flatters it.")
    elif on_validation:
        notes.append("A score on the validation set, which chose the epochs, flatters the model.")
    if any(result.cell.paper for result in results):
        notes.append("A column headed paper's has the paper's own figures, not measured here.")
    if not all(map(comparable, by(results, "column", "group").values())):
        notes.append(
            "Some runs have different training data, vocabularies or references, or a record that does not say what "
            "it was trained on. They do not compare and are not tested."
        )
    notes += same_run_notes([result.cell for result in results])
    if missing := sum(len(result.cell.runs) - len(result.finished) for result in results):
        runs = sum(len(result.cell.runs) for result in results)
        notes.append(f"Unfinished: {missing} of {runs} runs are missing or failed.")
    return notes


def _summary(results: Sequence[Result], scores: Sequence[str]) -> str:
    seeds = len(results[0].cell.runs)
    spread = f"mean ± standard deviation over {seeds} seeds" if seeds > 1 else "one seed"
    bold = ", the best in bold" if any(isinstance(score, Bold) for score in scores) else ""
    return f"Scored on {_set_names(results) or 'nothing'}: {spread}{bold}."


def _comparisons(results: Sequence[Result], title: str, leads: bool) -> Table:
    """A line for each cell. Only the table that `leads` the report repeats validation scores and the paper's."""
    several_recipes, one_metric = len(by(results, "column")) > 1, len(by(results, "metric")) == 1
    several_baselines = len({result.cell.baseline.row for result in results if result.cell.baseline}) > 1
    is_tuning, scores = results[0].cell.is_tuning, _scores(results)
    rows = []
    for result, score in zip(results, scores, strict=True):
        cell = result.cell
        recipe = cell.column if one_metric else f"{cell.column}, {metric_heading(cell.metric)}"
        against = cell.baseline.row if cell.baseline and several_baselines else ""
        validation = result.shown(result.valid_values()) if leads and not is_tuning else ""
        names = [recipe if several_recipes else "", cell.group, cell.row, against]
        paper = cell.paper if leads and cell.paper else ""
        rows.append([*names, validation, score, *_against_baseline(result), *_length(result), paper])

    score_heading = "validation" if is_tuning else "test"
    if one_metric:
        score_heading += f" {metric_heading(results[0].cell.metric)}"
    header = ["recipe", "condition", "method", "against", "validation", score_heading, *COMPARISON]
    table = Table(title, [*header, "length", "bonus", "paper's"], rows, 4)

    summary = [_summary(results, scores)]
    baselines = [result.cell.baseline.row for result in results if result.cell.baseline]
    if baselines and not several_baselines:
        summary.append(f"Differences are from {baselines[0]}.")
    if "length" in table.header:
        summary.append("Length is the output's over the references', and bonus the length bonus in decoding.")
    table.notes = [" ".join(summary), *_test_notes(results), *(_caveats(results) if leads else [])]
    return table


def leading(results: Sequence[Result]) -> Table:
    """On the set and in the metric that the study file names."""
    return _comparisons(results, "Results", leads=True)


def side_by_side(results: Sequence[Result]) -> list[Table]:
    """A row per method and a column per recipe, as in the papers."""
    columns = by(results, "column")
    if len(columns) < 2:
        return []
    header = ["condition", "method"]
    for name, own in columns.items():
        header += [f"{name} {metric_heading(own[0].cell.metric)}", "paper's"]
    scores = dict(zip((result.cell for result in results), _scores(results), strict=True))
    rows = []
    for (group, name), own in by(results, "group", "row").items():
        rows.append([group, name])
        for result in own:
            score = scores[result.cell]
            starred = type(score)(f"{score} *") if is_significant(result.comparison) else score
            rows[-1] += [starred, result.cell.paper or ""]
    notes = [_summary(results, list(scores.values()))]
    if any(is_significant(result.comparison) for result in results):
        notes.append("A * marks a row that differs from its baseline, for better or worse, at a corrected p < 0.05.")
    return [Table("The recipes side by side", header, rows, 2, notes)]


def choices(results: Sequence[Result]) -> list[Table]:
    """The value of each sweep that the validation set chooses, once all of that sweep has run."""
    rows = []
    for result in (result for result in results if result.chosen):
        cell = result.cell
        scores = [result.shown(result.valid_values()), "" if cell.is_tuning else result.shown()]
        rows.append([cell.column, cell.group, cell.row, *scores, *_against_baseline(result)])
    header = ["recipe", "condition", "best on validation", "validation", "test", *COMPARISON]
    return [Table("Chosen on the validation set", header, rows, 3)] if rows else []


def on_other_sets(results: Sequence[Result]) -> dict[str, list[Result]]:
    """For each test set that does not lead, the recipes that have it. A tuning study has none."""
    if results[0].cell.is_tuning:
        return {}
    columns: dict[str, set[str]] = {}
    for result in results:
        for seed, run in result.finished.items():
            for each in run.sets[1:]:
                if each is not result.scored[seed]:
                    columns.setdefault(each.name, set()).add(result.cell.column)
    return {name: on_set([r for r in results if r.cell.column in own], name) for name, own in columns.items()}


def other_sets(others: dict[str, list[Result]]) -> list[Table]:
    return [_comparisons(results, f"Results on {name}", leads=False) for name, results in others.items()]


def every_metric(results: Sequence[Result], others: dict[str, list[Result]]) -> list[Table]:
    """A table for each recipe that has more than one metric."""
    tables = []
    for name, own in by(results, "column").items():
        scored = [each for result in own for each in result.scored.values()]
        metrics = list(dict.fromkeys([own[0].cell.metric, *(metric for each in scored for metric in each.scores)]))
        if len(metrics) < 2:
            continue
        sets = [own] if own[0].cell.is_tuning else [on_set(own, VALIDATION), own]
        sets += [by(other, "column").get(name, []) for other in others.values()]
        rows = []
        for set_name, on_this_set in {_set_names(each): each for each in sets if each}.items():
            for result in on_this_set:
                scores = [result.shown(result.values(metric)) for metric in metrics]
                rows.append([set_name, result.cell.group, result.cell.row, *scores])
        header = ["set", "condition", "method", *map(metric_heading, metrics)]
        tables.append(Table(f"Every set and metric: {name}", header, rows, 3))
    return tables
