"""Stage 13: scoring the validation and test sets, each of them whole.

A test set without references is decoded, and not scored.
"""

from collections.abc import Iterator
from pathlib import Path

from tabulate import tabulate

from espnet_dropdim.experiment.folder import Results
from espnet_dropdim.recipe.layout import Layout
from espnet_dropdim.recipe.length_bonus import CHOICE, decoding_settings, is_auto
from espnet_dropdim.recipe.run import Decoding, Run
from espnet_dropdim.recipe.steps import Step
from espnet_dropdim.scoring.metrics import METRICS
from espnet_dropdim.scoring.outputs import ON_READABLE_TEXT, ScoredSet
from espnet_dropdim.scoring.pairs import read_side_by_side, without_end_symbol
from espnet_dropdim.support.config import Config
from espnet_dropdim.support.files import digest_files, read_json, read_lines, read_table, write_json, write_lines
from espnet_dropdim.support.progress import log

HYPOTHESES = "1best_recog/text"
COLUMNS = {
    **METRICS,
    "length_ratio": "length ratio",
    "penalty": "length bonus",
    "perplexity": "perplexity",
    "tokens": "tokens",
    "unknown": "unknown",
    "utterances": "utterances",
    "capped": "capped",
}


def read_decoded(layout: Layout, name: str, decoded: Path) -> ScoredSet:
    """The hypotheses in the folder `decoded`, with the references of the set `name`."""
    files = [layout.references(name), layout.raw_references(name)]
    (references, raw), (hypotheses,) = read_side_by_side(files, [decoded / HYPOTHESES], keyed=True)
    return ScoredSet(layout.output_form, layout.run.task.translates, hypotheses, [references], [raw])


def _score_set(layout: Layout, name: str, folder: Path) -> Config:
    """Also writes the line-aligned files that were scored."""
    decoded = layout.run.decode_folder / name
    scored = read_decoded(layout, name, decoded)
    (references,), hypotheses = scored.tokenised
    write_lines(folder / f"{name}.ref", references)
    write_lines(folder / f"{name}.hyp", hypotheses)
    write_lines(folder / f"{name}.ref.detok", scored.raw_references[0])
    write_lines(folder / f"{name}.hyp.detok", scored.readable_hypotheses)
    chosen = {"penalty": decoding_settings(layout)["penalty"]} if is_auto(layout.run.inference) else {}
    return {**scored.figures(), **chosen, "utterances": len(hypotheses), "capped": len(read_lines(decoded / "capped"))}


def _write_unscored(layout: Layout, name: str, folder: Path) -> None:
    hypotheses = map(without_end_symbol, read_table(layout.run.decode_folder / name / HYPOTHESES).values())
    write_lines(folder / f"{name}.hyp.detok", map(layout.output_form.readable, hypotheses))


def _unscored_notes(layout: Layout) -> list[str]:
    notes = []
    for name in layout.sets[2:]:
        if name not in layout.decoded_sets:
            notes.append(f"`{name}` has no {'audio' if layout.run.task.speech else 'source text'} to decode.")
        elif name not in layout.scored_sets:
            output = f"{layout.run.decode_folder.name}/score/{name}.hyp.detok"
            notes.append(f"`{name}` has no references, so it is not scored. Its output is in `{output}`.")
    return notes


def results_table(results: Results) -> str:
    keys = [key for key in next(iter(results.values())) if key in COLUMNS]
    rows = [[name, *(figures[key] for key in keys)] for name, figures in results.items()]
    return tabulate(rows, ["set", *(COLUMNS[key] for key in keys)], "github", floatfmt=".2f")


def _notes(layout: Layout, first: Config) -> list[str]:
    run = layout.run
    if run.task.streams:
        return ["Each set is read as one stream. `tokens` counts the line ends too, and `unknown` those read as <unk>."]
    settings = ", ".join(f"{key} {value}" for key, value in run.inference.items())
    return [
        f"Hypotheses are in `{run.decode_folder.name}/` ({settings}).",
        "`capped` counts those that reached the length cap.",
        "BLEU is multi-bleu on lower-cased, tokenised text. The length ratio is the output's over the references'."
        if run.task.translates
        else "WER and CER are on lower-cased words, without punctuation around them.",
        *(f"{COLUMNS[key]}: `{first[f'{key}_signature']}`" for key in ON_READABLE_TEXT if key in first),
        *_unscored_notes(layout),
    ]


def _report(layout: Layout, results: Results) -> list[str]:
    run, valid = layout.run, layout.shown(layout.scored_sets[0])
    notes = [
        f"`{valid}` is the validation set. The model is `{run.experiment.weights.name}`, the best epochs' average."
    ]
    notes += _notes(layout, results[valid])
    return [f"# {run.recipe}: {run.exp.name}", "", results_table(results), "", *(f"- {note}" for note in notes)]


def score(layout: Layout) -> Iterator[Step]:
    run = layout.run

    def build(folder: Path) -> None:
        results = {name: _score_set(layout, name, folder) for name in layout.scored_sets}
        write_json(folder / "figures.json", results)
        for name in layout.decoded_sets:
            if name not in results:
                _write_unscored(layout, name, folder)
        for note in _unscored_notes(layout):
            log.info("  %s", note)

    inputs = [run.decode_folder / name / HYPOTHESES for name in layout.decoded_sets]
    inputs += [path for name in layout.scored_sets for path in sorted(layout.data(name).glob("text.*"))]
    inputs += (run.decode_folder / layout.valid_set).glob(CHOICE)
    yield Step(run.decode_folder / "score", digest_files(inputs), build)


def read_results(run: Run) -> Results:
    """The figures of this run's own decoding, which may not be the experiment's chosen one."""
    return read_json(run.decode_folder / "score/figures.json")


def publish(layout: Layout, decoding: Decoding) -> None:
    """Make this decoding's settings and figures the experiment's own, unless it is only being tried."""
    if layout.run.transcriber:  # a cascade's figures are not the MT model's
        return
    run, experiment, settings = layout.run, layout.run.experiment, decoding_settings(layout)
    is_its_own = experiment.has_results() and experiment.chosen_decoding() == settings
    if decoding is not Decoding.TRIED or is_its_own:
        results = read_results(run)
        experiment.choose_decoding(settings, results, _report(layout, results), decoding is Decoding.CHOSEN)


def is_published(layout: Layout) -> bool:
    run, experiment = layout.run, layout.run.experiment
    if run.decoding is Decoding.TRIED or run.transcriber:
        return True
    if not experiment.has_results():
        return False
    return run.decoding is not Decoding.CHOSEN or experiment.chosen_decoding() == decoding_settings(layout)
