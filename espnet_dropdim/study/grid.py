"""From a study's file and the command line to its cells, each with one run per seed."""

import itertools
import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from espnet_dropdim.data.corpora import CORPORA
from espnet_dropdim.experiment.folder import Experiment
from espnet_dropdim.recipe.length_bonus import is_auto, with_auto_bonus
from espnet_dropdim.recipe.methods import Method
from espnet_dropdim.recipe.options import OPTIONS, RunOptions, applies_to
from espnet_dropdim.recipe.plan import cascade, plan
from espnet_dropdim.recipe.recipes import plain_name, read_recipe, recipe_names
from espnet_dropdim.recipe.run import Decoding, Measurement, Run
from espnet_dropdim.scoring.outputs import metric_names
from espnet_dropdim.study.cells import TEST, Cell, Row
from espnet_dropdim.study.labels import Labeller, added_to, show, show_setting
from espnet_dropdim.study.spec import Spec, StudyOptions
from espnet_dropdim.support.config import Config, nested
from espnet_dropdim.support.errors import UserError, check_names
from espnet_dropdim.support.files import digest
from espnet_dropdim.tasks import MT, ST, TASKS, StageNumber, Task, task_of_recipe

MOST_RUNS = 10_000
METHOD_KEYS = ("value", "site")
CASCADE = "cascade"  # a row of an ST recipe that is the corpus's ASR model, and then its MT model
_MISPLACED = dict.fromkeys(["rate", "max_span", "p", "alpha"], "a method's rate or span is called `value`") | {
    key: f"give it as `inference_args: --{key} …`" for key in ("beam_size", "penalty", "maxlenratio", "ctc_weight")
}


def _combinations(sweep: Mapping[str, list]) -> Iterator[Config]:
    return (dict(zip(sweep, values, strict=True)) for values in itertools.product(*sweep.values()))


def _with_options(options: RunOptions, given: Config, task: Task) -> RunOptions:
    """A study holds options for several tasks, and each run takes those of its own."""
    return options.with_options({name: value for name, value in given.items() if applies_to(name, task)})


def _with_settings(options: RunOptions, settings: Config, task: Task) -> RunOptions:
    """What is no option of `run` is one of ESPnet's settings, such as max_epoch or encoder_conf.dropout_rate."""
    given = {name: value for name, value in settings.items() if name in OPTIONS}
    if given.get("pretrained_asr", "") is None:
        given["pretrained_asr"] = "none"
    options = _with_options(options, given, task)
    for key, value in settings.items():
        if key in _MISPLACED:
            raise UserError(f"{key} is not a training setting; {_MISPLACED[key]}")
        if key not in (*OPTIONS, *METHOD_KEYS, CASCADE):
            options = options.with_overlay(task.name, nested(key, value))
    return options


def _method(text: str, own: Config, condition: Config) -> str:
    """`value` and `site` go to the part that adds a noise. Without one, a row's own go to its last part."""
    parts = [Method.parse(part) for part in text.split("+")]
    noisy = [place for place, part in enumerate(parts) if part.has_noise]
    given, place = (condition | own, noisy[0]) if noisy else (own, -1)
    for key, mark in (("value", "="), ("site", "@")):
        if given.get(key) is None:
            continue
        if len(noisy) > 1:
            raise UserError(f"{text} has several parts that `{key}` could be for; write each row out, with {mark}")
        parsed = Method.parse(f"{parts[place].name}{mark}{given[key]}")
        parts[place] = replace(parts[place], **{key: getattr(parsed, key)})
    return "+".join(map(str, parts))


def _recipes(spec: Spec, named: Sequence[str]) -> list[tuple[str, Config]]:
    """`--recipes` gives recipes, or a corpus whose recipes take the place of the study's for the same tasks."""
    own = [(plain_name(name), settings) for name, settings in spec.recipes]
    chosen = [] if named else own
    for name in map(plain_name, " ".join(named).replace(",", " ").split()):
        if "/" in name:
            chosen.append((name, {}))
            continue
        check_names([name], {recipe.partition("/")[0] for recipe in recipe_names()}, "corpus")
        swapped = [(f"{name}/{recipe.partition('/')[2]}", settings) for recipe, settings in own]
        if not (existing := [entry for entry in swapped if entry[0] in recipe_names()]):
            raise UserError(f"{name} has no recipe for this study's tasks")
        chosen += existing
    check_names([name for name, _ in chosen], recipe_names(), "recipe")
    return [entry for place, entry in enumerate(chosen) if entry not in chosen[:place]]


