"""A study file, read and checked: recipes × methods × swept values × seeds."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from espnet_dropdim.study.analyses import ANALYSES, Analysis
from espnet_dropdim.study.cells import TEST, VALIDATION, Row
from espnet_dropdim.support.config import SHARE, Config, merge, read_yaml
from espnet_dropdim.support.errors import UserError, check_names

KEYS = (
    *("extends", "title", "description", "recipes", "methods", "baseline"),
    *("sweep", "columns", "seeds", "scored_on", "metric", "options", "analysis", "paper", "next_steps"),
)
ROW_KEYS = ("label", "baseline", "sweep")  # beside `method`; any other key of a row is a setting
_VALIDATION_NAMES = (VALIDATION, "valid", "val")  # not `dev`, which is the test set of some corpora
_SET_BY_THE_STUDY = ("method", "seed", "workdir", "stage", "stop_stage")


@dataclass(frozen=True)
class StudyOptions:
    """What the command line says of a study."""

    study: str  # a shipped study's name, or a file
    workdir: Path = Path("work")
    corpora: Sequence[str] = ()  # each PATH or NAME=PATH
    recipes: Sequence[str] = ()
    seeds: int | None = None
    records: Path | None = None
    machine: Config = field(default_factory=dict)  # these two hold options of `run`, for every run
    settings: Config = field(default_factory=dict)


@dataclass(frozen=True)
class Spec:
    name: str
    folder: Path  # where its file lies
    title: str
    description: str
    recipes: list[tuple[str, Config]]  # each with options of its own
    rows: list[Row]
    baseline: str | None
    sweep: dict[str, list]  # conditions: every method, the baseline too, runs under each
    columns: str | None  # the key of `sweep` whose values stand side by side
    seeds: int
    scored_on: tuple[str, ...]  # of each of these two, the first that a recipe has leads its results
    metrics: tuple[str, ...]
    options: Config
    analyses: list[Analysis]
    paper: dict[str, Config]
    next_steps: Config  # commands to suggest, by what they do

    @property
    def is_tuning(self) -> bool:
        return self.scored_on[0] == VALIDATION

    @property
    def setting_names(self) -> list[str]:
        """Of all that the rows and the sweeps set."""
        return [*self.sweep, *(name for row in self.rows for name in (*row.settings, *row.sweep))]


def find_study(name: str, beside: Path = Path()) -> Path:
    if (beside / name).is_file() or name.lower().endswith((".yaml", ".yml")):
        return beside / name
    shipped = {path.stem: path for path in SHARE.glob("conf/studies/*.yaml")}
    check_names([name], shipped, "study")
    return shipped[name]


def _mapping(value: Any, key: str) -> Config:
    if not isinstance(value or {}, dict):
        raise UserError(f"`{key}` must hold `name: value` lines, not {value!r}")
    return {str(name): item for name, item in (value or {}).items()}


def _options(value: Any, key: str) -> Config:
    options = {name.replace("-", "_"): item for name, item in _mapping(value, key).items()}
    if fixed := [name for name in options if name in _SET_BY_THE_STUDY or name.endswith("_tag")]:
        raise UserError(f"`{key}` cannot hold {fixed[0]}: the study sets it for each run")
    return options | {name: "no" for name in ("src_lang", "tgt_lang") if options.get(name) is False}  # Norwegian


def _sweep(value: Any) -> dict[str, list]:
    sweep = _options(value, "sweep")
    for key, values in sweep.items():
        if not isinstance(values, list) or not values:
            raise UserError(f"`sweep` must give {key} a list of values, such as [0.1, 0.2], not {values!r}")
    return {key: [v for place, v in enumerate(values) if v not in values[:place]] for key, values in sweep.items()}


def _entries(study: Config, key: str) -> list[Config]:
    """Each is a name, or a mapping that has one."""
    value, name = study.get(key), key.removesuffix("s")
    items = value.replace(",", " ").split() if isinstance(value, str) else value
    entries = [{name: item} if isinstance(item, str) else item for item in items] if isinstance(items, list) else []
    if not (entries and all(isinstance(entry, dict) and isinstance(entry.get(name), str) for entry in entries)):
        raise UserError(f"`{key}` must be a list of names, or of mappings with the key `{name}`, not {value!r}")
    return [dict(entry) for place, entry in enumerate(entries) if entry not in entries[:place]]


def _name(value: object) -> str | None:
    return None if value is None else str(value)


def _names(value: object, key: str) -> tuple[str, ...]:
    """From one name, or a list of them."""
    names = value.replace(",", " ").split() if isinstance(value, str) else value or []
    if not isinstance(names, list) or not all(isinstance(name, str) for name in names):
        raise UserError(f"`{key}` must be a name or a list of names, not {value!r}")
    return tuple(names)


def _scored_on(value: object, analyses: Sequence[Analysis]) -> tuple[str, ...]:
    names = tuple(VALIDATION if name.lower() in _VALIDATION_NAMES else name for name in _names(value, "scored_on"))
    if VALIDATION not in names:
        return names or (TEST,)
    if set(names) != {VALIDATION}:
        raise UserError(f"`scored_on` is either {VALIDATION} or names of test sets, not both")
    if measured := [analysis.name for analysis in analyses if analysis.measurements()]:
        raise UserError(f"the analysis {measured[0]} is measured on the test set, which `scored_on: validation` hides")
    return (VALIDATION,)


def _row(entry: Config) -> Row:
    method, label, baseline, sweep = (entry.pop(key, None) for key in ("method", *ROW_KEYS))
    return Row(method, _name(label), _name(baseline), _sweep(sweep), _options(entry, "methods"))


def _analysis(name: str, settings: Config) -> Analysis:
    defaults = asdict(ANALYSES[name]())
    check_names(settings, defaults, f"{name} key")
    for key, value in settings.items():
        if type(value) is not type(defaults[key]) or not value or (isinstance(value, int) and value < 0):
            raise UserError(f"{name}.{key} must be like {defaults[key]}, not {value!r}")
    return ANALYSES[name](**settings)


def _analyses(value: Any) -> list[Analysis]:
    """From a name, a list of names, or a mapping from names to their settings."""
    value = [value] if isinstance(value, str) else value
    given = _mapping(dict.fromkeys(map(str, value)) if isinstance(value, list) else value, "analysis")
    check_names(given, ANALYSES, "analysis")
    return [_analysis(name, _mapping(settings, name)) for name, settings in given.items()]


def _read(path: Path, seen: tuple[Path, ...] = ()) -> Config:
    """With what it extends: `options` merge, and any other key replaces the old one."""
    study = read_yaml(path)
    check_names(study, KEYS, "key")
    if not study.get("extends"):
        return study
    base = find_study(str(study["extends"]), path.parent)
    if base.resolve() in (seen := (*seen, path.resolve())):
        raise UserError(f"`extends` leads back to {base}")
    old = _read(base, seen)
    old.pop("next_steps", None)  # they are about that study's own runs
    return old | study | {"options": merge(*(_options(each.get("options"), "options") for each in (old, study)))}


def read_spec(path: Path) -> Spec:
    try:
        study = _read(path)
        seeds, sweep = study.get("seeds", 1), _sweep(study.get("sweep"))
        if not str(seeds).isdecimal() or int(seeds) < 1:
            raise UserError(f"`seeds` is how many there are, 1 or more, not {seeds!r}")
        check_names(filter(None, [study.get("columns")]), sweep, "`columns`, which names a key of `sweep`,")
        analyses = _analyses(study.get("analysis"))
        return Spec(
            name=path.stem,
            folder=path.parent,
            title=str(study.get("title") or path.stem),
            description=str(study.get("description") or "").strip(),
            recipes=[(entry.pop("recipe"), _options(entry, "recipes")) for entry in _entries(study, "recipes")],
            rows=[_row(entry) for entry in _entries(study, "methods")],
            baseline=_name(study.get("baseline")),
            sweep=sweep,
            columns=study.get("columns"),
            seeds=int(seeds),
            scored_on=_scored_on(study.get("scored_on"), analyses),
            metrics=tuple(name.lower() for name in _names(study.get("metric"), "metric")),
            options=_options(study.get("options"), "options"),
            analyses=analyses,
            paper={key: _mapping(rows, "paper") for key, rows in _mapping(study.get("paper"), "paper").items()},
            next_steps=_mapping(study.get("next_steps"), "next_steps"),
        )
    except UserError as error:
        raise UserError(str(error) if str(error).startswith(str(path)) else f"{path}: {error}") from None
