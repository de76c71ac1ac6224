"""What both searches share: their settings, their result, and when they stop.

The hypotheses of a beam all have one length, so the length bonus does not change which of them it keeps. The searches
therefore leave the bonus out, and it is added here, to those that have ended. One search then serves several bonuses.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

END_DETECTION_GAP, END_DETECTION_LENGTHS = 10, 3  # ESPnet's
ROUNDING = 1e-3


@dataclass(frozen=True)
class Hypothesis:
    tokens: list[int]  # ESPnet's `yseq` without its first and last symbol
    score: float
    capped: bool  # it reached the length cap, so it may be cut short


NBest = list[Hypothesis]


@dataclass(frozen=True)
class SearchSettings:
    """ESPnet's flags of the same names, and two that part the length cap from end detection."""

    beam_size: int = 10
    nbest: int = 1
    penalties: tuple[float, ...] = (0.0,)  # each is a bonus per token, and has its own result
    maxlenratio: float = 0.0
    minlenratio: float = 0.0
    normalize_length: bool = False
    maxlen_margin: int = 0
    end_detect: bool | None = None  # None: only at maxlenratio 0, as in ESPnet

    @property
    def detects_end(self) -> bool:
        return self.maxlenratio == 0 if self.end_detect is None else self.end_detect

    def max_length(self, encoded: int, ctc: bool) -> int:
        """The cap for an encoder output of this length. A negative ratio is a length; CTC gives a token a frame."""
        ratio = self.maxlenratio or 1
        cap = (int(-ratio) if ratio < 0 else max(1, int(ratio * encoded))) + self.maxlen_margin
        return min(cap, encoded) if ctc else cap

    def min_length(self, encoded: int) -> int:
        return int(-self.minlenratio if self.minlenratio < 0 else self.minlenratio * encoded)


class _Ranking:
    """An utterance's best finished hypotheses under one length bonus."""

    def __init__(self, settings: SearchSettings, penalty: float) -> None:
        self.settings, self.penalty = settings, penalty
        self.nbest: NBest = []
        self.best_by_length: dict[int, float] = {}  # as in ESPnet, a length counts both end symbols

    def _rank(self, hypothesis: Hypothesis) -> float:
        return -hypothesis.score / (len(hypothesis.tokens) + 1 if self.settings.normalize_length else 1)

    def add(self, hypothesis: Hypothesis, step: int) -> None:
        hypothesis = replace(hypothesis, score=hypothesis.score + self.penalty * (step + 1))
        self.nbest = sorted([*self.nbest, hypothesis], key=self._rank)[: self.settings.nbest]
        length = len(hypothesis.tokens) + 2
        self.best_by_length[length] = max(hypothesis.score, self.best_by_length.get(length, -math.inf))

    def end_detected(self, step: int) -> bool:
        """Watanabe et al. 2017, Equation 50: the best of three successive lengths all lie far below the best of all."""
        if not (self.settings.detects_end and self.best_by_length):
            return False
        best = max(self.best_by_length.values())
        recent = [self.best_by_length.get(step - back, best) for back in range(END_DETECTION_LENGTHS)]
        return max(recent) < best - END_DETECTION_GAP

    def is_out_of_reach(self, best_running: float, step: int, max_length: int) -> bool:
        """Whether no running hypothesis could still enter the n best, given that only the bonus raises a score."""
        if self.settings.normalize_length or len(self.nbest) < self.settings.nbest:
            return False
        most_bonus = max(self.penalty * (step + 1), self.penalty * max_length)
        return best_running + most_bonus < self.nbest[-1].score - ROUNDING


class Outcome:
    """What the search of one utterance has found. Each bonus stops taking hypotheses where its own search would end."""

    def __init__(self, settings: SearchSettings, encoded: int, ctc: bool) -> None:
        self.min_length, self.max_length = settings.min_length(encoded), settings.max_length(encoded, ctc)
        self._rankings = [_Ranking(settings, penalty) for penalty in settings.penalties]
        self._open = list(self._rankings)

    def note_step(self, step: int, ended: Sequence[Hypothesis], best_running: float) -> None:
        """The scores have no bonus. `best_running` is -inf where no hypothesis runs, and inf where scores may rise."""
        if step >= self.min_length:
            for ranking in self._open:
                for hypothesis in ended:
                    ranking.add(hypothesis, step)
        if best_running == -math.inf:
            self._open = []
        self._open = [
            ranking
            for ranking in self._open
            if not (ranking.end_detected(step) or ranking.is_out_of_reach(best_running, step, self.max_length))
        ]

    @property
    def is_final(self) -> bool:
        return not self._open

    @property
    def nbests(self) -> list[NBest]:
        """The n best hypotheses under each bonus."""
        return [ranking.nbest for ranking in self._rankings]
