"""All that is here only to open what earlier releases stored: their files' formats, and their folders' names."""

import re
from dataclasses import asdict
from functools import lru_cache
from pathlib import Path

from espnet_dropdim.experiment.data_settings import DataSettings
from espnet_dropdim.experiment.identity import FROM_THE_STAGES, Identity, deciding_settings, training_defaults
from espnet_dropdim.support.config import SHARE, Config, flatten, read_written_config, read_yaml
from espnet_dropdim.support.files import digest, file_state, read_json, read_table
from espnet_dropdim.tasks import TASKS, task_of_recipe

_FORMAT_1_DATA = {
    *("src_lang", "tgt_lang", "feats_type", "speed_perturb_factors", "nbpe"),
    *("min_frames", "max_frames", "max_chars", "train_share"),
}
# How every model's text was written before there was a choice.
FORMAT_1_TEXT: Config = {"src_case": "lc.rm", "tgt_case": "lc", "text_rules": 1}
_ARK_HEADER_BYTES, _FRAME_BYTES = 15, 4 * 80


@lru_cache(64)
def _ark_sizes(folder: Path, state: str) -> dict[str, int]:
    frames, sizes = read_table(folder / "utt2num_frames"), {}  # type: ignore[var-annotated]
    for key, entry in read_table(folder / "feats.scp").items():
        ark, _, offset = entry.rpartition("/")[2].partition(":")
        end = int(offset or 0) + _ARK_HEADER_BYTES + _FRAME_BYTES * int(frames.get(key, 0))
        sizes[ark] = max(end, sizes.get(ark, 0))
    return sizes


def stamp_with_sizes(stamp: Config, path: Path) -> Config:
    """Format 1 lists a folder's files without their sizes. Those of the features follow from their tables."""
    sizes = dict.fromkeys(stamp["files"])
    tables = [path.with_name(name) for name in ("feats.scp", "utt2num_frames")]
    if "feats.1.ark" in sizes and all(table.exists() for table in tables):
        sizes |= _ark_sizes(path.parent, file_state(tables[0]))
    return stamp | {"files": sizes}


def checkpoint_after_an_epoch(state: Config, path: Path) -> Config:
    """Format 1 was written only between epochs."""
    return state | {"unfinished_epoch": None}


def _languages(record: Config, config: Config, folder: Path) -> dict[str, str | None]:
    """Release 0.1 did not record them, but its paths or its recipe do."""
    if pair := re.search(r"\.(\w+)-(\w+)/train/", str(config.get("train_data_path_and_name_and_type"))):
        return {"src_lang": pair[1], "tgt_lang": pair[2]}
    if record["recipe"].startswith("custom/") and not re.search(r"_seed\d+(_[0-9a-f]{6})?$", folder.name):
        return {"src_lang": None, "tgt_lang": None}
    recipe = read_yaml(SHARE / "egs2" / record["recipe"] / "recipe.yaml")
    return {"src_lang": recipe.get("src_lang", "en"), "tgt_lang": recipe.get("tgt_lang", "de")}


def _reached_its_end(folder: Path, config: Config) -> bool:
    """A finished run that was being extended when it was killed has the longer run's config.yaml."""
    history, checkpoint = read_json(folder / "history.json"), folder / "checkpoint.pth"
    if not history or not checkpoint.exists() or len(history["epochs"]) >= config["max_epoch"]:
        return True
    averaged = [path for path in folder.glob("*.ave_*best.pth") if path.stat().st_mtime >= checkpoint.stat().st_mtime]
    return config["patience"] is not None and bool(averaged)


