"""An experiment's folder: the one place that knows its files, its record and which weights are its model."""

import zipfile
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path

from espnet_dropdim.experiment import formats, migrations
from espnet_dropdim.experiment.data_settings import DataSettings
from espnet_dropdim.experiment.identity import Identity, criteria_of
from espnet_dropdim.support.config import Config, read_written_config
from espnet_dropdim.support.errors import DamagedFile, UserError
from espnet_dropdim.support.files import locked, read_json, write_json, write_lines

Results = dict[str, Config]  # each scored set's figures


@dataclass(frozen=True)
class ExperimentRecord:
    """What a recipe knows of a training, in experiment.json."""

    recipe: str
    method: str
    src_lang: str | None
    tgt_lang: str | None
    src_case: str
    tgt_case: str
    text_rules: int  # their version
    feats_type: str | None
    identity: Identity
    inference: Config | None  # the recipe's decoding settings, which hold until others are chosen
    finished: bool

    def other_cases(self, data: DataSettings) -> dict[str, str]:
        """Those of its `src_case` and `tgt_case` that are not the ones in `data`."""
        own = {"src_case": self.src_case, "tgt_case": self.tgt_case}
        return {name: case for name, case in own.items() if case != data.cases[name]}


@dataclass(frozen=True)
class Experiment:
    """ESPnet's own experiments and our exported models have some of these files, and are read the same way."""

    folder: Path

    @property
    def config_file(self) -> Path:
        return self.folder / "config.yaml"

    @property
    def checkpoint(self) -> Path:
        return self.folder / "checkpoint.pth"

    @property
    def tokens(self) -> Path:
        return self.folder / "tokens.txt"

    @property
    def record_file(self) -> Path:
        return self.folder / "experiment.json"

    @property
    def history_file(self) -> Path:
        return self.folder / "history.json"

    @property
    def provenance_file(self) -> Path:
        return self.folder / "provenance.json"

    @property
    def decoding_file(self) -> Path:
        return self.folder / "decoding.json"

    @property
    def results_file(self) -> Path:
        return self.folder / "results.json"

    @property
    def export_file(self) -> Path:
        return self.folder / "model.json"

    def epoch_file(self, epoch: int) -> Path:
        return self.folder / f"{epoch}epoch.pth"

    def training(self, wait: bool) -> AbstractContextManager[None]:
        """The lock of the recipe that trains it."""
        return locked(self.folder / ".lock", busy=None if wait else f"another process is training {self.folder}")

    def record(self) -> ExperimentRecord | None:
        """None where no recipe has begun to train here."""
        if not (stored := formats.EXPERIMENT.read(self.record_file)):
            return None
        stored = migrations.FORMAT_1_TEXT | stored
        return ExperimentRecord(
            recipe=stored["recipe"],
            method=stored["method"],
            src_lang=stored["src_lang"],
            tgt_lang=stored["tgt_lang"],
            src_case=stored["src_case"],
            tgt_case=stored["tgt_case"],
            text_rules=stored["text_rules"],
            feats_type=stored["feats_type"],
            identity=Identity(stored["settings"], stored.get("sources", {}), stored["data"]),
            inference=stored.get("inference"),
            finished=stored["finished"],
        )

    def write_record(self, record: ExperimentRecord) -> None:
        identity = record.identity
        stored = {name: value for name, value in vars(record).items() if name != "identity"}
        stored |= {"seed": identity.settings["seed"], "settings": identity.settings, "sources": identity.sources}
        formats.EXPERIMENT.write(self.record_file, stored | {"data": identity.inputs})

    def history(self) -> Config | None:
        return formats.HISTORY.read_if_whole(self.history_file)

    def starts(self) -> list[Config]:
        """What each start of the training ran on."""
        provenance = formats.PROVENANCE.read_if_whole(self.provenance_file)
        return provenance["starts"] if provenance else []

    def find_weights(self) -> Path | None:
        """The model that is scored, exported and used: the average of the best epochs.

        Of several criteria, that is the one by validation accuracy, or else the config's first.
        """
        if (exported := self.folder / "model.pth").exists():
            return exported
        if not self.config_file.exists():
            return None
        averages = list(self.folder.glob("*.ave.pth"))
        if len(averages) == 1:  # reading the config, with its vocabulary, would take longer than all the rest
            return averages[0] if averages[0].exists() else None
        criteria = criteria_of(read_written_config(self.config_file).get("best_model_criterion", "valid acc max"))
        names = [f"{phase}.{figure}" for phase, figure, _ in criteria]
        if "valid.acc" in names:  # a model without an accuracy is ranked by its loss
            names = ["valid.acc", "valid.loss", *names]
        candidates = [self.folder / f"{name}.{kind}.pth" for kind in ("ave", "best") for name in names]
        return next((path for path in candidates if path.exists()), None)

    @property
    def weights(self) -> Path:
        if not (found := self.find_weights()):
            raise UserError(f"{self.folder} holds no trained model yet, such as valid.acc.ave.pth")
        return found

    def is_whole(self) -> bool:
        """Whether the files that a finished training leaves are there, and none is cut short."""
        weights = self.find_weights()
        if not (weights and ".ave" in weights.suffixes and zipfile.is_zipfile(weights)):
            return False
        history_is_lost = self.history_file.exists() and not self.history()
        return not (history_is_lost and self.checkpoint.exists())  # without a checkpoint nothing could rebuild it

    def chosen_decoding(self) -> Config | None:
        """The decoding settings that results.json, `infer` and `export` use."""
        stored = formats.DECODING.read(self.decoding_file)
        return stored and stored["inference"]

    def has_results(self) -> bool:
        try:
            return bool(self.chosen_decoding() is not None and read_json(self.results_file))
        except DamagedFile:
            return False

    def choose_decoding(self, inference: Config, results: Results, page: list[str], replace: bool) -> None:
        """Store a decoding as the model's own. Without `replace`, another that was chosen before stays."""
        with locked(self.folder / ".results.lock"):
            if replace or not self.has_results() or self.chosen_decoding() == inference:
                self.results_file.unlink(missing_ok=True)  # so that a kill never leaves it beside other settings
                formats.DECODING.write(self.decoding_file, {"inference": inference})
                write_lines(self.folder / "RESULTS.md", page)
                write_json(self.results_file, results)

    def forget_results(self) -> None:
        """They are of weights that have been replaced."""
        self.results_file.unlink(missing_ok=True)
        (self.folder / "RESULTS.md").unlink(missing_ok=True)
