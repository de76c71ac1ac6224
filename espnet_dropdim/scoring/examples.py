"""The sentences in which two systems differ most, with the differing words marked."""

import itertools
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from rapidfuzz.distance import LCSseq

from espnet_dropdim.scoring.comparison import System
from espnet_dropdim.scoring.metrics import HIGHER_IS_BETTER, Lines, Metric
from espnet_dropdim.scoring.significance import from_sums


class Span(NamedTuple):
    """A stretch of a hypothesis. Joined without spaces, the spans give it back."""

    text: str
    differs: bool


@dataclass(frozen=True)
class Example:
    line: int  # from 1
    effect: float  # how far the baseline's corpus score would move if it had the system's output for this sentence
    better: bool  # whether the system's output is the better one
    references: list[str]
    baseline: list[Span]
    system: list[Span]


def _kind(character: str) -> str | None:
    """Neighbours of one kind are marked together. Punctuation, and a character of Chinese or Japanese, stands alone."""
    if character.isspace():
        return "space"
    category = unicodedata.category(character)
    is_ideograph_or_kana = unicodedata.name(character, "").startswith(("CJK", "HIRAGANA", "KATAKANA"))
    return None if category[0] in "PS" or is_ideograph_or_kana else "word"


def _pieces(line: str) -> list[str]:
    pieces = []
    for kind, characters in itertools.groupby(line, _kind):
        run = "".join(characters)
        pieces += [run] if kind else list(run)
    return pieces


def _spans(pieces: Sequence[str], shared: set[int]) -> list[Span]:
    """`shared` has the places, among the pieces that are not spaces, of those which the other line has too."""
    places = itertools.count()
    differs = [not piece.isspace() and next(places) not in shared for piece in pieces]
    for place in range(1, len(pieces) - 1):
        if pieces[place].isspace():
            differs[place] = differs[place - 1] and differs[place + 1]
    runs = itertools.groupby(zip(pieces, differs, strict=True), key=lambda pair: pair[1])
    return [Span("".join(piece for piece, _ in run), marked) for marked, run in runs]


def mark_differences(first: str, second: str) -> tuple[list[Span], list[Span]]:
    """Each line, with the words marked that lie outside the longest sequence common to both."""
    first_pieces, second_pieces = _pieces(first), _pieces(second)
    words = ([piece for piece in pieces if not piece.isspace()] for pieces in (first_pieces, second_pieces))
    blocks = LCSseq.editops(*words).as_matching_blocks()
    first_shared = {place for block in blocks for place in range(block.a, block.a + block.size)}
    second_shared = {place for block in blocks for place in range(block.b, block.b + block.size)}
    return _spans(first_pieces, first_shared), _spans(second_pieces, second_shared)


def largest_differences(
    metric: Metric, references: Sequence[Lines], baseline: System, system: System, count: int = 10
) -> list[Example]:
    """The `count` sentences that move the corpus score most, the largest first.

    The effect is the mean over the seeds. The outputs shown are those of the seed whose effect is closest to it.
    """
    seeds = max(len(baseline.outputs), len(system.outputs))
    baseline_seeds = np.arange(seeds) % len(baseline.outputs)
    system_seeds = np.arange(seeds) % len(system.outputs)
    theirs, ours = baseline.statistics[baseline_seeds], system.statistics[system_seeds]
    sums = theirs.sum(1, keepdims=True)
    effects = from_sums(metric.name, sums - theirs + ours) - from_sums(metric.name, sums)  # (seeds, sentences)
    mean_effects = effects.mean(0)

    examples = []
    for index in np.argsort(-np.abs(mean_effects), kind="stable")[:count].tolist():
        effect = float(mean_effects[index])
        if abs(effect) < 1e-12:
            break
        distances = np.where(effects[:, index] * effect > 0, np.abs(effects[:, index] - effect), np.inf)
        seed = distances.argmin()
        marked = mark_differences(
            baseline.outputs[baseline_seeds[seed]][index], system.outputs[system_seeds[seed]][index]
        )
        better = (effect > 0) == (metric.name in HIGHER_IS_BETTER)
        examples.append(Example(index + 1, effect, better, [lines[index] for lines in references], *marked))
    return examples
