"""From a study's file and the command line to its cells, each with one run per seed."""

import itertools
import json
import math
import shlex
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from espnet_dropdim.recipe.methods import Method
from espnet_dropdim.recipe.options import option_names, run_options
from espnet_dropdim.recipe.plan import Run, plan, read_recipe, recipe_names
from espnet_dropdim.study.spec import Row, Spec
from espnet_dropdim.support.config import Config
from espnet_dropdim.support.errors import UserError, check_names
from espnet_dropdim.support.files import digest
from espnet_dropdim.tasks import TASKS

MOST_RUNS = 10_000
_MISPLACED = dict.fromkeys(["rate", "max_span", "p", "alpha"], "a method's rate or span is called `value`") | {
    key: f"give it as `inference_args: --{key} …`" for key in ("beam_size", "penalty", "maxlenratio", "ctc_weight")
}


@dataclass(eq=False)
class Cell:
    column: str
    condition: Config  # its values of the study's sweep, but for the one that makes the columns
    row: str
    entry: Row
    swept: Config  # its values of the method's own sweep
    runs: list[Run] = field(repr=False)
    paper: str | None
    baseline: "Cell | None" = None

    @property
    def metric(self) -> str:
        return self.runs[0].task.metric

    @property
    def group(self) -> str:
        return ", ".join(show_setting(key, value) for key, value in self.condition.items())


def show(value: Any) -> str:
    if isinstance(value, list):
        return " ".join(map(show, value))
    return f"{value:.10g}" if isinstance(value, float) else json.dumps(value) if isinstance(value, dict) else str(value)


def show_setting(key: str, value: Any) -> str:
    """A name speaks for itself, and a number needs its key."""
    return value if isinstance(value, str) and value.isidentifier() else f"{key.rpartition('.')[2]} {show(value)}"


def _combinations(sweep: Mapping[str, list]) -> Iterator[Config]:
    return (dict(zip(sweep, values, strict=True)) for values in itertools.product(*sweep.values()))


def _task(recipe: str) -> str:
    return recipe.rstrip("/0123456789").rpartition("/")[2]


def _applies(option: str, task: str) -> bool:
    """A study holds options for several tasks. ST takes ASR's too, for the run that it starts from."""
    owner = "st" if option == "pretrained_asr" else option.partition("_")[0]
    if owner == "inference":
        return not TASKS[task].streams
    return owner not in TASKS or owner == task or (owner, task) == ("asr", "st")


def _combined(layers: Sequence[Config], task: str) -> Config:
    """A later layer wins, but ESPnet's flags add up."""
    options: Config = {}
    for key, value in (item for layer in layers for item in layer.items()):
        if _applies(key, task) and value not in (None, []):
            options[key] = f"{options[key]} {show(value)}" if key.endswith("_args") and key in options else show(value)
    return options


def _as_options(settings: Config, task: str) -> Config:
    """What is no option of `run` is one of ESPnet's settings, such as max_epoch or encoder_conf.dropout_rate."""
    options = {key: value for key, value in settings.items() if key in option_names()}
    flags = []
    for key, value in settings.items():
        if key not in options and key not in ("value", "site"):
            if key in _MISPLACED:
                raise UserError(f"{key} is not a training setting; {_MISPLACED[key]}")
            section, _, inner = key.partition(".")
            flags += [f"--{section}", (f"{inner}=" if inner else "") + json.dumps(value)]
    return _combined([options, {f"{task}_args": shlex.join(flags) or None}], task)


def _method(text: str, own: Config, condition: Config) -> str:
    """`value` and `site` go to the part that adds a noise. Without one, a row's own go to its last part."""
    parts = [Method.parse(part) for part in text.split("+")]
    noisy = [place for place, part in enumerate(parts) if part.has_noise]
    for key, mark in (("value", "="), ("site", "@")):
        if (given := (condition | own if noisy else own).get(key)) is not None:
            if len(noisy) > 1:
                raise UserError(f"{text} has several parts that `{key}` could be for; write each row out, with {mark}")
            part = parts[place := (noisy or [-1])[0]]
            parts[place] = replace(part, **{key: getattr(Method.parse(f"{part.name}{mark}{given}"), key)})
    return "+".join(map(str, parts))


def _recipes(spec: Spec, named: Sequence[str]) -> list[tuple[str, Config]]:
    """`--recipes` gives recipes, or a corpus whose recipes take the place of the study's for the same tasks."""
    chosen = [] if named else spec.recipes
    for name in (name.strip("/").removeprefix("egs2/") for text in named for name in text.replace(",", " ").split()):
        if "/" in name:
            chosen.append((name, {}))
            continue
        check_names([name], {recipe.split("/")[0] for recipe in recipe_names()}, "corpus")
        swapped = [(f"{name}/{_task(recipe)}1", own) for recipe, own in spec.recipes]
        if not (existing := [entry for entry in swapped if entry[0] in recipe_names()]):
            raise UserError(f"{name} has no recipe for this study's tasks")
        chosen += existing
    chosen = [(name.strip("/").removeprefix("egs2/"), own) for name, own in chosen]
    check_names([name for name, _ in chosen], recipe_names(), "recipe")
    return [entry for place, entry in enumerate(chosen) if entry not in chosen[:place]]


