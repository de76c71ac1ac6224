"""Where a run's data lies in the work folder. Tasks share a folder wherever they share its settings."""

from functools import cached_property
from pathlib import Path
from typing import Any

from espnet_dropdim.data.corpora import CORPORA, TEXT_CORPORA
from espnet_dropdim.data.text import SOURCE_CASE, TARGET_CASE
from espnet_dropdim.recipe.plan import Run
from espnet_dropdim.support.files import digest, read_json

SPLITS = ("train", "valid")


class Layout:
    def __init__(self, run: Run) -> None:
        data = run.data
        self.run = run
        self.corpus = (TEXT_CORPORA if run.task.streams else CORPORA)[run.corpus_name]
        pair = f".{data.src_lang}-{data.tgt_lang}" if self.corpus.language_pairs else ""
        self.suffix = ".lm" if run.task.streams else pair
        self.share = f"_share{data.train_share:g}" if data.train_share < 1 else ""
        self.record_folder = Path("data/local", f"corpus{self.suffix}")
        # Language models keep the whole set's words at any share, so that their perplexities compare.
        vocabulary = f"words{data.nbpe}.lm" if run.task.streams else f"bpe{data.nbpe}{self.suffix}{self.share}"
        self.tokens = Path("data/token_list", vocabulary)
        self.filtered = Path("dump", f"{run.task.name}_{data.fingerprint[:6]}{self.suffix}")
        self.source_text = "text" if run.task.streams else f"text.{SOURCE_CASE}.{data.src_lang}"
        self.translation_text = f"text.{TARGET_CASE}.{data.tgt_lang}"
        self.output_text = self.translation_text if run.task.translates else self.source_text

    def read_record(self) -> Any:
        """What stage 1 found, or None."""
        return read_json(self.record_folder / "corpus.json")

    @cached_property
    def sets(self) -> list[str]:
        """Training, validation, then the test sets. Known once stage 1 has run."""
        return self.read_record()["sets"]

    def shown(self, name: str) -> str:
        """A set's name in the results."""
        return name.removesuffix(".lm")

    @property
    def base_set(self) -> str:
        """The training set, or the share of it that is used."""
        return self.sets[0] + self.share

    @property
    def training_set(self) -> str:
        """With speed perturbation, the perturbed one."""
        factors = self.run.data.speed_perturb_factors
        if factors == (1.0,) or not self.run.task.speech:
            return self.base_set
        return f"{self.base_set}_sp" + ("" if factors == (0.9, 1.0, 1.1) else "_".join(f"{f:g}" for f in factors))

    @property
    def scored_sets(self) -> list[str]:
        return self.sets[1:]

    @property
    def reported_set(self) -> str:
        """The first test set, or the validation set where a corpus has no other."""
        return self.sets[:3][-1]

    @property
    def stats(self) -> Path:
        return self.filtered.with_name(f"{self.filtered.name}_stats{digest(self.length_rules)[:4]}")

    @property
    def length_rules(self) -> tuple[str, bool] | None:
        """A speech model's subsampling, and whether a CTC loss sits on it. Both bound what it can train on."""
        config, task = self.run.config, self.run.task
        return (
            (config.get("encoder_conf", {}).get("input_layer", "conv2d"), task.trains_ctc(config))
            if task.speech
            else None
        )

    def features(self, name: str) -> Path:
        return Path("dump", self.run.data.feats_type, name)

    def model_input(self, name: str) -> Path:
        """The table that the model reads for a set."""
        return self.features(name) / "feats.scp" if self.run.task.speech else Path("data", name, self.source_text)

    def input_content(self, name: str) -> Path:
        """A file that changes whenever the model's input for this set does."""
        return self.features(name) / "utt2checksum" if self.run.task.speech else self.model_input(name)
