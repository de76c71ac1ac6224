"""Runs a recipe's stages in order, or says whether they have run."""

from espnet_dropdim.recipe.espnet_configs import check_settings
from espnet_dropdim.recipe.layout import Layout
from espnet_dropdim.recipe.paths import check_paths
from espnet_dropdim.recipe.run import Run
from espnet_dropdim.recipe.stages.table import STAGES, Stage
from espnet_dropdim.recipe.stages.train import named_encoder, needs_encoder
from espnet_dropdim.recipe.steps import Steps
from espnet_dropdim.support.files import working_in
from espnet_dropdim.support.progress import log
from espnet_dropdim.tasks import StageNumber


def _stages(run: Run, first: int, last: int) -> list[Stage]:
    """Those up to `last` that the ones from `first` on rest on. Only training reads the shape files."""
    stages = [STAGES[name] for name in run.task.stages if STAGES[name].number <= last]
    return [stage for stage in stages if stage.number != StageNumber.STATS or first <= StageNumber.TRAIN]


def check_early(run: Run) -> None:
    """What can be said against a run's settings before there is any data."""
    check_paths(run)
    with working_in(run.workdir):
        check_settings(Layout(run))
        if isinstance(run.pretrained, Run):
            check_settings(Layout(run.pretrained))
        elif run.pretrained:
            named_encoder(run.pretrained, run)


def run_stages(run: Run, first: int, last: int, wait: bool = False) -> None:
    """Where another process is training the same experiment, `wait` for it or else refuse."""
    layout = Layout(run)
    with working_in(run.workdir), Steps() as steps:  # the paths in scp files and configs start there
        for stage in _stages(run, first, last):
            if stage.number < first:
                stage.check(layout, steps)
            else:
                stage.run(layout, steps, wait)


def _train_encoder(asr: Run) -> None:
    if needs_encoder(asr):
        log.info("ST starts from the encoder of %s", asr.exp)
        run_stages(asr, StageNumber.FILTER, StageNumber.TRAIN, wait=True)
    else:
        log.info("ST starts from scratch: an ASR encoder needs transcripts in the training and validation sets")


def run_recipe(run: Run) -> None:
    """All that the options ask for, in this process: with the checks of the settings, and ST's ASR run."""
    first, last = run.stages
    if not first <= StageNumber.TRAIN <= last:
        check_paths(run)
        run_stages(run, first, last)
        return
    run_stages(run, first, StageNumber.DATA)  # a mistake in the corpus shows before ESPnet is imported
    check_early(run)
    run_stages(run, max(first, StageNumber.PERTURB), StageNumber.STATS)
    if isinstance(run.pretrained, Run):
        _train_encoder(run.pretrained)
    run_stages(run, StageNumber.TRAIN, last)


def is_done(run: Run, first: int, last: int) -> bool:
    """Whether `run_stages` would find everything up to date. It changes nothing and waits for nothing."""
    layout = Layout(run)
    try:
        return all(stage.is_done(layout, stage.number < first) for stage in _stages(run, first, last))
    except FileNotFoundError:  # a file that a stage rests on is gone, or is just being replaced
        return False
