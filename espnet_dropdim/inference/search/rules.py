"""What both searches share: their settings, their result, and when they stop."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Hypothesis:
    tokens: list[int]  # ESPnet's `yseq` without its first and last symbol
    score: float
    capped: bool  # it reached the length cap, so it may be cut short


@dataclass(frozen=True)
class SearchSettings:
    """ESPnet's flags of the same names, and two that part the length cap from end detection."""

    beam_size: int = 10
    nbest: int = 1
    penalty: float = 0.0  # a bonus for each token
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

    def best(self, ended: list[Hypothesis]) -> list[Hypothesis]:
        def rank(hypothesis: Hypothesis) -> float:
            return -hypothesis.score / (len(hypothesis.tokens) + 1 if self.normalize_length else 1)

        return sorted(ended, key=rank)[: self.nbest]

    def is_over(self, ended: list[Hypothesis], step: int) -> bool:
        """ESPnet's end detection (Watanabe et al. 2017, Equation 50), where it is on.

        The search ends when the best finished hypotheses of three successive lengths all lie more
        than 10 below the best of all. Those lengths count both end symbols.
        """
        if not (self.detects_end and ended):
            return False
        best_by_length: dict[int, float] = {}
        for hypothesis in ended:
            length = len(hypothesis.tokens) + 2
            best_by_length[length] = max(hypothesis.score, best_by_length.get(length, hypothesis.score))
        best = max(best_by_length.values())
        return all(best_by_length.get(step - back, best) - best < -10 for back in range(3))