def _corpus_paths(given: Sequence[str], corpora: set[str]) -> dict[str, str]:
    """`PATH` is for every corpus, and `NAME=PATH` for one."""
    paths: dict[str | None, str] = {}
    for text in given:
        name, _, path = text.partition("=")
        key, path = (name, path) if name in corpora and path else (None, text)
        if paths.setdefault(key, path) != path:
            raise UserError(f"give one --corpus NAME=PATH for each name out of: {', '.join(sorted(corpora))}")
    return {name: chosen for name in corpora if (chosen := paths.get(name, paths.get(None)))}


def _check_that_settings_apply(spec: Spec, recipes: Sequence[str]) -> None:
    """A row that differs only in an option of another task would be shown as a training of its own."""
    tasks = {task_of_recipe(recipe) for recipe in recipes}
    if CASCADE in spec.setting_names:
        tasks.add(MT)
    for name in spec.setting_names:
        if name in OPTIONS and not any(applies_to(name, task) for task in tasks):
            raise UserError(f"{name} applies to none of this study's recipes, so it would change no run")


def _measurements(spec: Spec, task: Task) -> tuple[Measurement, ...]:
    for analysis in spec.analyses:
        if task.name not in analysis.tasks:
            raise UserError(f"the analysis {analysis.name} does not apply to {task.name}")
    return tuple(measurement for analysis in spec.analyses for measurement in analysis.measurements())


def _metrics_of(run: Run) -> Sequence[str]:
    return [run.metric] if run.task.streams else metric_names(run.task.translates, run.output_case)


def _metric(spec: Spec, run: Run) -> str:
    """The first of the study's that this task has, or else the recipe's own."""
    return next((name for name in spec.metrics if name in _metrics_of(run)), run.metric)


def _paper(spec: Spec, run: Run, words: list[str]) -> str | None:
    """Only for the paper's corpus and metric, in its languages and its form of the text."""
    own = read_recipe(run.recipe).data
    if run.data.cases != own.cases or spec.is_tuning or _metric(spec, run) != run.metric:
        return None
    name = run.recipe if run.data.tgt_lang == own.tgt_lang else f"{run.recipe} {run.data.tgt_lang}"
    figure = spec.paper.get(name, {}).get(" ".join(words))
    return None if figure is None else str(figure)


def _full_name(entry: Row, swept: Config) -> str:
    if entry.label:
        return ", ".join([entry.label, *(show_setting(key, value) for key, value in swept.items())])
    varied = entry.settings | swept
    extras = [show_setting(key, value) for key, value in varied.items() if key not in METHOD_KEYS]
    return ", ".join([_method(entry.method, varied, {}), *extras])


def _row_label(spec: Spec, entry: Row, swept: Config, labeller: Labeller) -> str:
    varied = entry.settings | swept
    labels = labeller.settings(varied, entry.sweep)
    if entry.label:
        name = f"{entry.label} {show(swept['value'])}" if "value" in swept else entry.label
        return ", ".join([name, *(labels[key] for key in swept if key != "value")])
    method, first = _method(entry.method, varied, {}), spec.rows[0]
    if swept and not (first.sweep or first.settings):
        method = added_to(method, _method(first.method, {}, {}))
    return ", ".join([method, *(label for key, label in labels.items() if key not in METHOD_KEYS)])


def _cascade_recipes(recipe: str) -> list[str]:
    halves = [f"{recipe.partition('/')[0]}/{task}1" for task in ("asr", "mt")]
    if task_of_recipe(recipe) is not ST or not set(halves) <= set(recipe_names()):
        raise UserError(f"a cascade is a row of an ST recipe whose corpus has ASR and MT recipes too, unlike {recipe}")
    return halves


