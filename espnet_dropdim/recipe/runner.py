"""Runs a recipe's stages in order."""

import contextlib
import os
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from espnet_dropdim.progress import log
from espnet_dropdim.recipe import corpus_stage, prep_stages, score_stages, train_stage
from espnet_dropdim.recipe.espnet_configs import check_settings
from espnet_dropdim.recipe.layout import Layout
from espnet_dropdim.recipe.options import STAGES
from espnet_dropdim.recipe.plan import Run
from espnet_dropdim.recipe.steps import Step, Steps

Results = dict[str, dict[str, Any]]

STEPS: dict[str, Callable[[Layout], Iterator[Step]]] = {
    "data": corpus_stage.data,
    "perturb": prep_stages.perturb,
    "features": prep_stages.features,
    "filter": prep_stages.length_filter,
    "tokens": prep_stages.tokens,
    "stats": prep_stages.stats,
    "decode": score_stages.decode,
    "score": score_stages.score,
}


@contextlib.contextmanager
def _working_in(folder: Path) -> Iterator[None]:
    """Paths in scp files and configs are relative to the work folder, so it can be moved and hold any character."""
    previous = Path.cwd()
    folder.mkdir(parents=True, exist_ok=True)
    os.chdir(folder)
    try:
        yield
    finally:
        os.chdir(previous)


def _make(name: str, title: str, layout: Layout, steps: Steps, skipped: bool) -> None:
    """A stage that the user skipped is still checked, so later ones never read what is out of date."""
    error = f"{title} has not run with these inputs and settings; run from --stage {STAGES[name]}" if skipped else None
    announced = False

    def announcing(step: Step) -> Step:
        def build(folder: Path) -> None:
            nonlocal announced
            if not announced:
                log.info("%s", title)
            announced = True
            step.build(folder)

        return replace(step, build=build)

    built = [steps.ensure(announcing(step), error) for step in STEPS[name](layout)]
    if built and not any(built) and not skipped:
        log.info("%s: up to date", title)


def train_encoder(asr: Run) -> Path | None:
    """Train the ASR run that ST starts from, on the data that ST prepared. Returns its model file."""
    with _working_in(asr.workdir):
        if not Layout(asr).read_record()["can_train_asr"]:
            log.info("ST starts from scratch: an ASR encoder needs transcripts in the training and validation sets")
            return None
    log.info("ST starts from the encoder of %s", asr.exp)
    run_stages(asr, STAGES["filter"], STAGES["train"], wait=True)
    return asr.model_file


def _encoder(layout: Layout) -> Path | None:
    pretrained = layout.run.pretrained
    if isinstance(pretrained, Run):
        return train_encoder(pretrained)
    return pretrained and train_stage.named_encoder(pretrained, layout)


def _check_early(layout: Layout) -> None:
    check_settings(layout)
    if isinstance(pretrained := layout.run.pretrained, Run):
        check_settings(Layout(pretrained))
    elif pretrained:
        train_stage.named_encoder(pretrained, layout)


def run_stages(run: Run, first: int, last: int, wait: bool = False) -> Results | None:
    """Returns each scored set's figures, where the stages reach that far.

    Where another process is training the same experiment, `wait` for it or else refuse.
    """
    with _working_in(run.workdir), Steps() as steps:
        layout = Layout(run)
        for name, number in STAGES.items():
            title = f"stage {number} ({name})"
            if number > last:
                return None
            if name == "stats" and first > STAGES["train"]:
                continue
            if name != "train":
                _make(name, title, layout, steps, skipped=number < first)
            elif number < first:
                train_stage.check_trained(layout)
            else:
                train_stage.train(layout, _encoder(layout), title, wait)
            if name == "data" and first <= STAGES["train"] <= last:
                _check_early(layout)
        return score_stages.publish(layout)
