"""Beam search over a batch of utterances with a key/value cache. It finds what ESPnet's search finds."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

from espnet_dropdim.inference.search.ctc import CtcPrefixes, JointCtc
from espnet_dropdim.inference.search.rules import Hypothesis, NBest, Outcome, SearchSettings
from espnet_dropdim.inference.search.scorers import Scorer, start_scorer
from espnet_dropdim.inference.search.topk import best_candidates


class _Beam:
    """The host's copy of one utterance's hypotheses."""

    def __init__(self, outcome: Outcome, eos: int, scores_only_fall: bool) -> None:
        self.outcome, self.eos, self.scores_only_fall = outcome, eos, scores_only_fall
        self.prefixes: list[list[int]] = [[]]

    def extend(self, step: int, scores: list[float], parents: list[int], tokens: list[int]) -> None:
        """Take this step's choices, and hand the hypotheses that they end to the outcome."""
        self.prefixes = [[*self.prefixes[parent], token] for parent, token in zip(parents, tokens, strict=True)]
        capped = step == self.outcome.max_length - 1
        ended, best_running = [], -math.inf
        for prefix, score in zip(self.prefixes, scores, strict=True):
            if not score > -math.inf:  # a free place, or NaN
                continue
            if capped:
                ended.append(Hypothesis(prefix, score, capped=True))
            elif prefix[-1] == self.eos:
                ended.append(Hypothesis(prefix[:-1], score, capped=False))
            else:
                best_running = max(best_running, score if self.scores_only_fall else math.inf)
        self.outcome.note_step(step, ended, best_running)


def _closing_gaps(rows: list[int]) -> list[int]:
    """The same rows, with the last ones moved into the gaps and the others in their places."""
    kept = set(rows)
    spare = [row for row in rows if row >= len(rows)]
    return [place if place in kept else spare.pop() for place in range(len(rows))]


def _weighted_sum(scorers: Sequence[tuple[Scorer, float]], tokens: Tensor) -> Tensor:
    (first, first_weight), *others = scorers
    total = first.step(tokens)
    if first_weight != 1:
        total *= first_weight
    for scorer, weight in others:
        total.add_(scorer.step(tokens), alpha=weight)
    return total


def _choose(candidates: Tensor, tokens: Tensor | None, scores: Tensor, count: int) -> tuple[Tensor, Tensor, Tensor]:
    """The new beams' scores, parents and tokens (batch, count), on the host. This is a step's one wait for the device.

    `candidates` (batch, beam, n) score these `tokens`, or with None the whole vocabulary.
    """
    best, places = best_candidates(candidates, scores, count)
    parents = places // candidates.size(2)
    chosen = places % candidates.size(2) if tokens is None else tokens.flatten(1).gather(1, places)
    best, parents, chosen = torch.stack([best.double(), parents, chosen]).cpu()
    return best.to(scores.dtype), parents.long(), chosen.long()


@torch.no_grad()
def beam_search(
    networks: Sequence[tuple[nn.Module, float]],
    encoded: Sequence[Tensor],
    sos: int,
    eos: int,
    settings: SearchSettings,
    ctc: JointCtc | None = None,
) -> list[list[NBest]]:
    """For each encoder output (time, dim), the n best hypotheses under each length bonus.

    `networks` are the decoder and any language model, with their weights.
    """
    memory = pad_sequence(list(encoded), batch_first=True)
    lengths = torch.tensor([len(x) for x in encoded])
    scorers = [(start_scorer(network, memory, lengths), weight) for network, weight in networks]
    ctc_prefixes = CtcPrefixes(ctc, memory, lengths, eos) if ctc else None
    outcomes = [Outcome(settings, len(x), ctc is not None) for x in encoded]
    beams = [_Beam(outcome, eos, all(weight >= 0 for _, weight in networks)) for outcome in outcomes]
    # These two are (batch, beam), on the host. A score of -inf marks a place that is free.
    tokens, scores = torch.full((len(beams), 1), sos), torch.zeros(len(beams), 1, dtype=memory.dtype)

    for step in range(max(outcome.max_length for outcome in outcomes)):
        scores = scores.to(memory.device, non_blocking=True)
        candidates, favourites = _weighted_sum(scorers, tokens), None
        if ctc_prefixes:
            candidates, favourites = ctc_prefixes.candidates(candidates, scores.isfinite(), step, settings.beam_size)
        scores, parents, tokens = _choose(candidates, favourites, scores, settings.beam_size)
        for beam, *choices in zip(beams, scores.tolist(), parents.tolist(), tokens.tolist(), strict=True):
            beam.extend(step, *choices)
        rows = [row for row, beam in enumerate(beams) if not beam.outcome.is_final]
        if not rows:
            break

        scores = scores.masked_fill(tokens == eos, -math.inf)
        if len(rows) < len(beams):
            rows = _closing_gaps(rows)
            beams = [beams[row] for row in rows]
            tokens, scores, parents = tokens[rows], scores[rows], parents[rows]
            for scorer, _ in scorers:
                scorer.keep_utterances(rows)
        for scorer, _ in scorers:
            scorer.keep_hypotheses(parents)
        if ctc_prefixes:
            ctc_prefixes.extend(rows, parents, tokens)
    return [outcome.nbests for outcome in outcomes]
