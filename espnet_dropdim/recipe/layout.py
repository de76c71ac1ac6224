"""Where a run's data lies in the work folder. Tasks share a folder wherever they share its settings."""

from functools import cached_property
from pathlib import Path

from espnet_dropdim.data.corpora import CORPORA, TEXT_CORPORA
from espnet_dropdim.data.text import TextForm
from espnet_dropdim.experiment import formats, migrations
from espnet_dropdim.recipe.run import Run
from espnet_dropdim.support.config import Config
from espnet_dropdim.support.files import digest

SPLITS = ("train", "valid")


class Layout:
    """Its paths are absolute. In ESPnet's configs and in scp files they are `relative`, as in egs2."""

    def __init__(self, run: Run) -> None:
        data, task = run.data, run.task
        self.run = run
        self.share = f"_share{data.train_share:g}" if data.train_share < 1 else ""
        self.translation_text = f"text.{data.tgt_case}.{data.tgt_lang}"
        if task.streams:
            self.corpus = TEXT_CORPORA[run.corpus_name]
            self.suffix = ".lm"
            self.source_text = "text"
            vocabulary = f"words{data.nbpe}.lm"  # the whole set's at any share, so that perplexities compare
        else:
            self.corpus = CORPORA[run.corpus_name]
            self.suffix = f".{data.src_lang}-{data.tgt_lang}" if self.corpus.language_pairs else ""
            self.source_text = f"text.{data.src_case}.{data.src_lang}"
            cases = "" if data.has_papers_cases else f"_{data.src_case}_{data.tgt_case}"
            origin = f"from_{run.parent.name}" if run.parent else f"bpe{data.nbpe}{cases}"
            vocabulary = f"{origin}{self.suffix}{self.share}"
        self.output_text = self.translation_text if task.translates else self.source_text
        self.record_folder = run.workdir / "data/local" / f"corpus{self.suffix}"
        self.tokens = run.workdir / "data/token_list" / vocabulary
        self.filtered = run.workdir / "dump" / f"{task.name}_{data.fingerprint[:6]}{self.suffix}"

    def relative(self, path: Path) -> str:
        """So that the work folder can be moved, and its own path can hold any character."""
        return str(path.relative_to(self.run.workdir))

    def read_record(self) -> Config | None:
        """What stage 1 found, or None before it has run."""
        return formats.CORPUS.read_if_whole(self.record_folder / "corpus.json")

    @cached_property
    def record(self) -> Config:
        """As `read_record`, for the stages after the first."""
        if not (record := self.read_record()):
            raise FileNotFoundError(f"{self.record_folder / 'corpus.json'} is missing; run from --stage 1")
        return record

    @property
    def sets(self) -> list[str]:
        """Training, validation, then the test sets."""
        return self.record["sets"]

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
        if factors == (0.9, 1.0, 1.1):
            return f"{self.base_set}_sp"
        return f"{self.base_set}_sp" + "_".join(f"{factor:g}" for factor in factors)

    @property
    def valid_set(self) -> str:
        return self.sets[1]

    @property
    def decoded_sets(self) -> list[str]:
        """The validation set, and each test set that has this task's input."""
        input_table = "wav.scp" if self.run.task.speech or self.run.transcriber else self.source_text
        return [self.valid_set, *(name for name in self.sets[2:] if (self.data(name) / input_table).exists())]

    @property
    def scored_sets(self) -> list[str]:
        """Those of them that have references."""
        return [name for name in self.decoded_sets if name == self.valid_set or self.references(name).exists()]

    @property
    def reported_set(self) -> str:
        """The first test set that is scored, or the validation set where there is none."""
        test_sets = self.scored_sets[1:]
        return test_sets[0] if test_sets else self.valid_set

    @property
    def text_rules(self) -> int:
        """The version of the rules that made the data folders' text."""
        return (migrations.FORMAT_1_TEXT | self.record)["text_rules"]

    @property
    def output_form(self) -> TextForm:
        data = self.run.data
        lang = data.tgt_lang if self.run.task.translates else data.src_lang
        return TextForm(lang, self.run.output_case, self.text_rules)

    @property
    def stats(self) -> Path:
        parent = f"_from_{self.run.parent.name}" if self.run.parent else ""
        return self.filtered.with_name(f"{self.filtered.name}_stats{digest(self.length_rules)[:4]}{parent}")

    @property
    def parent_copy(self) -> Path:
        """The model that a fine-tuning starts from, as it was when the run was planned."""
        assert self.run.parent is not None
        return self.run.workdir / "dump" / f"parent_{self.run.parent.name}"

    @property
    def feature_statistics(self) -> Path:
        folder = self.parent_copy if self.run.parent else self.features(self.training_set)
        return folder / "feats_stats.npz"

    @property
    def length_rules(self) -> tuple[str, bool] | None:
        """A speech model's subsampling, and whether a CTC loss sits on it. Both bound what it can train on."""
        config, task = self.run.config, self.run.task
        if not task.speech:
            return None
        return config.get("encoder_conf", {}).get("input_layer", "conv2d"), task.trains_ctc(config)

    def data(self, name: str) -> Path:
        """A set's Kaldi folder."""
        return self.run.workdir / "data" / name

    def references(self, name: str) -> Path:
        return self.data(name) / self.output_text

    def raw_references(self, name: str) -> Path:
        return self.data(name) / f"text.raw.{self.output_form.lang}"

    def features(self, name: str) -> Path:
        return self.run.workdir / "dump" / self.run.data.feats_type / name

    def model_input(self, name: str) -> Path:
        """The table that the model reads for a set."""
        if self.run.transcriber:
            return self.run.decode_folder / "transcripts" / name / self.source_text
        return self.features(name) / "feats.scp" if self.run.task.speech else self.data(name) / self.source_text

    def input_content(self, name: str) -> Path:
        """A file that changes whenever the model's input for this set does."""
        return self.features(name) / "utt2checksum" if self.run.task.speech else self.model_input(name)
