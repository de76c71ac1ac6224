"""Beam search over a batch of utterances with a key/value cache. It finds what ESPnet's search finds."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from espnet_dropdim.inference.search.ctc import CtcPrefixes, JointCtc
from espnet_dropdim.inference.search.rules import Hypothesis, SearchSettings
from espnet_dropdim.nets.transformer.decoder import DropDimTransformerDecoder

BLOCK = 64


@dataclass
class _Utterance:
    min_length: int
    max_length: int
    ended: list[Hypothesis] = field(default_factory=list)

    def cannot_improve(self, best_running: float, step: int, settings: SearchSettings) -> bool:
        """Whether no running hypothesis could still enter the n best. A score only rises by the bonus."""
        if settings.normalize_length or len(self.ended) < settings.nbest:
            return False
        ceiling = best_running + max(settings.penalty, 0) * (self.max_length - 1 - step)
        return ceiling < settings.best(self.ended)[-1].score - 1e-3

    def goes_on(self, beam: Tensor, scores: Any, ends: Any, step: int, settings: SearchSettings) -> bool:
        """Note the hypotheses (beam, length) that this step has finished, and say whether to search on."""
        capped, best_running = step == self.max_length - 1, -math.inf
        for place, (score, end) in enumerate(zip(scores, ends, strict=True)):
            if not (end or capped):
                best_running = max(best_running, score)
            elif score > -math.inf and step >= self.min_length:
                self.ended.append(Hypothesis(beam[place, 1 : None if capped else -1].tolist(), score, capped))
        return best_running > -math.inf and not (
            settings.is_over(self.ended, step) or self.cannot_improve(best_running, step, settings)
        )


def _best(candidates: Tensor, scores: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """The highest of candidates (batch, beam, n) + scores (batch, beam), and their places among beam × n.

    They all lie in the `count` blocks with the highest maxima, and finding those is far quicker than `topk` over all.
    """
    _, beam, width = candidates.shape
    if width < 4 * BLOCK:
        return (candidates + scores.unsqueeze(2)).flatten(1).topk(min(count, beam * width))
    whole = width // BLOCK * BLOCK
    tops = candidates[..., :whole].unflatten(2, (-1, BLOCK)).amax(3)
    if whole < width:
        tops = torch.cat([tops, candidates[..., whole:].amax(2, keepdim=True)], 2)
    tops += scores.unsqueeze(2)
    blocks = tops.flatten(1).topk(min(count, tops[0].numel())).indices.unsqueeze(2)
    parents = blocks // tops.size(2)
    columns = blocks % tops.size(2) * BLOCK + torch.arange(BLOCK, device=blocks.device)
    places = (parents * width + columns.clamp(max=width - 1)).flatten(1)
    totals = candidates.flatten(1).gather(1, places) + scores.gather(1, places // width)
    best, chosen = totals.masked_fill_(columns.flatten(1) >= width, -math.inf).topk(min(count, beam * width))
    return best, places.gather(1, chosen)


def _closing_gaps(rows: list[int]) -> list[int]:
    """The same rows, with the last ones moved into the gaps and the others in their places."""
    kept = set(rows)
    spare = [row for row in rows if row >= len(rows)]
    return [place if place in kept else spare.pop() for place in range(len(rows))]


@torch.no_grad()
def beam_search(
    decoder: DropDimTransformerDecoder,
    encoded: Sequence[Tensor],
    sos: int,
    eos: int,
    settings: SearchSettings,
    ctc: JointCtc | None = None,
) -> list[list[Hypothesis]]:
    """The n best hypotheses for each encoder output (time, dim). The device is waited for once a step."""
    memory = pad_sequence(list(encoded), batch_first=True)
    lengths = torch.tensor([len(x) for x in encoded], device=memory.device)
    cache = decoder.start(memory, lengths)
    prefixes = ctc and CtcPrefixes(ctc, memory, lengths, eos)
    utterances = [_Utterance(settings.min_length(len(x)), settings.max_length(len(x), bool(ctc))) for x in encoded]
    running = list(utterances)
    history = torch.full((len(running), 1, 1), sos)  # (batch, beam, length), on the CPU
    tokens = history[..., 0].to(memory.device)
    scores = memory.new_zeros(len(running), 1)  # (batch, beam); -inf marks a place that is free

    for step in range(max(utterance.max_length for utterance in utterances)):
        candidates = decoder.step(tokens, cache)
        if prefixes:
            candidates, favourites = prefixes.candidates(candidates, scores.isfinite(), step, settings.beam_size)
        scores, chosen = _best(candidates, scores + settings.penalty, settings.beam_size)
        parents = chosen // candidates.size(2)
        tokens = favourites.flatten(1).gather(1, chosen) if prefixes else chosen % candidates.size(2)
        values, origins, newest = torch.stack([scores.double(), parents, tokens]).cpu()
        history = history[torch.arange(len(history)).unsqueeze(1), origins.long()]
        history = torch.cat([history, newest.long().unsqueeze(2)], 2)

        beams = enumerate(zip(running, values.tolist(), (newest == eos).tolist(), strict=True))
        rows = [
            row for row, (utterance, own, ends) in beams if utterance.goes_on(history[row], own, ends, step, settings)
        ]
        if not rows:
            break
        scores = scores.masked_fill(tokens == eos, -math.inf)
        if len(rows) < len(running):
            rows = _closing_gaps(rows)
            running = [running[row] for row in rows]
            history, tokens, scores, parents = history[rows], tokens[rows], scores[rows], parents[rows]
            cache.keep_utterances(rows)
        cache.keep_hypotheses(parents)
        if prefixes:
            prefixes.extend(rows, parents, tokens)
    return [settings.best(utterance.ended) for utterance in utterances]
