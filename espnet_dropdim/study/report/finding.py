"""A report's first sentence, worked out from its significance tests."""

from collections.abc import Sequence
from dataclasses import dataclass

from espnet_dropdim.scoring.metrics import HIGHER_IS_BETTER
from espnet_dropdim.scoring.significance import Comparison
from espnet_dropdim.study.report.table import is_significant, metric_title, show_p


@dataclass(frozen=True)
class Contrast:
    """One row against its baseline."""

    name: str
    baseline: str
    metric: str
    difference: float
    comparison: Comparison | None  # None where there are no sentence statistics

    @property
    def gain(self) -> float:
        """Positive where the row is the better one."""
        return self.difference if self.metric in HIGHER_IS_BETTER else -self.difference

    @property
    def is_tested(self) -> bool:
        return self.comparison is not None and self.comparison.p is not None

    @property
    def why_untested(self) -> str:
        return f"{'one seed allows' if self.comparison else 'these records allow'} no significance test"

    @property
    def amount(self) -> str:
        return f"{abs(self.gain):.2f} {metric_title(self.metric)}"

    @property
    def direction(self) -> str:
        return "better" if self.gain > 0 else "worse"

    @property
    def evidence(self) -> str:
        """To follow a clause; empty without a test."""
        found = self.comparison
        if found is None or found.p is None:
            return ""
        low, high = found.difference - found.margin, found.difference + found.margin
        p = show_p(found.p) if found.p < 0.001 else f"= {show_p(found.p)}"
        return f" (95% interval {low:+.2f} to {high:+.2f}, p {p})"

    def predicate(self, names_baseline: bool = True) -> str:
        """Such as `is 0.63 BLEU better than “ls” (95% interval -0.62 to +1.89, p = 0.483)`."""
        than = f" than “{self.baseline}”" if names_baseline else ""
        if is_significant(self.comparison):
            return f"is significantly {self.direction}{than}, by {self.amount}{self.evidence}"
        if round(self.gain, 2) == 0:
            return f"has the same {metric_title(self.metric)} as “{self.baseline}”{self.evidence}"
        return f"is {self.amount} {self.direction}{than}{self.evidence}"


def _others(contrasts: Sequence[Contrast], noun: str) -> str:
    subject = f"“{contrasts[0].name}” is" if len(contrasts) == 1 else f"{len(contrasts)} other {noun}s are"
    return f"{subject} significantly {contrasts[0].direction}"


def finding(contrasts: Sequence[Contrast], noun: str = "row") -> str:
    """A clause without its full stop. It names the largest significant gain, or else loss, or else the best row."""
    ranked = sorted(contrasts, key=lambda contrast: -contrast.gain)
    better = [each for each in ranked if is_significant(each.comparison) and each.gain > 0]
    worse = [each for each in reversed(ranked) if is_significant(each.comparison) and each.gain < 0]
    best, several_baselines = ranked[0], len({each.baseline for each in ranked}) > 1
    baseline = "its baseline" if several_baselines else f"“{best.baseline}”"

    if not any(each.is_tested for each in ranked):
        among = "" if len(ranked) == 1 else f", the best of the {len(ranked)} {noun}s beside the baseline,"
        return f"“{best.name}”{among} {best.predicate()}, but {best.why_untested}"
    if len(ranked) == 1:
        return f"“{best.name}” {best.predicate()}" + ("" if better or worse else ", which is not significant")
    if better:
        clauses = [f"“{better[0].name}” {better[0].predicate()}"]
        if better[1:]:
            clauses.append(f"{_others(better[1:], noun)} too")
        if worse:
            clauses.append(_others(worse, noun))
    elif worse:
        clauses = [f"no {noun} is significantly better than {baseline}"]
        clauses.append(f"“{worse[0].name}” {worse[0].predicate(several_baselines)}")
        if worse[1:]:
            clauses.append(f"{_others(worse[1:], noun)} too")
    else:
        clauses = [f"no {noun} differs significantly from {baseline}"]
        clauses.append(f"the best of them, “{best.name}”, {best.predicate(several_baselines)}")
    return "; ".join(clauses)
