"""Runs a recipe's stages in order, or says whether they have run."""

import contextlib
import os
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from espnet_dropdim.recipe.espnet_configs import check_settings
from espnet_dropdim.recipe.layout import Layout
from espnet_dropdim.recipe.options import STAGES
from espnet_dropdim.recipe.plan import Run
from espnet_dropdim.recipe.stages import analysis as analysis_stage
from espnet_dropdim.recipe.stages import corpus as corpus_stage
from espnet_dropdim.recipe.stages import language as language_stages
from espnet_dropdim.recipe.stages import prepare as prep_stages
from espnet_dropdim.recipe.stages import score as score_stages
from espnet_dropdim.recipe.stages import train as train_stage
from espnet_dropdim.recipe.stages.pack import pack
from espnet_dropdim.recipe.steps import Step, Steps
from espnet_dropdim.support.progress import log

Results = dict[str, dict[str, Any]]
Stage = Callable[[Layout], Iterator[Step]]

STEPS: dict[str, Stage] = {
    "data": corpus_stage.data,
    "perturb": prep_stages.perturb,
    "features": prep_stages.features,
    "filter": prep_stages.length_filter,
    "tokens": prep_stages.tokens,
    "stats": prep_stages.stats,
    "decode": score_stages.decode,
    "score": score_stages.score,
    "pack": pack,
}
LANGUAGE_STEPS: dict[str, Stage] = STEPS | {
    "tokens": language_stages.tokens,
    "stats": lambda layout: iter(()),
    "decode": language_stages.decode,
    "score": language_stages.score,
}
FILTER, STATS, TRAIN, SCORE = (STAGES[name] for name in ("filter", "stats", "train", "score"))


@contextlib.contextmanager
def working_in(folder: Path) -> Iterator[None]:
    """Paths in scp files and configs are relative to the work folder, so it can be moved and hold any character."""
    previous = Path.cwd()
    folder.mkdir(parents=True, exist_ok=True)
    os.chdir(folder)
    try:
        yield
    finally:
        os.chdir(previous)


def _steps(name: str, layout: Layout) -> Iterator[Step]:
    return (LANGUAGE_STEPS if layout.run.task.streams else STEPS)[name](layout)


def _stages(first: int, last: int) -> dict[str, int]:
    """Those up to `last` that the ones from `first` on rest on."""
    return {name: n for name, n in STAGES.items() if n <= last and not (name == "stats" and first > TRAIN)}


def _make(title: str, wanted: Iterator[Step], steps: Steps, error: str | None = None) -> None:
    """A stage that the user skipped is still checked, with that `error`, so later ones never read what is stale."""
    announced = False

    def announcing(step: Step) -> Step:
        def build(folder: Path) -> None:
            nonlocal announced
            if not announced:
                log.info("%s", title)
            announced = True
            step.build(folder)

        return replace(step, build=build)

    built = [steps.ensure(announcing(step), error) for step in wanted]
    if built and not any(built) and not error:
        log.info("%s: up to date", title)


def needs_encoder(asr: Run) -> bool:
    """Whether the corpus, which stage 1 has read, lets this ASR run be trained for ST to start from."""
    with working_in(asr.workdir):
        return Layout(asr).read_record()["can_train_asr"]


def encoder_file(layout: Layout) -> Path | None:
    pretrained = layout.run.pretrained
    if isinstance(pretrained, Run):
        return pretrained.model_file if needs_encoder(pretrained) else None
    return pretrained and train_stage.named_encoder(pretrained, layout)


def _train(layout: Layout, title: str, wait: bool) -> None:
    if isinstance(asr := layout.run.pretrained, Run):
        if needs_encoder(asr):
            log.info("ST starts from the encoder of %s", asr.exp)
            run_stages(asr, FILTER, TRAIN, wait=True, checked=True)
        else:
            log.info("ST starts from scratch: an ASR encoder needs transcripts in the training and validation sets")
    train_stage.train(layout, encoder_file(layout), title, wait)


def check_early(run: Run) -> None:
    with working_in(run.workdir):
        check_settings(Layout(run))
        if isinstance(run.pretrained, Run):
            check_settings(Layout(run.pretrained))
        elif run.pretrained:
            train_stage.named_encoder(run.pretrained, Layout(run))


def run_stages(run: Run, first: int, last: int, wait: bool = False, checked: bool = False) -> Results | None:
    """Returns each scored set's figures, where the stages reach that far.

    Where another process is training the same experiment, `wait` for it or else refuse.
    """
    results = None
    with working_in(run.workdir), Steps() as steps:
        layout = Layout(run)
        for name, number in _stages(first, last).items():
            title = f"stage {number} ({name})"
            if name != "train":
                error = f"{title} has not run with these inputs and settings; run from --stage {number}"
                _make(title, _steps(name, layout), steps, error if number < first else None)
            elif number < first:
                train_stage.check_trained(layout)
            else:
                _train(layout, title, wait)
            if name == "data" and first <= TRAIN <= last and not checked:
                check_early(run)
            if name == "score":
                results = score_stages.publish(layout)
                _make("analysis", analysis_stage.analyse(layout), steps)
    return results


def is_done(run: Run, first: int, last: int) -> bool:
    """Whether `run_stages` would find everything up to date. It changes nothing and waits for nothing."""
    if not run.workdir.is_dir():
        return False
    with working_in(run.workdir):
        layout = Layout(run)
        try:
            for name, number in _stages(first, last).items():
                if name == "train":
                    if not train_stage.is_trained(layout, encoder_file(layout), number < first):
                        return False
                elif not all(step.is_current(number < first) for step in _steps(name, layout)):
                    return False
            return last < SCORE or (
                (run.exp / "results.json").exists()
                and all(step.is_current(False) for step in analysis_stage.analyse(layout))
            )
        except FileNotFoundError:  # a file that a stage rests on is gone, or is just being replaced
            return False
