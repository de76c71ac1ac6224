"""Stages 12 and 13: decoding and scoring the validation and test sets, each of them whole."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

from tabulate import tabulate

from espnet_dropdim.data.text import text_rules
from espnet_dropdim.experiment.trained import DECODING
from espnet_dropdim.recipe.espnet_configs import inference_config
from espnet_dropdim.recipe.layout import Layout
from espnet_dropdim.recipe.model_jobs import job_log
from espnet_dropdim.recipe.stages.train import RESULT_FILES
from espnet_dropdim.recipe.steps import Step
from espnet_dropdim.scoring.metrics import score as compute_score
from espnet_dropdim.scoring.pairs import read_keyed
from espnet_dropdim.support.files import (
    FORMAT,
    digest_files,
    read_json,
    read_lines,
    read_table,
    write_json,
    write_lines,
)
from espnet_dropdim.support.progress import log

COLUMNS = {
    "wer": "WER",
    "bleu": "BLEU",
    "sacrebleu": "sacreBLEU",
    "chrf": "chrF",
    "perplexity": "perplexity",
    "tokens": "tokens",
    "unknown": "unknown",
    "utterances": "utterances",
    "capped": "capped",
}


def decode(layout: Layout) -> Iterator[Step]:
    run, task = layout.run, layout.run.task

    def build(name: str, folder: Path) -> None:
        log.info("  %s", name)
        with job_log(run.decode_folder / "decode.log"):
            from espnet_dropdim.inference.decode import decode as decode_set

            decode_set(task.name, [], inference_config(layout, layout.model_input(name), folder))

    weights = digest_files(
        [run.model_file, *([Path(run.inference["lm_file"])] if run.inference.get("lm_file") else [])]
    )
    for name in layout.scored_sets:
        key = (run.inference, weights, digest_files([layout.input_content(name)]))
        yield Step(run.decode_folder / name, key, partial(build, name))


def read_decoded(layout: Layout, name: str, decoded: Path) -> tuple[list[str], list[str]]:
    """References and hypotheses, less the end symbol that ESPnet leaves in at the length cap."""
    references, hypotheses = read_keyed(Path("data", name, layout.output_text), decoded / "1best_recog/text")
    return references, [line.replace("<sos/eos>", "") for line in hypotheses]


def _score_set(layout: Layout, name: str, folder: Path) -> dict[str, Any]:
    """Also writes the line-aligned files that were scored. No reference has been through the subword model."""
    run, decoded = layout.run, layout.run.decode_folder / name
    references, hypotheses = read_decoded(layout, name, decoded)
    texts = {"ref": references, "hyp": hypotheses}
    figures = {run.task.metric: compute_score(run.task.metric, references, hypotheses)["score"]}
    if run.task.translates:
        lang = run.data.tgt_lang
        texts["ref.detok"] = list(read_table(Path("data", name, f"text.raw.{lang}")).values())
        texts["hyp.detok"] = list(map(text_rules(lang).detokenise, hypotheses))
        for metric in ("sacrebleu", "chrf"):
            result = compute_score(metric, texts["ref.detok"], texts["hyp.detok"], lowercase=True)
            figures |= {metric: result["score"], f"{metric}_signature": result["signature"]}
    for kind, lines in texts.items():
        write_lines(folder / f"{name}.{kind}", lines)
    return figures | {"utterances": len(references), "capped": len(read_lines(decoded / "capped"))}


def results_table(results: dict[str, dict[str, Any]]) -> str:
    keys = [key for key in COLUMNS if key in next(iter(results.values()))]
    rows = [[name, *(figures[key] for key in keys)] for name, figures in results.items()]
    return tabulate(rows, ["set", *(COLUMNS[key] for key in keys)], "github", floatfmt=".2f")


def _notes(layout: Layout, first: dict[str, Any]) -> list[str]:
    run = layout.run
    if run.task.streams:
        return ["Each set is read as one stream. `tokens` counts the line ends too, and `unknown` those read as <unk>."]
    settings = ", ".join(f"{key} {value}" for key, value in run.inference.items())
    return [
        f"Hypotheses are in `{run.decode_folder.name}/` ({settings}).",
        "`capped` counts those that reached the length cap.",
        "BLEU is multi-bleu on lower-cased, tokenised text." if run.task.translates else "WER is on lower-cased words.",
        *(f"{COLUMNS[key]}: `{first[f'{key}_signature']}`" for key in ("sacrebleu", "chrf") if key in first),
    ]


def _report(layout: Layout, results: dict[str, dict[str, Any]]) -> list[str]:
    run, valid = layout.run, layout.shown(layout.scored_sets[0])
    notes = [f"`{valid}` is the validation set: it chose the epochs averaged in `{run.model_file.name}`."]
    notes += _notes(layout, results[valid])
    return [f"# {run.recipe}: {run.exp.name}", "", results_table(results), "", *(f"- {note}" for note in notes)]


def score(layout: Layout) -> Iterator[Step]:
    run = layout.run

    def build(folder: Path) -> None:
        results = {name: _score_set(layout, name, folder) for name in layout.scored_sets}
        write_json(folder / "figures.json", results)

    inputs = [run.decode_folder / name / "1best_recog/text" for name in layout.scored_sets]
    inputs += [path for name in layout.scored_sets for path in sorted(Path("data", name).glob("text.*"))]
    yield Step(run.decode_folder / "score", digest_files(inputs), build)


def publish(layout: Layout) -> dict[str, dict[str, Any]]:
    """Make this decoding's figures the experiment's results.json and RESULTS.md."""
    exp, results = layout.run.exp, read_json(layout.run.decode_folder / "score/figures.json")
    write_json(exp / DECODING, {"format": FORMAT, "inference": layout.run.inference})
    write_json(exp / RESULT_FILES[0], results)
    write_lines(exp / RESULT_FILES[1], _report(layout, results))
    return results
