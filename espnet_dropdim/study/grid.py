"""A study file: recipes × methods × seeds."""

import argparse
from pathlib import Path

from espnet_dropdim.config import SHARE, read_yaml
from espnet_dropdim.errors import UserError, check_names
from espnet_dropdim.recipe.options import run_options
from espnet_dropdim.recipe.plan import Run, plan
from espnet_dropdim.tasks import TASKS

KEYS = ("description", "recipes", "methods", "seeds", "options")


def find_study(name: str) -> Path:
    if Path(name).is_file() or name.lower().endswith((".yaml", ".yml")):
        return Path(name)
    shipped = {path.stem: path for path in SHARE.glob("conf/studies/*.yaml")}
    check_names([name], shipped, "study")
    return shipped[name]


def _names(study: dict, key: str) -> list[str]:
    value = study.get(key)
    names = value.replace(",", " ").split() if isinstance(value, str) else value
    if not (isinstance(names, list) and names and all(isinstance(name, str) for name in names)):
        raise UserError(f"`{key}` must be a list of names, not {value!r}")
    return list(dict.fromkeys(names))


def _applies(option: str, recipe: str) -> bool:
    """A study holds options for several tasks. ST takes ASR's too, for the run that it starts from."""
    task = recipe.rstrip("/0123456789").rpartition("/")[2]
    owner = "st" if option == "pretrained_asr" else option.partition("_")[0]
    return owner not in TASKS or owner == task or (owner, task) == ("asr", "st")


def read_study(path: Path, args: argparse.Namespace) -> tuple[str, list[Run]]:
    """The description and the runs. Each corpus works in its own folder under `--workdir`."""
    study = read_yaml(path)
    try:
        check_names(study, KEYS, "key")
        seeds, shared = args.seeds or study.get("seeds", 1), study.get("options") or {}
        if not str(seeds).isdecimal() or int(seeds) < 1:
            raise UserError(f"`seeds` is how many there are, 1 or more, not {seeds!r}")
        if not isinstance(shared, dict):
            raise UserError("`options` must map options of `run` to their values")
        shared = {str(key).replace("-", "_"): value for key, value in shared.items()}
        if fixed := [
            key for key in shared if key in ("method", "seed", "workdir", "stage", "stop_stage") or key.endswith("_tag")
        ]:
            raise UserError(f"`options` cannot hold {fixed[0]}: the study sets it for each run")
        shared |= {key: value for key in ("corpus", "ngpu", "nj") if (value := getattr(args, key)) is not None}
        runs = []
        for recipe in _names(study, "recipes"):
            own = {key: value for key, value in shared.items() if _applies(key, recipe)}
            own["workdir"] = args.workdir / recipe.removeprefix("egs2/").split("/")[0]
            for method in _names(study, "methods"):
                runs += [
                    plan(recipe, run_options(own | {"method": method, "seed": seed + 1})) for seed in range(int(seeds))
                ]
    except UserError as error:
        raise UserError(f"{path}: {error}") from None
    return str(study.get("description", "")).strip(), runs
