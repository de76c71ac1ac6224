"""What makes two trainings the same one. Tags, resuming, jobs, records and comparisons all ask this."""

import os
import re
from collections.abc import Collection, Mapping
from dataclasses import asdict, dataclass, field, replace
from functools import cache
from pathlib import Path

from espnet_dropdim.experiment.data_settings import DataSettings
from espnet_dropdim.support.config import Config, flatten, read_yaml
from espnet_dropdim.support.errors import UserError
from espnet_dropdim.support.files import digest, digest_files
from espnet_dropdim.tasks import Task

# These change how a training runs or what it logs, and not what it learns.
HARMLESS = {
    *("config", "output_dir", "resume", "version", "required", "checkpoint_minutes"),
    *("log_level", "log_interval", "use_matplotlib", "use_tensorboard", "detect_anomaly", "compile"),
    *("create_graph_in_tensorboard", "nbest_averaging_interval", "num_att_plot", "use_wandb"),
    *("model_conf.report_cer", "model_conf.report_wer", "model_conf.report_bleu"),
    *("ngpu", "cudnn_enabled", "num_workers", "max_cache_size", "max_cache_fd", "valid_max_cache_size"),
    *("distributed", "multiprocessing_distributed", "unused_parameters", "local_rank", "dist_rank", "dist_world_size"),
    *("dist_backend", "dist_init_method", "dist_launcher", "dist_master_addr", "dist_master_port", "dist_timeout"),
}
# These say only when a training stops, so a run can go on under other values.
STOPPING = ("max_epoch", "patience")
# The settings in config.yaml that came from the recipe's stages, and not from its config.
FROM_THE_STAGES = re.compile(
    r"(src_)?(token_type|token_list|bpemodel)|(train|valid)_(shape_file|data_path_and_name_and_type)"
    r"|input_size|init_encoder|normalize_conf\.stats_file"
)
DEFAULT = "its default"  # stands for the value of a setting that an identity leaves out

_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?")
_WORDS = {"none": None, "null": None, "true": True, "false": False}


def _one_spelling(value: object) -> object:
    """ESPnet reads 5, 5.0, "5" and [5] alike."""
    if isinstance(value, list | tuple):
        items = [_one_spelling(item) for item in value]
        return items[0] if len(items) == 1 else items
    if isinstance(value, str) and _NUMBER.fullmatch(value):
        value = float(value)
    if isinstance(value, float) and value.is_integer():
        return int(value)
    if isinstance(value, str):
        return _WORDS.get(value.lower(), value)
    return value


def criteria_of(setting: object) -> list[list[str]]:
    """`best_model_criterion` as (phase, figure, min or max), from any of its spellings."""
    words = re.findall(r"\w+", str(setting))
    return [words[start : start + 3] for start in range(0, len(words), 3)]


def plain_settings(config: Mapping[str, object]) -> Config:
    """By dotted key, and each value in one spelling."""
    settings = {}
    for key, value in flatten(config).items():
        if key == "best_model_criterion":
            value = criteria_of(value)
        if not (key.endswith("_conf") and value is None):  # an empty section
            settings[key] = _one_spelling(value)
    return settings


def deciding_settings(config: Mapping[str, object], defaults: Mapping[str, object]) -> Config:
    """Those that are neither harmless nor at their default, so that a new option orphans no run. Null is a value."""
    plain_defaults = plain_settings(defaults)
    return {
        key: value
        for key, value in plain_settings(config).items()
        if key not in HARMLESS and value != plain_defaults.get(key, DEFAULT)
    }


def differences(old: Mapping[str, object], new: Mapping[str, object]) -> dict[str, tuple[object, object]]:
    """(old, new) for each key whose value differs."""
    pairs = {key: (old.get(key, DEFAULT), new.get(key, DEFAULT)) for key in sorted({*old, *new})}
    return {key: pair for key, pair in pairs.items() if pair[0] != pair[1]}


@cache
def training_defaults(task: Task) -> Config:
    """What a recipe's training uses for a setting that its config leaves out. Asking ESPnet would take seconds."""
    table = read_yaml(Path(__file__).with_name("training_defaults.yaml"))
    defaults = flatten(table["all"] | table[task.name] | dict(task.recipe_defaults))
    for noise in task.noise_settings:
        defaults |= {noise: None, f"{noise}.schedule": "constant"}
    return defaults | {"model_conf.lsm_weight": 0}


def named_files(config: Mapping[str, object], folder: Path) -> list[str]:
    """Each file that a setting names, such as `init_param`, as it is spelt there. It starts at `folder`."""
    names = []
    for key, value in flatten(config).items():
        for item in value if isinstance(value, list) else [value]:
            if key not in HARMLESS and isinstance(item, str):
                name = item.partition(":")[0] if key == "init_param" else item
                if os.path.isfile(folder / name):  # noqa: PTH113  (Path's own raises on a long name)
                    names.append(name)
    return names


def content_of_named_files(config: Mapping[str, object], folder: Path) -> dict[str, str]:
    return {name: digest_files([folder / name]) for name in named_files(config, folder)}


@dataclass(frozen=True)
class Identity:
    """A training's resolved settings, and the content of its inputs.

    `sources` says how a recipe makes those inputs. It stands in for their content before the data stages have run,
    and where there is no corpus, as in a report from records.
    """

    settings: Config
    sources: Config = field(default_factory=dict)
    inputs: dict[str, str] = field(default_factory=dict)

    @classmethod
    def of_recipe_run(
        cls,
        task: Task,
        config: Config,
        seed: int,
        data: DataSettings,
        start: "Identity | str | None" = None,
        parent: str | None = None,
    ) -> "Identity":
        """`start` is the run, or a fingerprint of the path, whose encoder this one starts from.

        `parent` is a fingerprint of the content of the model that it fine-tunes.
        """
        sources = deciding_settings(asdict(data), asdict(DataSettings()))
        if start:
            sources["pretrained_asr"] = start.fingerprint if isinstance(start, Identity) else start
        if parent:
            sources["init_from"] = parent
        return cls(deciding_settings(config, training_defaults(task)) | {"seed": seed}, sources)

    @property
    def fingerprint(self) -> str:
        """Of what is asked for, without the content."""
        return digest([self.settings, self.sources])

    def with_inputs(self, inputs: dict[str, str]) -> "Identity":
        return replace(self, inputs=inputs)

    def changes_from(self, old: "Identity", ignored: Collection[str] = ()) -> list[str]:
        """A line for each thing that makes this another training. An input that only one side knows is no change."""
        lines = [
            f"{key}: {before!s:.60} -> {after!s:.60}"
            for key, (before, after) in differences(old.settings, self.settings).items()
            if key not in ignored
        ]
        parents = [identity.sources.get("init_from", "none") for identity in (old, self)]
        if parents[0] != parents[1]:
            lines.append("the model of --init_from: {:.8} -> {:.8}".format(*parents))
        changed_inputs = [name for name, before in old.inputs.items() if self.inputs.get(name, before) != before]
        return lines + [f"{name}: its content changed" for name in changed_inputs]


def refuse_changes(folder: Path, changes: list[str], way_out: str) -> None:
    if changes:
        listed = "".join(f"\n  {line}" for line in changes)
        raise UserError(f"{folder} was trained with other settings or data; restore them, or {way_out}:{listed}")
