"""The metrics. Each counts a sentence at a time, so its memory does not grow with the n-grams of a corpus.

As in sacreBLEU, `references` is a list of one or more reference translations, each with a line for every hypothesis.
"""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, TypedDict

from espnet_dropdim.data.languages import base_language, is_written_in_han
from espnet_dropdim.scoring.transcripts import fold_case, spoken_words
from espnet_dropdim.support.errors import UserError

if TYPE_CHECKING:
    from sacrebleu.metrics.base import Metric as SacrebleuMetric

METRICS = {"bleu": "BLEU", "sacrebleu": "sacreBLEU", "chrf": "chrF", "wer": "WER", "cer": "CER"}  # with their titles
HIGHER_IS_BETTER = ("bleu", "sacrebleu", "chrf")

Lines = Sequence[str]
Counts = list[int]  # of one sentence; their sums over a corpus give the score


class Score(TypedDict, total=False):
    metric: str
    score: float  # in points
    summary: str
    signature: str  # of sacrebleu and chrf
    length_ratio: float  # of bleu and sacrebleu: the output's tokens over the references'
    substitutions: int  # these are of wer and cer
    deletions: int
    insertions: int
    words: int
    characters: int


def _sentences(references: Sequence[Lines], systems: Sequence[Lines]) -> Iterator[tuple[Lines, Lines]]:
    """Each sentence's references and hypotheses."""
    for lines in [*references, *systems]:
        if len(lines) != len(references[0]):  # the libraries would score what overlaps
            raise UserError(f"there are {len(references[0])} references but {len(lines)} hypotheses")
    if not any(line.strip() for lines in references for line in lines):
        raise UserError("the references hold no words")
    return zip(zip(*references, strict=True), zip(*systems, strict=True), strict=True)


class Metric(ABC):
    def __init__(self, name: str) -> None:
        self.name = name

    @abstractmethod
    def normalise(self, line: str) -> str:
        """The line as this metric counts it."""

    @abstractmethod
    def count(self, references: Lines, hypotheses: Lines) -> list[Counts]:
        """The counts of each of several hypotheses of one sentence."""

    @abstractmethod
    def score(self, references: Sequence[Lines], hypotheses: Lines) -> Score: ...

    def signature(self, num_references: int) -> str | None:
        """sacreBLEU's record of the settings, for the metrics that have one."""
        return None

    def statistics(self, references: Sequence[Lines], systems: Sequence[Lines]) -> list[list[Counts]]:
        """The counts by system and sentence, for the significance test. The references are analysed only once."""
        by_sentence = [self.count(*sentence) for sentence in _sentences(references, systems)]
        return [list(counts) for counts in zip(*by_sentence, strict=True)]


class ErrorRate(Metric):
    """WER, or CER, in which the spaces count too. Of several references, each sentence takes the closest."""

    def __init__(self, name: str, lang: str | None, strip_punctuation: bool) -> None:
        super().__init__(name)
        self.lang, self.strip_punctuation = lang, strip_punctuation

    def normalise(self, line: str) -> str:
        if self.strip_punctuation:
            return spoken_words(line, self.lang)
        return " ".join(fold_case(line, self.lang).split())

    def _align(self, references: Lines, hypothesis: str) -> tuple[list[str], int]:
        """The kind of each edit from the closest reference to the hypothesis, and that reference's length."""
        from rapidfuzz.distance import Levenshtein

        lines = [self.normalise(line) for line in (hypothesis, *references)]
        output, *candidates = [line.split() if self.name == "wer" else line for line in lines]
        edits = min((Levenshtein.editops(candidate, output) for candidate in candidates), key=len)
        return [edit[0] for edit in edits.as_list()], edits.src_len

    def count(self, references: Lines, hypotheses: Lines) -> list[Counts]:
        alignments = (self._align(references, hypothesis) for hypothesis in hypotheses)
        return [[len(edits), length] for edits, length in alignments]

    def score(self, references: Sequence[Lines], hypotheses: Lines) -> Score:
        errors: Counter[str] = Counter()
        total = 0
        for candidates, (hypothesis,) in _sentences(references, [hypotheses]):
            edits, length = self._align(candidates, hypothesis)
            errors.update(edits)
            total += length
        if not total:
            raise UserError("the references hold no words")
        rate = 100 * errors.total() / total
        kinds = f"{errors['replace']} substitutions, {errors['delete']} deletions, {errors['insert']} insertions"
        unit = "words" if self.name == "wer" else "characters"
        result = Score(
            metric=self.name, score=rate, summary=f"{self.name.upper()} = {rate:.2f} ({kinds}, {total} {unit})"
        )
        result["substitutions"] = errors["replace"]
        result["deletions"] = errors["delete"]
        result["insertions"] = errors["insert"]
        result["words" if self.name == "wer" else "characters"] = total
        return result


