"""Each metric takes aligned references and hypotheses, and gives its `score` in points with the details."""

from collections.abc import Callable, Sequence
from typing import Any

from espnet_dropdim.support.errors import UserError

Score = dict[str, Any]


def lowered(lines: Sequence[str]) -> list[str]:
    return [" ".join(line.lower().split()) for line in lines]


def _multi_bleu(references: Sequence[str], hypotheses: Sequence[str], lowercase: bool) -> Score:
    from sacrebleu.metrics import BLEU

    metric = BLEU(tokenize="none", smooth_method="none", effective_order=False, force=True)
    bleu = metric.corpus_score(lowered(hypotheses), [lowered(references)])
    precisions = "/".join(f"{precision:.1f}" for precision in bleu.precisions)
    summary = (
        f"BLEU = {bleu.score:.2f}, {precisions} "
        f"(BP={bleu.bp:.3f}, ratio={bleu.ratio:.3f}, hyp_len={bleu.sys_len}, ref_len={bleu.ref_len})"
    )
    return {"score": bleu.score, "summary": summary}


def _wer(references: Sequence[str], hypotheses: Sequence[str], lowercase: bool) -> Score:
    import jiwer

    errors = jiwer.process_words(lowered(references), lowered(hypotheses))
    counts = {name: getattr(errors, name) for name in ("substitutions", "deletions", "insertions")}
    words = errors.hits + errors.substitutions + errors.deletions
    wer = 100 * sum(counts.values()) / words
    summary = f"WER = {wer:.2f} ({', '.join(f'{count} {name}' for name, count in counts.items())}, {words} words)"
    return {"score": wer, "summary": summary, **counts, "words": words}


def _signed(name: str) -> Callable[..., Score]:
    def compute(references: Sequence[str], hypotheses: Sequence[str], lowercase: bool) -> Score:
        import sacrebleu.metrics

        metric = getattr(sacrebleu.metrics, name)(lowercase=lowercase)
        result = metric.corpus_score(list(hypotheses), [list(references)])
        signature = str(metric.get_signature())
        return {"score": result.score, "summary": result.format(width=2, signature=signature), "signature": signature}

    return compute


METRICS = {"bleu": _multi_bleu, "wer": _wer, "sacrebleu": _signed("BLEU"), "chrf": _signed("CHRF")}


def score(metric: str, references: Sequence[str], hypotheses: Sequence[str], lowercase: bool = False) -> Score:
    """`bleu` (multi-bleu) and `wer` always lowercase and split at whitespace; `lowercase` is for the other two."""
    if len(references) != len(hypotheses):  # the libraries would score what overlaps
        raise UserError(f"there are {len(references)} references but {len(hypotheses)} hypotheses")
    if not any(line.strip() for line in references):
        raise UserError("the references hold no words")
    return {"metric": metric, **METRICS[metric](references, hypotheses, lowercase)}