def experiment_with_settings(record: Config, path: Path) -> Config:
    """Format 1 holds only a hash of the settings, but config.yaml beside it has them all."""
    folder, task = path.absolute().parent, task_of_recipe(record["recipe"])
    if not (folder / "config.yaml").exists():  # its training never began
        return {"src_lang": None, "tgt_lang": None} | record | {"settings": {}, "finished": False}
    config = read_written_config(folder / "config.yaml")
    given = {key: value for key, value in flatten(config).items() if not FROM_THE_STAGES.fullmatch(key)}
    if task.speech:
        del given["frontend"]  # ESPnet switches it off where it is given features
    return (
        ({} if "src_lang" in record else _languages(record, config, folder))
        | record
        | {
            "settings": deciding_settings(given, training_defaults(task)) | {"seed": config["seed"]},
            "data": {"pretrained encoder": "none"} | record["data"],
            "finished": bool(record["finished"]) and _reached_its_end(folder, config),
        }
    )


def export_with_text_forms(record: Config, path: Path) -> Config:
    return FORMAT_1_TEXT | record


def _identity(settings: Config) -> Identity:
    start = settings["pretrained_asr"]
    return Identity.of_recipe_run(
        TASKS[settings["task"]],
        settings["train"],
        settings["seed"],
        DataSettings(**settings["data"]),
        _identity(start) if isinstance(start, dict) else start,
    )


def _recorded_sets(record: Config) -> list[Config]:
    """Format 1 has one metric, and statistics for one set. That set's basis stands for the validation set's too."""
    task, statistics = TASKS[record["settings"]["task"]], record["statistics"]
    metric = "perplexity" if task.streams else "bleu" if task.translates else "wer"
    sets = {
        name: {
            "name": name,
            "size": None,
            "basis": record["basis"],
            "scores": {metric: score},
            "signatures": {},
            "penalty": record["settings"]["inference"].get("penalty"),
            "length_ratio": None,
            "statistics": {},
        }
        for name, score in zip(record["sets"], record["scores"], strict=True)
    }
    reported = sets[record["sets"][1]]
    reported.update(size=len(statistics), statistics={metric: statistics})
    if task.translates:
        reported["length_ratio"] = sum(counts[0] for counts in statistics) / sum(counts[1] for counts in statistics)
    return list(sets.values())


def run_record_with_identity(record: Config, path: Path) -> Config:
    """Format 1 holds the whole configs, and does not say what the run was trained on."""
    identity = _identity(record["settings"])
    return record | {
        "settings": identity.settings,
        "sources": identity.sources,
        "inference": record["settings"]["inference"],
        "corpus": None,
        "training_size": None,
        "sets": _recorded_sets(record),
    }


def _changed(old: Config, new: Config) -> dict[str, tuple[object, object]]:
    old, new = flatten(old), flatten(new)
    return {key: (old.get(key), new.get(key)) for key in {*old, *new} if old.get(key) != new.get(key)}


def format_1_suffix(data: tuple[DataSettings, DataSettings], configs: tuple[Config, Config], start: Config) -> str:
    """What followed the seed in a default tag. Each pair is the recipe's own, and the run's."""
    changed = {key: new for key, (_, new) in _changed(*map(asdict, data)).items() if key in _FORMAT_1_DATA}
    languages = "".join(f"_{changed.pop(key)}" for key in ("src_lang", "tgt_lang") if key in changed)
    changed |= {key: new for key, (_, new) in _changed(*configs).items()} | start
    return languages + (f"_{digest(changed)[:6]}" if changed else "")


def format_1_decoding_name(own: Config, inference: Config) -> str:
    changed = _changed(own, inference)
    return f"decode_{digest(changed)[:6]}" if changed else "decode"


def format_1_penalty(recipe: str) -> float:
    """The length bonus that an MT or ST recipe gave every model."""
    return 0.6 if recipe == "multi30k/mt1" or task_of_recipe(recipe).speech else 0.8


def is_format_1_summary(text: str) -> bool:
    """Whether this is a study's <name>.md, from before those were signed: a description, a table and its notes."""
    notes = r"(\n\n(A corpus without|\* differs|Each column headed|Some runs have|Unfinished:).*)*"
    return bool(re.fullmatch(rf"([^|]*\n\n)?\| (condition|method) .*\n(\|.*\n)+\nScored on .*{notes}\n", text))
