"""A trained model's folder, an experiment's or an exported one: its files, and how its inputs were made."""

from dataclasses import dataclass, replace
from pathlib import Path

from espnet_dropdim.experiment import formats
from espnet_dropdim.experiment.folder import Experiment
from espnet_dropdim.support.config import SHARE, Config, read_written_config, read_yaml
from espnet_dropdim.support.errors import UserError
from espnet_dropdim.tasks import Task, task_of_config

FILE_KEYS = ("bpemodel", "src_bpemodel", "non_linguistic_symbols", "normalize_conf.stats_file")


def needed_files(config: Config) -> list[tuple[Config, str]]:
    """(section, key) of each setting that names a file which the model needs."""
    found = []
    for dotted in FILE_KEYS:
        outer, _, key = dotted.rpartition(".")
        section = (config.get(outer) or {}) if outer else config
        # For Whisper and Hugging Face tokens, `bpemodel` is a name.
        is_a_name = "bpemodel" in key and config.get(key.replace("bpemodel", "token_type")) != "bpe"
        if section.get(key) and not is_a_name:
            found.append((section, key))
    return found


def read_model_config(path: Path) -> Config:
    """With its files found from any working folder. ESPnet's paths start at the one that it trained in."""
    config, folder = read_written_config(path), path.absolute().parent
    experiment = Experiment(folder)
    has_copies = experiment.record_file.exists() or experiment.export_file.exists()
    trained_in = [above for above in folder.parents if above / config.get("output_dir", "") == folder][:1]
    for section, key in needed_files(config):
        given = Path(section[key])
        places = [folder / given.name] if has_copies else []
        places += [above / given for above in (*trained_in, Path(), folder, *folder.parents[:3])]
        if not (found := next((place for place in places if place.is_file()), None)):
            raise UserError(f"{path} names {given} as its {key}, and there is no such file")
        section[key] = str(found)
    return config


def _default_decoding(task: Task, config: Config) -> Config:
    """For a model that no recipe of ours has decoded."""
    ctc_weight = 0.3 if task.trains_ctc(config) and not task.translates else 0.0
    if config.get("model_conf", {}).get(task.ctc_weight) == 1:  # it has no decoder
        ctc_weight = 1.0
    return read_yaml(SHARE / f"conf/decode/{task.name}.yaml") | {"ctc_weight": ctc_weight}


def _with_files_found(inference: Config, experiment: Experiment) -> Config:
    """The paths of a recipe's language model start at the work folder, which holds exp/."""
    workdir = experiment.folder.resolve().parent.parent
    paths = {key: workdir / inference[key] for key in ("lm_file", "lm_train_config") if inference.get(key)}
    return inference | {key: str(path) for key, path in paths.items() if path.is_file()}


@dataclass(frozen=True)
class Preparation:
    """How a model's inputs are made from audio and text."""

    from_recipe: bool = False  # whether our features and text rules made its data
    feats_type: str | None = None
    src_lang: str | None = None
    tgt_lang: str | None = None
    src_case: str = "raw"
    tgt_case: str = "raw"
    text_rules: int = 1  # their version


@dataclass(frozen=True)
class TrainedModel:
    task: Task
    config: Config
    config_file: Path
    weights: Path
    preparation: Preparation
    inference: Config

    @property
    def output_lang(self) -> str | None:
        return self.preparation.tgt_lang if self.task.translates else self.preparation.src_lang

    @property
    def output_case(self) -> str:
        return self.preparation.tgt_case if self.task.translates else self.preparation.src_case

    def with_languages(self, src_lang: str | None, tgt_lang: str | None) -> "TrainedModel":
        """Those that are given take the place of its own."""
        given: Config = {"src_lang": src_lang, "tgt_lang": tgt_lang}
        languages = {name: lang.lower() for name, lang in given.items() if lang}
        return replace(self, preparation=replace(self.preparation, **languages))

    @classmethod
    def read(cls, path: Path) -> "TrainedModel":
        """`path` is the folder, or a weight file in it."""
        if not path.exists():
            raise UserError(f"{path} does not exist")
        experiment = Experiment(path.parent if path.is_file() else path)
        if not experiment.config_file.is_file():
            raise UserError(
                f"{experiment.folder} has no config.yaml; give an experiment's folder, such as exp/st_base_seed1"
            )
        weights = path if path.suffix == ".pth" else experiment.weights
        config = read_model_config(experiment.config_file)
        task = task_of_config(config)
        if task.streams:
            raise UserError(f"{experiment.folder} holds a language model, and this needs an ASR, MT or ST model")

        preparation, inference = Preparation(), None
        if exported := formats.EXPORT.read(experiment.export_file):
            preparation = Preparation(**{name: exported[name] for name in vars(preparation) if name in exported})
            inference = exported["inference"]
        elif record := experiment.record():
            recorded = {name: getattr(record, name) for name in vars(preparation) if name != "from_recipe"}
            preparation = Preparation(from_recipe=True, **recorded)
            inference = _with_files_found(experiment.chosen_decoding() or record.inference or {}, experiment)
        defaults = _default_decoding(task, config)
        inference = inference or defaults
        if inference.get("penalty") == "auto":  # stage 12 has yet to choose
            inference = inference | {"penalty": defaults["penalty"]}
        return cls(task, config, experiment.config_file, weights, preparation, inference)
