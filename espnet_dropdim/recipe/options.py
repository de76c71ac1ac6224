"""The options of `espnet-dropdim run`, and how each is read. A study's `options` take the same names."""

import os
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, fields, replace
from pathlib import Path

from espnet_dropdim.data.text import CASES
from espnet_dropdim.experiment.data_settings import DataSettings
from espnet_dropdim.support.config import Config, merge, parse_flags
from espnet_dropdim.support.errors import UserError, check_names
from espnet_dropdim.tasks import TASKS, StageNumber, Task

STAGE_NAMES = {stage.name.lower(): int(stage) for stage in StageNumber}
MOST_JOBS = 16


def _stage(text: str) -> int:
    if not text.isdecimal() and text not in STAGE_NAMES:
        raise UserError(f"expected a number or one of: {', '.join(STAGE_NAMES)}")
    return STAGE_NAMES.get(text) or int(text)


def whole_number(least: int) -> Callable[[str], int]:
    def convert(text: str) -> int:
        if not text.isdecimal() or not least <= int(text) < 2**32:
            raise UserError(f"expected a whole number, {least} or more, not {text!r}")
        return int(text)

    return convert


def one_of(*choices: str) -> Callable[[str], str]:
    def convert(text: str) -> str:
        check_names([text], choices, "value")
        return text

    return convert


def _share(text: str) -> float:
    try:
        share = float(text.removesuffix("%")) / (100 if text.endswith("%") else 1)
    except ValueError:
        share = 0
    if not 0 < share <= 1:
        raise UserError(f"expected a share above 0 and up to 1, such as 0.25 or 25%, not {text!r}")
    return share


def _speed_factors(text: str) -> tuple[float, ...]:
    try:
        factors = sorted({float(word) for word in text.replace(",", " ").split()})
    except ValueError:
        factors = [0]
    if not all(0.5 <= factor <= 2 for factor in factors):
        raise UserError(f"expected numbers from 0.5 to 2, such as '0.9 1.0 1.1', not {text!r}")
    return tuple(factors) or (1.0,)


def _file_name(text: str) -> str:
    if not re.fullmatch(r"\w[\w.+=-]*", text):
        raise UserError(f"{text!r} becomes part of a file name; use letters, digits and . _ + -")
    return text


def language(text: str) -> str:
    return _file_name(text).lower()


@dataclass(frozen=True)
class Option:
    convert: Callable[[str], object]
    metavar: str
    help: str
    once: bool = False  # whether giving two is an error. Otherwise the last one wins, as in egs2


MACHINE_OPTIONS = {
    "ngpu": Option(whole_number(0), "N", "a run's GPUs a node; default: 1 if there is one"),
    "num_nodes": Option(whole_number(1), "N", "a run's nodes, under Slurm; default: 1"),
    "launcher": Option(one_of("local", "slurm"), "{local,slurm}", "default: local"),
    "slurm_config": Option(Path, "FILE", "default: conf/slurm.yaml", once=True),
    "nj": Option(whole_number(1), "N", "processes at once"),
}
DATA_OPTIONS = {
    "src_lang": Option(language, "LANG", "of the speech or the source text"),
    "tgt_lang": Option(language, "LANG", "of the translation"),
    "src_case": Option(one_of(*CASES), "CASE", "of the source and of ASR's output: raw, tc, lc or lc.rm"),
    "tgt_case": Option(one_of(*CASES), "CASE", "of the translation; raw and tc keep its capitals"),
    "feats_type": Option(one_of("mfcc", "fbank"), "{mfcc,fbank}", "80 dimensions, as Kaldi computes them"),
    "speed_perturb_factors": Option(_speed_factors, "FACTORS", "such as '0.9 1.0 1.1'; 1.0 for none"),
    "nbpe": Option(whole_number(4), "N", "size of the vocabulary"),
    "train_share": Option(_share, "SHARE", "train on this share of the data, such as 0.25"),
    "min_frames": Option(whole_number(1), "N", "training leaves out shorter speech"),
    "max_frames": Option(whole_number(1), "N", "training leaves out longer speech"),
    "max_chars": Option(whole_number(1), "N", "training leaves out longer text"),
}
MODEL_OPTIONS = {
    **{
        f"{job}_{kind}": option
        for job in [*TASKS, "inference"]
        for kind, option in {
            "config": Option(str, "FILE", "an ESPnet config, in place of the recipe's", once=True),
            "args": Option(str, "FLAGS", "ESPnet flags on top of it"),
        }.items()
    },
    "pretrained_asr": Option(str, "PATH", "ST's first encoder: an ASR experiment or model file, or none", once=True),
    "init_from": Option(str, "MODEL_DIR", "fine-tune this model, with its vocabulary and features", once=True),
}
RUN_OPTIONS = {
    "corpus": Option(Path, "PATH", "the corpus: its folder, the folder above, or its archive", once=True),
    "workdir": Option(Path, "DIR", "for data/, dump/ and exp/ (default: work/<corpus>)"),
    "method": Option(str, "NAME", "such as drophead+ls or dropdim_span=20@encoder", once=True),
    "seed": Option(whole_number(0), "N", "default: 1"),
    "stage": Option(_stage, "STAGE", ", ".join(f"{number} {name}" for name, number in STAGE_NAMES.items())),
    "stop_stage": Option(_stage, "STAGE", "default: 13"),
    **{f"{task}_tag": Option(_file_name, "TAG", f"names the experiment exp/{task}_TAG") for task in TASKS},
}
OPTIONS = RUN_OPTIONS | MACHINE_OPTIONS | DATA_OPTIONS | MODEL_OPTIONS


