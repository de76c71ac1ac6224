"""A model's folder, an experiment's or an exported one: its files, and how its inputs were made."""

import re
from dataclasses import dataclass
from pathlib import Path

from espnet_dropdim.support.config import SHARE, Config, read_written_config, read_yaml
from espnet_dropdim.support.errors import UserError
from espnet_dropdim.support.files import read_record
from espnet_dropdim.tasks import TASKS, Task

EXPERIMENT, EXPORTED, DECODING = "experiment.json", "model.json", "decoding.json"
WEIGHTS = ("model.pth", "valid.acc.ave.pth", "valid.*.ave.pth", "valid.acc.best.pth", "valid.*.best.pth")
FILE_KEYS = ("bpemodel", "src_bpemodel", "non_linguistic_symbols", "normalize_conf.stats_file")


def named_files(config: Config) -> list[tuple[Config, str]]:
    """(section, key) of each setting that names a file which the model needs."""
    found = []
    for dotted in FILE_KEYS:
        outer, _, key = dotted.rpartition(".")
        section = (config.get(outer) or {}) if outer else config
        # For Whisper and Hugging Face tokens, `bpemodel` is a name.
        if section.get(key) and ("bpemodel" not in key or config.get(key.replace("bpemodel", "token_type")) == "bpe"):
            found.append((section, key))
    return found


def read_model_config(path: Path) -> Config:
    """With its files found from any working folder. ESPnet's paths start at the one that it trained in."""
    config, folder = read_written_config(path), path.absolute().parent
    has_copies = any((folder / name).exists() for name in (EXPERIMENT, EXPORTED))
    trained_in = [above for above in folder.parents if above / config.get("output_dir", "") == folder][:1]
    for section, key in named_files(config):
        given = Path(section[key])
        places = [folder / given.name] * has_copies + [*(above / given for above in trained_in), given]
        places += [above / given for above in (folder, *folder.parents[:3])]
        if not (found := next((place for place in places if place.is_file()), None)):
            raise UserError(f"{path} names {given} as its {key}, and there is no such file")
        section[key] = str(found)
    return config


def _task(config: Config) -> Task:
    translates = "src_token_list" in config
    return TASKS["lm" if "lm_conf" in config else "asr" if not translates else "st" if "normalize" in config else "mt"]


def _languages(record: Config, config: Config, folder: Path) -> dict[str, str | None]:
    """An experiment of release 0.1 did not record them, but its paths or its recipe do."""
    if "src_lang" in record or "recipe" not in record:
        return {key: record.get(key) for key in ("src_lang", "tgt_lang")}
    if pair := re.search(r"\.(\w+)-(\w+)/train/", str(config.get("train_data_path_and_name_and_type"))):
        return {"src_lang": pair[1], "tgt_lang": pair[2]}
    if record["recipe"].startswith("custom/") and not re.search(r"_seed\d+(_[0-9a-f]{6})?$", folder.name):
        return {"src_lang": None, "tgt_lang": None}
    recipe = read_yaml(SHARE / "egs2" / record["recipe"] / "recipe.yaml")
    return {"src_lang": recipe.get("src_lang", "en"), "tgt_lang": recipe.get("tgt_lang", "de")}


@dataclass(frozen=True)
class Stored:
    task: Task
    config: Config
    weights: Path
    from_recipe: bool  # whether our features and text rules made its data
    feats_type: str | None
    src_lang: str | None
    tgt_lang: str | None
    inference: Config

    @classmethod
    def read(cls, path: Path) -> "Stored":
        """`path` is the folder, or a weight file in it."""
        folder = path.parent if path.is_file() else path
        if not (folder / "config.yaml").is_file():
            raise UserError(f"{folder} has no config.yaml; give an experiment's folder, such as exp/st_base_seed1")
        found = [path] if path.suffix == ".pth" else [file for name in WEIGHTS for file in sorted(folder.glob(name))]
        if not found:
            raise UserError(f"{folder} holds no trained model yet, such as valid.acc.ave.pth")
        config = read_model_config(folder / "config.yaml")
        record, task = read_record(folder / EXPORTED) or read_record(folder / EXPERIMENT) or {}, _task(config)
        if task.streams:
            raise UserError(f"{folder} holds a language model, and this needs an ASR, MT or ST model")
        inference = (read_record(folder / DECODING) or record).get("inference")
        if inference is None:
            joint = task.name == "asr" and task.trains_ctc(config)
            weight = 1.0 if config.get("model_conf", {}).get(task.ctc_weight) == 1 else 0.3 * joint
            inference = read_yaml(SHARE / f"conf/decode/{task.name}.yaml") | {"ctc_weight": weight}
        languages = _languages(record, config, folder.absolute())
        from_recipe = record.get("from_recipe", bool(record))
        return cls(task, config, found[0], from_recipe, record.get("feats_type"), inference=inference, **languages)
