"""Which figures a model's output gets, and on which form of the text. No reference goes through the subword model."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from espnet_dropdim.data.text import CASED, TextForm
from espnet_dropdim.scoring.metrics import Counts, Lines, Metric, build_metric
from espnet_dropdim.scoring.transcripts import spoken_words

ON_READABLE_TEXT = ("sacrebleu", "chrf")  # the other metrics split their text at spaces


def metric_names(translates: bool, case: str) -> tuple[str, ...]:
    """For a translation or a transcript in this case. The first is the headline."""
    if not translates:
        return ("wer", "cer")
    return ("sacrebleu", "chrf", "bleu") if case in CASED else ("bleu", "sacrebleu", "chrf")


@dataclass(frozen=True)
class ScoredSet:
    """A model's output for one set, with one or more references."""

    form: TextForm
    translates: bool
    hypotheses: Lines  # as the model wrote them
    references: Sequence[Lines]  # in the model's form
    raw_references: Sequence[Lines]

    def metric(self, name: str) -> Metric:
        return build_metric(name, self.form.lang, lowercase=self.form.case not in CASED)

    @cached_property
    def readable_hypotheses(self) -> Lines:
        return [self.form.readable(line) for line in self.hypotheses]

    @cached_property
    def tokenised(self) -> tuple[Sequence[Lines], Lines]:
        """The references and the hypotheses as multi-bleu.perl or Kaldi's compute-wer would be given them."""
        texts = [self.hypotheses, *self.references]
        if self.translates and self.form.case == "raw":
            sacrebleu = build_metric("sacrebleu", self.form.lang)
            texts = [[sacrebleu.normalise(line) for line in lines] for lines in texts]
        if self.translates and self.form.case in CASED:
            texts = [[line.lower() for line in lines] for lines in texts]
        if not self.translates and self.form.case != "lc.rm":
            texts = [[spoken_words(line, self.form.lang) for line in lines] for lines in texts]
        return texts[1:], texts[0]

    def texts(self, name: str) -> tuple[Sequence[Lines], Lines]:
        """The references and the hypotheses that this metric compares."""
        return (self.raw_references, self.readable_hypotheses) if name in ON_READABLE_TEXT else self.tokenised

    def figures(self) -> dict[str, float | str]:
        """As in results.json. The length ratio is the headline's."""
        scores = [self.metric(name).score(*self.texts(name)) for name in metric_names(self.translates, self.form.case)]
        figures: dict[str, float | str] = {}
        for score in scores:
            figures[score["metric"]] = score["score"]
            if "signature" in score:
                figures[f"{score['metric']}_signature"] = score["signature"]
        if self.translates:
            figures["length_ratio"] = scores[0]["length_ratio"]
        return figures

    def statistics(self, name: str) -> list[Counts]:
        """Each sentence's counts, for the significance test."""
        references, hypotheses = self.texts(name)
        return self.metric(name).statistics(references, [hypotheses])[0]
