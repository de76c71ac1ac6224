"""A relative path in a run's configs starts at the work folder, which a user at a shell does not expect."""

from pathlib import Path

from espnet_dropdim.experiment.identity import named_files
from espnet_dropdim.recipe.run import Run
from espnet_dropdim.support.config import Config
from espnet_dropdim.support.errors import Problems
from espnet_dropdim.tasks import StageNumber

_FILE_SETTINGS = ("init_param", "non_linguistic_symbols", "rir_scp", "noise_scp", "lm_file", "lm_train_config")


def _missing_files(config: Config, workdir: Path, option: str) -> Problems:
    problems = Problems()
    for key in _FILE_SETTINGS:
        given = config.get(key)
        for item in given if isinstance(given, list) else [given]:
            path = Path(str(item).partition(":")[0] if key == "init_param" else str(item))
            if item is None or str(item).lower() == "none" or path.is_absolute() or (workdir / path).exists():
                continue
            way_out = f"Give {path.absolute()}" if named_files({key: item}, Path()) else "Give its absolute path"
            problems.add(
                f"{key} {path}",
                f"there is no {workdir / path}. A relative path in {option} or in a config starts at the work "
                f"folder. {way_out}",
            )
    return problems


def check_paths(run: Run) -> None:
    """Of the files that the run's stages will need. Call it in the folder that the command was given in."""
    (first, last), problems = run.stages, Problems()
    if first <= StageNumber.TRAIN <= last and not run.experiment.checkpoint.exists():
        problems += _missing_files(run.config, run.workdir, f"--{run.task.name}_args")
    if last >= StageNumber.DECODE:
        problems += _missing_files(run.inference, run.workdir, "--inference_args")
    problems.raise_any()