def _cell(
    spec: Spec, recipe: str, own: Config, base: Mapping[Task, RunOptions], condition: Config, entry: Row, swept: Config
) -> Cell:
    """`own` are the recipe's settings in the study file, and `base` the options that all its cells share."""
    settings = condition | entry.settings | swept

    def runs_of(name: str) -> list[Run]:
        task = task_of_recipe(name)
        options = _with_settings(_with_settings(base[task], own, task), settings, task)
        options = replace(options, method=_method(entry.method, entry.settings | swept, condition))
        if corpus := (own | settings).get("corpus"):  # it gets a work folder of its own
            options = replace(options, workdir=Path(f"{options.workdir}_{digest(show(corpus))[:6]}"))
        return [plan(name, replace(options, seed=seed)) for seed in range(1, spec.seeds + 1)]

    if (own | settings).get(CASCADE):
        asr, mt = _cascade_recipes(recipe)
        runs = list(map(cascade, runs_of(asr), runs_of(mt)))
    else:
        runs = runs_of(recipe)
    runs = [replace(run, measurements=_measurements(spec, run.task)) for run in runs]

    labeller, full_name = Labeller(spec.setting_names), _full_name(entry, swept)
    condition_labels = labeller.settings(condition, spec.sweep)
    beside = [show_setting(key, value) for key, value in own.items() if key != spec.columns]
    if spec.columns:
        beside.append(condition_labels.pop(spec.columns))
    return Cell(
        column=f"{recipe} ({', '.join(beside)})" if beside else recipe,
        condition={key: value for key, value in condition.items() if key != spec.columns},
        condition_labels=condition_labels,
        row=_row_label(spec, entry, swept, labeller),
        full_name=full_name,
        entry=entry,
        swept=swept,
        swept_labels=labeller.settings(swept, entry.sweep),
        runs=runs,
        metric=_metric(spec, runs[0]),
        scored_on=spec.scored_on,
        paper=_paper(spec, runs[0], [*map(show, condition.values()), full_name]),
    )


def _in_own_folder(run: Run, suffix: str) -> Run:
    moved = plan(run.recipe, replace(run.options, workdir=Path(f"{run.options.workdir}_{suffix}")))
    moved = replace(moved, measurements=run.measurements)
    return cascade(_in_own_folder(run.transcriber, suffix), moved) if run.transcriber else moved


def _part_language_pairs(cells: Sequence[Cell]) -> None:
    """A work folder holds one pair of a corpus whose sets are not named by pair, so further pairs get their own."""
    first_pairs: dict[object, str] = {}
    for cell in cells:
        run = cell.runs[0]
        if run.task.streams or CORPORA[run.corpus_name].language_pairs:
            continue
        pair = f"{run.data.src_lang}-{run.data.tgt_lang}"
        if first_pairs.setdefault(run.workdir, pair) != pair:
            cell.runs = [_in_own_folder(run, pair) for run in cell.runs]


def _check_one_metric_a_column(cells: Sequence[Cell]) -> None:
    metrics: dict[str, str] = {}
    for cell in cells:
        if metrics.setdefault(cell.column, cell.runs[0].metric) != cell.runs[0].metric:
            raise UserError(
                f"{cell.column} would mix cased sacreBLEU with lower-cased BLEU in one column; "
                "give each `tgt_case` its own entry of `recipes`, or sweep it with `columns: tgt_case`"
            )


def _decode_alike(cells: Sequence[Cell], to_train: bool) -> None:
    """Runs from before `penalty: auto` keep their fixed bonus only in a study that has no newer run."""
    runs = [run for cell in cells for run in cell.runs]
    if any(is_auto(run.own_inference) and (to_train or run.experiment.folder.exists()) for run in runs):
        for cell in cells:
            cell.runs = [with_auto_bonus(run) for run in cell.runs]


def _check_that_metrics_apply(spec: Spec, cells: Sequence[Cell]) -> None:
    check_names(spec.metrics, {name for cell in cells for name in _metrics_of(cell.runs[0])}, "metric")