def _corpus_paths(given: Sequence[str], corpora: set[str]) -> dict[str, str]:
    """`PATH` is for every corpus, and `NAME=PATH` for one."""
    named = {name: path for name, _, path in (text.partition("=") for text in given) if name in corpora and path}
    plain = [text for text in given if text.partition("=")[0] not in named]
    if len(plain) > 1:
        raise UserError(f"give each --corpus as NAME=PATH, with a name out of: {', '.join(sorted(corpora))}")
    return (dict.fromkeys(corpora, plain[0]) if plain else {}) | named


def _analyses(spec: Spec, task: str) -> tuple[tuple[str, Config], ...]:
    found: list[tuple[str, Config]] = []
    for name, settings in spec.analysis.items():
        if name != "curves" and TASKS[task].streams != (name == "compounding"):
            raise UserError(f"the analysis {name} does not apply to {task}")
        if name == "test_noise":
            found += [(name, {"kind": k, "rate": r}) for k in settings["kinds"] for r in settings["rates"] if r]
        else:
            found.append((name, settings))
    return tuple(found)


def _paper(spec: Spec, run: Run, words: list[str]) -> str | None:
    """Only on the paper's corpus, in its languages."""
    _, own = read_recipe(run.recipe)
    name = run.recipe + ("" if run.data.tgt_lang == own.tgt_lang else f" {run.data.tgt_lang}")
    figure = spec.paper.get(name, {}).get(" ".join(words))
    return None if figure is None else str(figure)


def _link_baselines(spec: Spec, cells: list[Cell]) -> None:
    """A cell is compared with one in its own column and condition."""
    by_place = {(cell.column, cell.group, cell.row): cell for cell in cells}
    if len(by_place) < len(cells):
        raise UserError("two entries of `methods` have the same name; give one a `label`")
    for cell in cells:
        name = cell.entry.baseline or spec.baseline or cells[0].row
        check_names([name], {other.row for other in cells}, "baseline")
        cell.baseline = None if name == cell.row else by_place[cell.column, cell.group, name]


def expand(spec: Spec, workdir: Path, recipes: Sequence[str], corpora: Sequence[str], given: Config) -> list[Cell]:
    """`given` holds the command line's options. Each corpus works in its own folder under `workdir`."""
    chosen = _recipes(spec, recipes)
    paths = _corpus_paths(corpora, {name.split("/")[0] for name, _ in chosen})
    rows = sum(math.prod(map(len, entry.sweep.values())) for entry in spec.rows)
    if (count := len(chosen) * math.prod(map(len, spec.sweep.values())) * rows * spec.seeds) > MOST_RUNS:
        raise UserError(f"this study has {count:,} runs, and the limit is {MOST_RUNS:,}")
    cells = []
    for (recipe, own), condition, entry in itertools.product(chosen, _combinations(spec.sweep), spec.rows):
        task, corpus = _task(recipe), recipe.split("/")[0]
        for swept in _combinations(entry.sweep):
            settings = condition | entry.settings | swept
            layers = [spec.options, given, {"corpus": paths.get(corpus)}, _as_options(own, task)]
            options = _combined([*layers, _as_options(settings, task)], task)
            apart = f"_{digest(options['corpus'])[:6]}" if "corpus" in own | settings else ""
            options["workdir"] = workdir / f"{corpus}{apart}"
            options["method"] = _method(entry.method, entry.settings | swept, condition)
            runs = [plan(recipe, run_options(options | {"seed": seed + 1})) for seed in range(spec.seeds)]
            runs = [replace(run, analyses=_analyses(spec, task)) for run in runs]

            varied = (entry.settings if entry.label is None else {}) | swept
            row = entry.label or _method(entry.method, varied, {})
            extras = [show_setting(k, v) for k, v in varied.items() if entry.label or k not in ("value", "site")]
            row = ", ".join([row, *extras])
            side_by_side = {key: value for key, value in condition.items() if key == spec.columns}
            beside = ", ".join(show_setting(*item) for item in (own | side_by_side).items())
            column = recipe + f" ({beside})" * bool(beside)
            paper = _paper(spec, runs[0], [*map(show, condition.values()), row])
            within = {key: value for key, value in condition.items() if key != spec.columns}
            cells.append(Cell(column, within, row, entry, swept, runs, paper))
    _link_baselines(spec, cells)
    return cells
