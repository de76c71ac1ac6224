"""`penalty: auto`: the length bonus that the validation set chooses for a model.

A regulariser changes how long a model's output runs, so one bonus for all rows would favour some of them.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from espnet_dropdim.experiment import formats, migrations
from espnet_dropdim.recipe.layout import Layout
from espnet_dropdim.recipe.recipes import read_recipe
from espnet_dropdim.recipe.run import Run
from espnet_dropdim.support.config import Config
from espnet_dropdim.support.errors import DamagedFile

AUTO = "auto"
CHOICE = "length_bonus.json"  # in the validation set's decoding
# In tenths. The outer ranges are searched only where the best bonus lies at that end of the usual one.
USUAL, BELOW, ABOVE = range(0, 17), range(-10, 0), range(17, 31)


def is_auto(inference: Config) -> bool:
    return str(inference.get("penalty")).lower() == AUTO


def _best(scores: Mapping[float, float]) -> float:
    """Of several that tie, the middle one."""
    tied = sorted(bonus for bonus, score in scores.items() if score == max(scores.values()))
    return tied[len(tied) // 2]


def choose_bonus(score: Callable[[Sequence[float]], dict[float, float]]) -> tuple[float, dict[float, float]]:
    """The best bonus, and the score of each that was tried. `score` takes several at once, and higher is better."""
    scores = score([tenths / 10 for tenths in USUAL])
    further = {min(scores): BELOW, max(scores): ABOVE}.get(_best(scores))
    if further:
        scores |= score([tenths / 10 for tenths in further])
    return _best(scores), dict(sorted(scores.items()))


def write_choice(folder: Path, bonus: float, metric: str, scores: Mapping[float, float]) -> None:
    formats.LENGTH_BONUS.write(folder / CHOICE, {"penalty": bonus, "metric": metric, "validation": scores})


def decoding_settings(layout: Layout) -> Config:
    """The run's, with a number for `auto`. That is known once stage 12 has decoded the validation set."""
    run = layout.run
    if not is_auto(run.inference):
        return run.inference
    path = run.decode_folder / layout.valid_set / CHOICE
    if not (choice := formats.LENGTH_BONUS.read(path)):
        raise FileNotFoundError(f"{path} is missing; run from --stage 12")
    return run.inference | {"penalty": choice["penalty"]}


def _asks_for_a_bonus(run: Run) -> bool:
    given = run.options.config_of("inference")
    return bool(given.config) or "penalty" in given.args


def with_fixed_bonus(run: Run) -> Run:
    """As the same command was decoded before its recipe had `auto`."""
    if not is_auto(run.own_inference):
        return run
    fixed = {"penalty": migrations.format_1_penalty(run.recipe)}
    inference = run.inference if _asks_for_a_bonus(run) else run.inference | fixed
    return replace(run, inference=inference, own_inference=run.own_inference | fixed)


def with_the_bonus_it_was_trained_for(run: Run) -> Run:
    """An experiment from before its recipe had `auto` stays up to date, until its user asks for that."""
    try:
        record = run.experiment.record()
    except DamagedFile:
        return run
    return with_fixed_bonus(run) if record and not is_auto(record.inference or {}) else run


def with_auto_bonus(run: Run) -> Run:
    """Undoes the function above, for a run that is compared with newer ones."""
    recipe_has_auto = is_auto(read_recipe(run.recipe).inference)
    if recipe_has_auto and not _asks_for_a_bonus(run):
        return replace(run, inference=run.inference | {"penalty": AUTO})
    return run
