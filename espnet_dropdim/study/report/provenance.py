"""What a paper has to say of how a study's results were made: the data, the decoding, the metrics and the machines."""

import statistics
from collections.abc import Iterable, Sequence

from espnet_dropdim.study.labels import show
from espnet_dropdim.study.records import RunRecord, SetScores
from espnet_dropdim.study.report.table import Facts, Table, metric_title
from espnet_dropdim.study.results import Result, by

# The metrics that have no sacreBLEU signature.
DEFINITIONS = {
    "bleu": "multi-bleu on lower-cased, tokenised text, with one reference",
    "wer": "on lower-cased words, without punctuation around them",
    "cer": "on the characters and spaces of lower-cased words, without punctuation around them",
    "perplexity": "per word and line end, with the set read as one stream",
}


def _either(texts: Iterable[str]) -> str:
    """Rows may differ in a setting."""
    return " or ".join(dict.fromkeys(filter(None, texts)))


def _shown_sets(results: Sequence[Result]) -> list[SetScores]:
    runs = [run for result in results for run in result.finished.values()]
    return [run.valid for run in runs] if results[0].cell.is_tuning else [each for run in runs for each in run.sets]


def _corpus(results: Sequence[Result], runs: Sequence[RunRecord]) -> str:
    planned = [result.cell.runs[0] for result in results]
    languages = _either(
        f"{run.data.src_lang}-{run.data.tgt_lang}" if run.task.translates else run.data.src_lang for run in planned
    )
    parts = [f"{planned[0].corpus_name} ({languages})"]
    if any(run.data.train_share < 1 for run in planned):
        parts.append(f"{_either(f'{100 * run.data.train_share:g}%' for run in planned)} of its training set")
    if sizes := _either(f"{run.training_size:,}" for run in runs if run.training_size):
        parts.append(f"{sizes} training sentences")
    hours = _either(f"{run.hours:.3g}" for run in runs if run.hours)
    if hours and any(run.task.speech for run in planned):
        parts.append(f"{hours} hours of training speech")
    return ", ".join(parts)


def _sets(results: Sequence[Result], runs: Sequence[RunRecord]) -> str:
    sets, validation = _shown_sets(results), {run.valid.name for run in runs}
    parts = []
    for name in dict.fromkeys(each.name for each in sets):
        sizes = _either(f"{each.size:,}" for each in sets if each.name == name and each.size)
        details = ["validation"] if name in validation else []
        details += [f"{sizes} sentences"] if sizes else []
        parts.append(f"{name} ({', '.join(details)})")
    return ", ".join(parts)


def _decoding(runs: Sequence[RunRecord]) -> str:
    keys = dict.fromkeys(key for run in runs for key in run.inference)
    values = {key: _either(show(run.inference.get(key, "default")) for run in runs) for key in keys}
    return ", ".join(f"{key} {value}" for key, value in values.items())


def _metrics(results: Sequence[Result]) -> list[tuple[str, str]]:
    sets = _shown_sets(results)
    return [
        (metric_title(metric), _either(each.signatures.get(metric) or DEFINITIONS.get(metric, "") for each in sets))
        for metric in dict.fromkeys(metric for each in sets for metric in each.scores)
    ]


def setup(results: Sequence[Result], command: str) -> Facts:
    """Where the recipes differ in an entry, each has its own."""
    texts: dict[str, dict[str, list[str]]] = {}  # by entry, the recipes that have each text
    for column, own in by(results, "column").items():
        runs = [run for result in own for run in result.finished.values()]
        entries = [("Corpus", _corpus(own, runs)), ("Sets", _sets(own, runs)), ("Decoding", _decoding(runs))]
        for name, text in [*entries, *_metrics(own)]:
            if text:
                texts.setdefault(name, {}).setdefault(text, []).append(column)
    facts = [
        (name if len(variants) == 1 else f"{name}, {', '.join(columns)}", text)
        for name, variants in texts.items()
        for text, columns in variants.items()
    ]
    return Facts("Setup", [*facts, ("Command", command)])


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
