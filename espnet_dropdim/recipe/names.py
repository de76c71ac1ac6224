"""The names of a run's folders, which say how it differs from its recipe."""

import re
from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING

from espnet_dropdim.data.corpora import CORPORA
from espnet_dropdim.experiment import migrations
from espnet_dropdim.experiment.folder import Experiment
from espnet_dropdim.experiment.identity import (
    DEFAULT,
    deciding_settings,
    differences,
    plain_settings,
    training_defaults,
)
from espnet_dropdim.recipe.methods import apply_method
from espnet_dropdim.recipe.options import ConfigOptions
from espnet_dropdim.recipe.recipes import Recipe, read_recipe, with_shorter_warm_up
from espnet_dropdim.support.config import Config
from espnet_dropdim.support.errors import DamagedFile
from espnet_dropdim.support.files import digest

if TYPE_CHECKING:
    from espnet_dropdim.recipe.run import Run

LONGEST_SUFFIX, HASH_DIGITS = 48, 12
_SHORT_KEYS = {"optim_conf.lr": "lr", "scheduler_conf.warmup_steps": "warmup_steps"}


def _as_word(value: object) -> str | None:
    """None for a value that a file name cannot spell."""
    if value is None or isinstance(value, bool):
        return {None: "null", True: "true", False: "false"}[value]
    if isinstance(value, int | float):
        return repr(value)
    is_a_word = isinstance(value, str) and value != DEFAULT and re.fullmatch(r"[a-z][\w.]*", value, re.ASCII)
    return str(value) if is_a_word else None


def _changed(own: Mapping[str, object], asked: Mapping[str, object]) -> Config:
    return {key: value for key, (_, value) in differences(own, asked).items()}


def _suffix(changed: Config) -> str:
    """Such as `_lr=0.002_max_epoch=30`, or a hash of the same where that is not short."""
    words = {_SHORT_KEYS.get(key, key): _as_word(value) for key, value in changed.items()}
    spelt = "".join(f"_{key}={words[key]}" for key in sorted(words))
    if None not in words.values() and len(spelt) <= LONGEST_SUFFIX and re.fullmatch(r"[\w.=+-]*", spelt):
        return spelt
    return f"_{digest(changed)[:HASH_DIGITS]}"


def _recipe(run: "Run") -> Recipe:
    """What the run would be without options. A fine-tuning has its parent's settings."""
    recipe = read_recipe(run.recipe)
    return run.parent.in_place_of(recipe) if run.parent else recipe


def _changed_training(run: "Run") -> Config:
    """The settings in which it differs from its recipe under the same method and share of the data."""
    share = 1 if run.parent else run.data.train_share
    own = with_shorter_warm_up(apply_method(_recipe(run).config, run.method, run.task), share)
    defaults = plain_settings(training_defaults(run.task))
    return _changed(defaults | deciding_settings(own, defaults), defaults | deciding_settings(run.config, defaults))


def _changed_start(run: "Run") -> Config:
    """How the encoder that ST starts from differs from the recipe's."""
    if run.pretrained is None or isinstance(run.pretrained, Path):
        return {"pretrained_asr": str(run.pretrained or "none")} if run.options.pretrained_asr else {}
    changed = {f"asr.{key}": value for key, value in _changed_training(run.pretrained).items()}
    tag = run.options.config_of("asr").tag
    return changed | {"asr_tag": tag} if tag else changed


def _default_tag(run: "Run") -> str:
    changed_data = _changed(plain_settings(asdict(_recipe(run).data)), plain_settings(asdict(run.data)))
    languages = [changed_data.pop(key) for key in ("src_lang", "tgt_lang") if key in changed_data]
    corpus = CORPORA.get(run.corpus_name)
    if languages == [run.data.src_lang] and corpus and corpus.language_pairs:  # `_fr` alone is for English to French
        languages.append(run.data.tgt_lang)
    stem = "_".join([run.method, f"seed{run.seed}", *map(str, languages)])
    if run.parent:
        stem += f"_from_{run.parent.name}"
    return stem + _suffix(changed_data | _changed_training(run) | _changed_start(run))


def _format_1_tag(run: "Run") -> str:
    recipe, start = read_recipe(run.recipe), {}
    if run.pretrained is None or isinstance(run.pretrained, Path):
        start = {"pretrained_asr": run.pretrained} if run.options.pretrained_asr else {}
    elif run.options.config_of("asr") != ConfigOptions():
        start = {"pretrained_asr": run.pretrained.exp}
    own = apply_method(recipe.config, run.method, run.task)
    return f"{run.method}_seed{run.seed}" + migrations.format_1_suffix(
        (recipe.data, run.data), (own, run.config), start
    )


def _holds(experiment: Experiment, run: "Run") -> bool:
    try:
        record = experiment.record()
    except DamagedFile:
        return True  # stage 11 finds out
    if record is None or run.identity.changes_from(record.identity):
        return False
    if record.other_cases(run.data).keys() & run.options.data.keys():  # stage 11 names a case that was not asked for
        return False
    return record.src_lang in (None, run.data.src_lang) and record.tgt_lang in (None, run.data.tgt_lang)


def experiment_of(run: "Run") -> Experiment:
    """Under its own tag, or else the default one. A run that an earlier release began keeps its folder."""

    def tagged(tag: str) -> Experiment:
        return Experiment(run.workdir / "exp" / f"{run.task.name}_{tag}")

    if given := run.options.config_of(run.task.name).tag:
        return tagged(given)
    if run.parent:
        return tagged(_default_tag(run))
    current, old = tagged(_default_tag(run)), tagged(_format_1_tag(run))
    return old if old != current and _holds(old, run) else current


def decode_folder_of(run: "Run") -> Path:
    folder = run.experiment.folder
    suffix = _suffix(_changed(plain_settings(run.own_inference), plain_settings(run.inference)))
    if asr := run.transcriber:
        return folder / f"decode{suffix}_after_{asr.exp.name}{asr.decode_folder.name.removeprefix('decode')}"
    old = folder / migrations.format_1_decoding_name(run.own_inference, run.inference)
    if old.name != "decode" and old.exists():
        return old
    return folder / f"decode{suffix}"
