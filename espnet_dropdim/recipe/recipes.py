"""The recipes under egs2/, as their recipe.yaml files give them."""

from dataclasses import dataclass
from functools import cache

from espnet_dropdim.experiment.data_settings import DataSettings
from espnet_dropdim.recipe.options import DATA_OPTIONS, RunOptions
from espnet_dropdim.support.config import SHARE, Config, merge, read_yaml
from espnet_dropdim.support.errors import UserError, check_names
from espnet_dropdim.tasks import Task, task_of_recipe

_KEYS = ("train_config", "train", "inference_config", "inference", "pretrained_asr")


@dataclass(frozen=True)
class Recipe:
    name: str
    task: Task
    data: DataSettings
    config: Config
    inference: Config
    pretrained_asr: str | None  # the recipe whose `ls` run gives the first encoder


def recipe_names() -> list[str]:
    return sorted(f"{path.parent.parent.name}/{path.parent.name}" for path in SHARE.glob("egs2/*/*/recipe.yaml"))


def plain_name(given: str) -> str:
    """`egs2/must_c/st1/`, as a shell completes it, is `must_c/st1`."""
    return given.strip("/").removeprefix("egs2/")


def _config(settings: Config, section: str) -> Config:
    file = settings.get(f"{section}_config")
    return merge(read_yaml(SHARE / file) if file else {}, settings.get(section, {}))


@cache
def read_recipe(name: str) -> Recipe:
    """Its data settings are spelt as the options of the same names are."""
    check_names([name], recipe_names(), "recipe")
    path = SHARE / "egs2" / name / "recipe.yaml"
    settings = read_yaml(path)
    try:
        check_names(settings, [*_KEYS, *DATA_OPTIONS], "key")
        options = RunOptions().with_options({key: settings.get(key) for key in DATA_OPTIONS})
    except UserError as error:
        raise UserError(f"{path}: {error}") from None
    return Recipe(
        name=name,
        task=task_of_recipe(name),
        data=options.data_over(DataSettings()),
        config=_config(settings, "train"),
        inference=_config(settings, "inference"),
        pretrained_asr=settings.get("pretrained_asr"),
    )


def with_shorter_warm_up(config: Config, share: float) -> Config:
    """On part of the data, the rate still peaks at the same epoch."""
    steps = config.get("scheduler_conf", {}).get("warmup_steps")
    if share == 1 or not isinstance(steps, int | float):
        return config
    return merge(config, {"scheduler_conf": {"warmup_steps": max(1, round(steps * share))}})