def _keep_labels_apart(cells: Sequence[Cell]) -> None:
    """Rows whose short labels would be the same keep their full names."""
    counts = Counter((cell.column, cell.group, cell.row) for cell in cells)
    for cell in cells:
        if counts[cell.column, cell.group, cell.row] > 1:
            cell.row = cell.full_name


def _link_baselines(spec: Spec, cells: Sequence[Cell]) -> None:
    """A cell is compared with one in its own column and condition."""
    by_place = {(cell.column, cell.group, cell.row): cell for cell in cells}
    if len(by_place) < len(cells):
        raise UserError("two entries of `methods` have the same name; give one a `label`")
    labels = {cell.full_name: cell.row for cell in cells} | {cell.row: cell.row for cell in cells}
    for cell in cells:
        name = cell.entry.baseline or spec.baseline or cells[0].row
        check_names([name], labels, "baseline")
        cell.baseline = None if labels[name] == cell.row else by_place[cell.column, cell.group, labels[name]]


def _link_same_runs(cells: Sequence[Cell]) -> None:
    """By design, a row without a noise is the same run under every `value` and `site` of the study's sweep."""
    earlier: dict[object, Cell] = {}
    for cell in cells:
        run = cell.runs[0]
        of_the_noise = show({key: cell.condition.get(key) for key in METHOD_KEYS})
        twin = earlier.setdefault((cell.column, of_the_noise, run.workdir, run.fingerprint), cell)
        cell.same_as = None if twin is cell else twin


def _say_which_decodings_count(cells: Sequence[Cell]) -> None:
    """A study never replaces a model's chosen decoding. Of several that it tries, the report chooses one later."""
    decodings: dict[Experiment, set[object]] = {}
    for run in (run for cell in cells for run in cell.runs):
        decodings.setdefault(run.experiment, set()).add(run.decode_folder)
    for cell in cells:
        one_of_several = len(decodings[cell.runs[0].experiment]) > 1
        decoding = Decoding.TRIED if one_of_several else Decoding.CHOSEN_UNLESS_ANOTHER_IS
        cell.runs = [replace(run, decoding=decoding) for run in cell.runs]


def expand(spec: Spec, given: StudyOptions, first_stage: int) -> list[Cell]:
    """Each corpus works in its own folder under the study's."""
    chosen = _recipes(spec, given.recipes)
    if given.recipes:  # another corpus names its sets otherwise
        spec = replace(spec, scored_on=(*spec.scored_on, TEST))
    own_recipes = [plain_name(name) for name, _ in spec.recipes if plain_name(name) in recipe_names()]
    _check_that_settings_apply(spec, [*own_recipes, *(name for name, _ in chosen)])
    paths = _corpus_paths(given.corpora, {name.partition("/")[0] for name, _ in chosen})
    rows = sum(math.prod(map(len, entry.sweep.values())) for entry in spec.rows)
    if (count := len(chosen) * math.prod(map(len, spec.sweep.values())) * rows * spec.seeds) > MOST_RUNS:
        raise UserError(f"this study has {count:,} runs, and the limit is {MOST_RUNS:,}")
    cells = []
    for recipe, own in chosen:
        corpus = recipe.partition("/")[0]
        shared = RunOptions(workdir=given.workdir / corpus, stage=first_stage, code_folders=(spec.folder,))
        base = dict.fromkeys(TASKS.values(), shared)
        for layer in (spec.options, given.machine, given.settings, {"corpus": paths.get(corpus)}):
            base = {task: _with_options(options, layer, task) for task, options in base.items()}
        for condition, entry in itertools.product(_combinations(spec.sweep), spec.rows):
            cells += [_cell(spec, recipe, own, base, condition, entry, swept) for swept in _combinations(entry.sweep)]
    _part_language_pairs(cells)
    _check_one_metric_a_column(cells)
    _decode_alike(cells, to_train=first_stage == StageNumber.DATA)
    if not given.recipes:
        _check_that_metrics_apply(spec, cells)
    _keep_labels_apart(cells)
    _link_baselines(spec, cells)
    _link_same_runs(cells)
    _say_which_decodings_count(cells)
    return cells
