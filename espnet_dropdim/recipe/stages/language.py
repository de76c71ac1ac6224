"""Stages 5, 12 and 13 for a language model: its words, its loss on each line, and its perplexity."""

import math
from collections import Counter
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from espnet_dropdim.recipe.layout import Layout
from espnet_dropdim.recipe.model_jobs import count_gpus, job_log
from espnet_dropdim.recipe.steps import Step
from espnet_dropdim.support.files import digest_files, read_lines, read_table, write_json, write_lines
from espnet_dropdim.support.progress import log

UNKNOWN, END, BLANK = "<unk>", "<sos/eos>", "<blank>"


def words(layout: Layout) -> Iterator[Step]:
    """The commonest words. A text that marks none as unknown loses those seen once, so that <unk> is learnt too."""
    path = layout.data(layout.sets[0]) / layout.source_text

    def build(folder: Path) -> None:
        counts = Counter(word for line in read_table(path).values() for word in line.split())
        least = 1 if UNKNOWN in counts else 2
        kept = [word for word, n in counts.most_common() if n >= least and word not in (UNKNOWN, END, BLANK)]
        kept = kept[: layout.run.data.nbpe - 3]
        write_lines(folder / "tokens.txt", [BLANK, UNKNOWN, *kept, END])
        log.info("  %d words, with %s and %s", len(kept) + 2, UNKNOWN, END)

    yield Step(layout.tokens, digest_files([path]), build)


def line_losses(layout: Layout) -> Iterator[Step]:
    run = layout.run

    def build(name: str, folder: Path) -> None:
        log.info("  %s", layout.shown(name))
        with job_log(run.decode_folder / "decode.log"):
            from espnet_dropdim.inference import language

            losses = language.line_losses(
                run.experiment.weights, layout.model_input(name), count_gpus(run.machine.ngpu)
            )
        write_lines(folder / "losses", (f"{loss:.6f} {count}" for loss, count in losses))

    for name in layout.scored_sets:
        key = digest_files([run.experiment.weights, layout.model_input(name)])
        yield Step(run.decode_folder / name, key, partial(build, name))


def read_losses(folder: Path) -> list[list[float]]:
    """(nats, tokens) of each line."""
    return [list(map(float, line.split())) for line in read_lines(folder / "losses")]


def perplexity(layout: Layout) -> Iterator[Step]:
    run = layout.run

    def build(folder: Path) -> None:
        known, results = set(read_lines(run.experiment.tokens)) - {UNKNOWN}, {}
        for name in layout.scored_sets:
            loss, count = map(sum, zip(*read_losses(run.decode_folder / name), strict=True))
            unknown = sum(
                w not in known for line in read_table(layout.model_input(name)).values() for w in line.split()
            )
            results[layout.shown(name)] = {
                "perplexity": math.exp(loss / count),
                "tokens": int(count),
                "unknown": unknown,
            }
        write_json(folder / "figures.json", results)

    inputs = [run.decode_folder / name / "losses" for name in layout.scored_sets]
    yield Step(run.decode_folder / "score", digest_files(inputs), build)
