"""CTC prefix scores for a batch of beams (Watanabe et al. 2017, Algorithm 2), with no loop over time."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from espnet_dropdim.inference.search.topk import best_tokens

BLANK = 0
PRE_BEAM_RATIO = 1.5  # ESPnet's
LABELS_AHEAD = 5  # a window reaches at least this many frames that are not blank


def _carried(inflow: Tensor, factors: Tensor) -> Tensor:
    """Solves r[0] = 0, r[t + 1] = (r[t] + inflow[t]) × factors[t], all in logarithms."""
    products = factors.cumsum(-1)
    solution = products + (inflow - products + factors).logcumsumexp(-1)
    return torch.nn.functional.pad(solution, (1, 0), value=-math.inf)


@dataclass(frozen=True)
class JointCtc:
    layer: nn.Module  # from the encoder's output to logits
    weight: float
    window_margin: int = 0  # how far from the frames that a beam has reached a token may lie; 0 for anywhere

    def log_softmax(self, memory: Tensor) -> Tensor:
        """As ESPnet's CTC module has it, but never in reduced precision."""
        return self.layer(memory).log_softmax(-1, dtype=memory.dtype)


class CtcPrefixes:
    """For each hypothesis and each number of frames, the probability that they spell it and end in a blank or not.

    These are float64, since the closed form subtracts sums over a whole utterance.
    """

    def __init__(self, ctc: JointCtc, memory: Tensor, lengths: Tensor, eos: int) -> None:
        self.ctc, self.lengths, self.eos = ctc, lengths.unsqueeze(1).to(memory.device, non_blocking=True), eos
        log_probs = ctc.log_softmax(memory)
        self.log_probs = log_probs.mT.contiguous()  # (batch, vocabulary, time)
        self.labels_heard = (log_probs.amax(-1) > log_probs[..., BLANK]).cumsum(1)
        self.rows, self.frames = (torch.arange(size, device=memory.device) for size in memory.shape[:2])
        self.in_blank = torch.nn.functional.pad(self.log_probs[:, BLANK, None].double().cumsum(-1), (1, 0))
        self.in_token = torch.full_like(self.in_blank, -math.inf)  # (batch, beam, time + 1)
        self.last, self.prefix = torch.full_like(self.lengths, eos), memory.new_zeros(len(memory), 1)
        self.start, self.end = torch.zeros_like(self.lengths), self.lengths  # the frames that are scored
        self.earliest, self.latest = torch.zeros_like(self.lengths), torch.ones_like(self.lengths)

    def _move_window(self, live: Tensor, step: int) -> None:
        """ESPnet's window, around the frames at which the running hypotheses are likeliest to be complete."""
        either = torch.logaddexp(self.in_blank, self.in_token)[..., 1:]
        peaks = either.masked_fill(self.frames >= self.lengths.unsqueeze(2), -math.inf).argmax(2)
        self.earliest = peaks.masked_fill(~live, len(self.frames)).amin(1, keepdim=True).maximum(self.earliest)
        self.start = (self.earliest - self.ctc.window_margin).clamp(min=step).minimum(self.latest)
        self.latest = peaks.masked_fill(~live, 0).amax(1, keepdim=True).maximum(self.latest)
        heard = self.labels_heard[self.rows]
        wanted = heard.gather(1, self.latest.minimum(self.lengths - 1)) + LABELS_AHEAD
        ahead = torch.searchsorted(heard, wanted).maximum(self.latest + self.ctc.window_margin)
        self.end = self.lengths.minimum(ahead + 1)

    def _inflow(self, tokens: Tensor) -> tuple[Tensor, Tensor]:
        """For tokens (batch, beam, n) that would come next: the chance of being ready at each frame, and theirs."""
        outside = ((self.frames < self.start) | (self.frames >= self.end)).unsqueeze(1)
        blank, either = (
            x[..., :-1].masked_fill(outside, -math.inf).unsqueeze(2)
            for x in (self.in_blank, torch.logaddexp(self.in_blank, self.in_token))
        )
        repeated = (tokens == self.last.unsqueeze(2)).unsqueeze(3)  # a blank must part two equal tokens
        return torch.where(repeated, blank, either), self.log_probs[self.rows.view(-1, 1, 1), tokens]

    def candidates(self, scores: Tensor, live: Tensor, step: int, beam_size: int) -> tuple[Tensor, Tensor]:
        """Joint scores and tokens (batch, beam, n), given the other scorers' weighted sum.

        As in ESPnet, only their favourites and the end are scored.
        """
        if self.ctc.window_margin > 0:
            self._move_window(live, step)
        tokens = best_tokens(scores, int(PRE_BEAM_RATIO * beam_size))
        ready, factors = self._inflow(tokens)
        prefixes = (ready.to(factors.dtype) + factors).logsumexp(-1)
        prefixes.masked_fill_((tokens == BLANK) | (tokens == self.eos), -math.inf)
        ends = self.lengths.unsqueeze(1).expand(-1, scores.size(1), 1)
        whole = torch.logaddexp(self.in_blank.gather(2, ends), self.in_token.gather(2, ends))
        gains = torch.cat([prefixes, whole.to(prefixes.dtype)], 2) - self.prefix.unsqueeze(2)
        gains.masked_fill_(~live.unsqueeze(2), -math.inf)
        tokens = torch.nn.functional.pad(tokens, (0, 1), value=self.eos)
        return scores.gather(2, tokens) + self.ctc.weight * gains, tokens

    def extend(self, rows: list[int], parents: Tensor, tokens: Tensor) -> None:
        """Keep these utterances, and continue the hypotheses `parents` (rows, beam) with `tokens`, all on the host."""
        on_host = torch.tensor(rows), parents, tokens
        kept, parents, tokens = (x.to(self.rows.device, non_blocking=True) for x in on_host)
        if len(rows) < len(self.rows):
            self.rows, self.lengths = self.rows[kept], self.lengths[kept]
            self.start, self.end = self.start[kept], self.end[kept]
            self.earliest, self.latest = self.earliest[kept], self.latest[kept]
        own = kept.unsqueeze(1), parents
        self.in_blank, self.in_token, self.last = self.in_blank[own], self.in_token[own], self.last[own]
        ready, factors = (x.squeeze(2) for x in self._inflow(tokens.unsqueeze(2)))
        self.prefix, self.last = (ready.to(factors.dtype) + factors).logsumexp(-1), tokens
        self.in_token = _carried(ready, factors.double())
        self.in_token[..., 1:].masked_fill_((self.frames >= self.end).unsqueeze(1), -math.inf)
        self.in_blank = _carried(self.in_token[..., :-1], self.log_probs[self.rows, BLANK, None].double())
