"""Beam search over a batch of utterances with a key/value cache. It finds what ESPnet's search finds."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from espnet_dropdim.decoding.rules import Hypothesis, SearchSettings
from espnet_dropdim.nets.decoder import DropDimTransformerDecoder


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


@torch.no_grad()
def beam_search(
    decoder: DropDimTransformerDecoder, encoded: Sequence[Tensor], sos: int, eos: int, settings: SearchSettings
) -> list[list[Hypothesis]]:
    """The n best hypotheses for each encoder output (time, dim)."""
    device = encoded[0].device
    lengths = torch.tensor([len(x) for x in encoded], device=device)
    cache = decoder.start(pad_sequence(list(encoded), batch_first=True), lengths)
    utterances = [_Utterance(settings.min_length(len(x)), settings.max_length(len(x))) for x in encoded]
    running = list(utterances)
    tokens = torch.full((len(running), 1, 1), sos, device=device)  # (batch, beam, length)
    scores = encoded[0].new_zeros(len(running), 1)  # (batch, beam); -inf marks a place that is free

    for step in range(max(utterance.max_length for utterance in utterances)):
        candidates = decoder.step(tokens[..., -1], cache).add_(settings.penalty).add_(scores.unsqueeze(-1))
        batch, beam, vocabulary = candidates.shape
        scores, chosen = candidates.flatten(1).topk(min(settings.beam_size, beam * vocabulary))
        parents = chosen // vocabulary + beam * torch.arange(batch, device=device).unsqueeze(1)
        tokens = torch.cat([tokens.flatten(0, 1)[parents], (chosen % vocabulary).unsqueeze(-1)], -1)

        is_eos = tokens[..., -1] == eos
        going_on = []
        for row, (utterance, values, ends) in enumerate(zip(running, scores.tolist(), is_eos.tolist(), strict=True)):
            capped = step == utterance.max_length - 1
            best_running = -math.inf
            for place, (score, end) in enumerate(zip(values, ends, strict=True)):
                if not (end or capped):
                    best_running = max(best_running, score)
                elif score > -math.inf and step >= utterance.min_length:
                    found = tokens[row, place, 1 : None if capped else -1].tolist()
                    utterance.ended.append(Hypothesis(found, score, capped))
            if best_running > -math.inf and not (
                settings.is_over(utterance.ended, step) or utterance.cannot_improve(best_running, step, settings)
            ):
                going_on.append(row)
        if not going_on:
            break

        scores = scores.masked_fill(is_eos, -math.inf)
        if len(going_on) < batch:
            rows = torch.tensor(going_on, device=device)
            running, tokens, scores, parents = (
                [running[row] for row in going_on],
                tokens[rows],
                scores[rows],
                parents[rows],
            )
            cache.keep_utterances(rows)
        cache.keep_hypotheses(parents.flatten())
    return [settings.best(utterance.ended) for utterance in utterances]