def applies_to(option: str, task: Task) -> bool:
    if option in ("src_case", "tgt_case", "init_from"):
        return not task.streams
    owner = "st" if option == "pretrained_asr" else option.partition("_")[0]
    return owner in task.options_from or owner not in (*TASKS, "inference")


def as_text(value: object) -> str:
    """A value from a YAML file as it would be typed."""
    if isinstance(value, list):
        return " ".join(map(as_text, value))
    return f"{value:.10g}" if isinstance(value, float) else str(value)


def _cores() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min(cores, MOST_JOBS)


@dataclass(frozen=True)
class Machine:
    ngpu: int | None = None
    num_nodes: int = 1
    launcher: str = "local"
    slurm_config: Path | None = None
    nj: int = field(default_factory=_cores)


@dataclass(frozen=True)
class ConfigOptions:
    """For one training or for decoding: `--*_config`, `--*_args` and `--*_tag`."""

    config: str | None = None
    args: Config = field(default_factory=dict)
    tag: str | None = None


@dataclass(frozen=True)
class RunOptions:
    """What a user asked for. None, or a missing entry, leaves the choice to the recipe."""

    corpus: Path | None = None
    workdir: Path | None = None
    method: str | None = None
    seed: int | None = None
    stage: int = StageNumber.DATA
    stop_stage: int | None = None
    pretrained_asr: str | None = None
    init_from: str | None = None
    code_folders: tuple[Path, ...] = ()  # further places where the module of a user's own noise may lie
    machine: Machine = field(default_factory=Machine)
    data: Config = field(default_factory=dict)  # fields of DataSettings
    configs: Mapping[str, ConfigOptions] = field(default_factory=dict)  # by task, and for "inference"

    def config_of(self, job: str) -> ConfigOptions:
        return self.configs.get(job, ConfigOptions())

    def data_over(self, base: DataSettings) -> DataSettings:
        return replace(base, **self.data)

    def with_overlay(self, job: str, overlay: Config) -> "RunOptions":
        """ESPnet's settings add up, and a later one wins."""
        own = self.config_of(job)
        return replace(self, configs={**self.configs, job: replace(own, args=merge(own.args, overlay))})

    def with_option(self, name: str, given: object) -> "RunOptions":
        try:
            value = OPTIONS[name].convert(as_text(given))
        except UserError as error:
            raise UserError(f"--{name}: {error}") from None
        change: Config = {name: value}
        if name in DATA_OPTIONS:
            return replace(self, data=self.data | change)
        if name in MACHINE_OPTIONS:
            return replace(self, machine=replace(self.machine, **change))
        if name in (own.name for own in fields(self)):
            return replace(self, **change)
        job, _, kind = name.partition("_")
        if kind == "args":
            return self.with_overlay(job, parse_flags(str(value), f"--{name}"))
        change = {kind: value}
        return replace(self, configs={**self.configs, job: replace(self.config_of(job), **change)})

    def with_options(self, given: Mapping[str, object]) -> "RunOptions":
        """From the command line or a YAML file. An empty value is no value."""
        given = {str(name).replace("-", "_"): value for name, value in given.items() if value not in (None, [])}
        check_names(given, OPTIONS, "option")
        options = self
        for name, value in given.items():
            options = options.with_option(name, value)
        return options
