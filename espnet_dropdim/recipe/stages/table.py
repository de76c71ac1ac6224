"""The table of stages. A task lists the entries that it runs."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from espnet_dropdim.recipe.layout import Layout
from espnet_dropdim.recipe.stages import (
    analysis,
    cascade,
    corpus,
    decode,
    features,
    language,
    pack,
    prepare,
    score,
    train,
)
from espnet_dropdim.recipe.steps import Step, Steps
from espnet_dropdim.support.progress import log
from espnet_dropdim.tasks import StageNumber


@dataclass(frozen=True)
class Stage:
    number: StageNumber

    @property
    def title(self) -> str:
        return f"stage {self.number:d} ({self.number.name.lower()})"

    def run(self, layout: Layout, steps: Steps, wait: bool) -> None:
        """`wait` says whether to wait for another process that trains the same experiment, or to refuse."""
        raise NotImplementedError

    def check(self, layout: Layout, steps: Steps) -> None:
        """For a stage that the user skipped: refuse if it is out of date, so that no later one reads stale files."""
        raise NotImplementedError

    def is_done(self, layout: Layout, skipped: bool) -> bool:
        """Whether `run`, or for a skipped stage `check`, would find it up to date. It changes nothing."""
        raise NotImplementedError


@dataclass(frozen=True)
class FolderStage(Stage):
    """A stage whose steps each make a folder."""

    steps: Callable[[Layout], Iterator[Step]]

    def run(self, layout: Layout, steps: Steps, wait: bool) -> None:
        built: list[Path] = []

        def announced(step: Step) -> Step:
            def build(folder: Path) -> None:
                if not built:
                    log.info("%s", self.title)
                built.append(folder)
                step.build(folder)

            return replace(step, build=build)

        outcomes = [steps.ensure(announced(step)) for step in self.steps(layout)]
        if outcomes and not built:
            log.info("%s: up to date", self.title)

    def check(self, layout: Layout, steps: Steps) -> None:
        error = f"{self.title} has not run with these inputs and settings; run from --stage {self.number:d}"
        for step in self.steps(layout):
            steps.ensure(step, error)

    def is_done(self, layout: Layout, skipped: bool) -> bool:
        return all(step.is_current(skipped) for step in self.steps(layout))


class DataStage(FolderStage):
    def run(self, layout: Layout, steps: Steps, wait: bool) -> None:
        super().run(layout, steps, wait)
        corpus.watch_text_by_content(layout)


class TrainStage(Stage):
    def run(self, layout: Layout, steps: Steps, wait: bool) -> None:
        train.train(layout, self.title, wait)

    def check(self, layout: Layout, steps: Steps) -> None:
        train.check_trained(layout)

    def is_done(self, layout: Layout, skipped: bool) -> bool:
        return train.is_trained(layout, skipped)


class ScoreStage(FolderStage):
    """It also stores the scores as the experiment's own, where the run chooses its decoding."""

    def run(self, layout: Layout, steps: Steps, wait: bool) -> None:
        super().run(layout, steps, wait)
        score.publish(layout, layout.run.decoding)

    def is_done(self, layout: Layout, skipped: bool) -> bool:
        return super().is_done(layout, skipped) and score.is_published(layout)


class AnalysisStage(FolderStage):
    title = "analysis"


STAGES: dict[str, Stage] = {
    "data": DataStage(StageNumber.DATA, corpus.data),
    "perturb": FolderStage(StageNumber.PERTURB, prepare.perturb),
    "features": FolderStage(StageNumber.FEATURES, features.features),
    "filter": FolderStage(StageNumber.FILTER, prepare.length_filter),
    "subwords": FolderStage(StageNumber.TOKENS, prepare.subwords),
    "words": FolderStage(StageNumber.TOKENS, language.words),
    "stats": FolderStage(StageNumber.STATS, prepare.stats),
    "train": TrainStage(StageNumber.TRAIN),
    "transcripts": FolderStage(StageNumber.DECODE, cascade.transcripts),
    "decode": FolderStage(StageNumber.DECODE, decode.decode),
    "line_losses": FolderStage(StageNumber.DECODE, language.line_losses),
    "score": ScoreStage(StageNumber.SCORE, score.score),
    "perplexity": ScoreStage(StageNumber.SCORE, language.perplexity),
    "analysis": AnalysisStage(StageNumber.SCORE, analysis.analyse),
    "pack": FolderStage(StageNumber.PACK, pack.pack),
}