class NgramMetric(Metric):
    """sacreBLEU's BLEU or chrF. Its own corpus_score holds the n-grams of every line at once."""

    def __init__(self, name: str, scorer: "SacrebleuMetric") -> None:
        super().__init__(name)
        self.scorer = scorer

    def normalise(self, line: str) -> str:
        return self.scorer._preprocess_segment(line)

    def count(self, references: Lines, hypotheses: Lines) -> list[Counts]:
        ngrams = self.scorer._extract_reference_info([self.normalise(line) for line in references])
        return [self.scorer._compute_segment_statistics(self.normalise(line), ngrams) for line in hypotheses]

    def signature(self, num_references: int) -> str | None:
        if self.name == "bleu":
            return None
        self.scorer.num_refs = num_references
        return str(self.scorer.get_signature())

    def score(self, references: Sequence[Lines], hypotheses: Lines) -> Score:
        by_sentence = (self.count(*sentence)[0] for sentence in _sentences(references, [hypotheses]))
        sums = next(by_sentence)
        for counts in by_sentence:
            sums = [total + count for total, count in zip(sums, counts, strict=True)]
        found = self.scorer._compute_score_from_stats(sums)
        result = Score(metric=self.name, score=found.score)
        if signature := self.signature(len(references)):
            result["summary"] = found.format(width=2, signature=signature)
            result["signature"] = signature
        else:  # the line that multi-bleu.perl prints
            lengths = f"ratio={found.ratio:.3f}, hyp_len={found.sys_len}, ref_len={found.ref_len}"
            result["summary"] = f"BLEU = {found.score:.2f}, {found.prec_str} (BP={found.bp:.3f}, {lengths})"
        if self.name != "chrf":
            result["length_ratio"] = found.ratio
        return result


def build_metric(
    name: str, lang: str | None = None, lowercase: bool = False, strip_punctuation: bool = False
) -> Metric:
    """`bleu` (multi-bleu), `wer` and `cer` always ignore case, and `lowercase` makes the other two do so.

    `lang` chooses sacreBLEU's tokeniser, and the capital of i. `strip_punctuation` is for `wer` and `cer`.
    """
    if name in ("wer", "cer"):
        return ErrorRate(name, lang, strip_punctuation)
    if strip_punctuation:
        raise UserError(f"--strip_punctuation applies to wer and cer, not to {name}")

    from sacrebleu.metrics import BLEU, CHRF

    if name == "bleu":
        return NgramMetric(name, BLEU(lowercase=True, tokenize="none", smooth_method="none"))
    if name == "chrf":
        return NgramMetric(name, CHRF(lowercase=lowercase))
    target = "" if lang is None else "zh" if is_written_in_han(lang) else base_language(lang)
    return NgramMetric(name, BLEU(lowercase=lowercase, trg_lang=target))


def score(metric: str, references: Lines, hypotheses: Lines, lowercase: bool = False) -> Score:
    """For one reference, in no particular language."""
    return build_metric(metric, lowercase=lowercase).score([references], hypotheses)
