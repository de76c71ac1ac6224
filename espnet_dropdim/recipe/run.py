"""One run of a recipe, with every setting resolved and every folder named."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from enum import Enum, auto
from functools import cached_property
from pathlib import Path

from espnet_dropdim.experiment.data_settings import DataSettings
from espnet_dropdim.experiment.folder import Experiment
from espnet_dropdim.experiment.identity import Identity, plain_settings, training_defaults
from espnet_dropdim.recipe import names
from espnet_dropdim.recipe.options import Machine, RunOptions
from espnet_dropdim.recipe.parent import Parent
from espnet_dropdim.scoring.outputs import metric_names
from espnet_dropdim.support.config import Config
from espnet_dropdim.support.files import digest
from espnet_dropdim.tasks import StageNumber, Task


class Decoding(Enum):
    """Whether a run's decoding settings and scores become the model's own, which `infer` and `export` use."""

    CHOSEN = auto()
    CHOSEN_UNLESS_ANOTHER_IS = auto()
    TRIED = auto()


@dataclass(frozen=True)
class Measurement:
    """Something that a study measures on a run after stage 13."""

    name: str
    settings: Config
    measure: Callable[..., Config]  # is given the run's layout, a scratch folder, and the settings by name


@dataclass(frozen=True, eq=False)
class Run:
    recipe: str
    task: Task
    options: RunOptions
    workdir: Path
    corpus_path: Path | None
    method: str
    seed: int
    data: DataSettings
    config: Config
    inference: Config
    own_inference: Config  # the recipe's
    pretrained: "Run | Path | None"  # where an ST encoder starts from
    parent: Parent | None  # the model that it fine-tunes
    code_folders: tuple[Path, ...]  # where the module of a user's own noise may lie, beside Python's own path
    identity: Identity  # without the content of its inputs, which the data stages have yet to make
    named_settings: frozenset[str]  # the dotted keys, or sections of them, that the options ask for
    inherited: frozenset[str]  # the regularisers that come from the config, and not from the method
    decoding: Decoding = Decoding.CHOSEN
    measurements: tuple[Measurement, ...] = ()
    transcriber: "Run | None" = None  # in a cascade, the ASR run whose output this MT run translates

    @cached_property
    def experiment(self) -> Experiment:
        return names.experiment_of(self)

    @cached_property
    def decode_folder(self) -> Path:
        return names.decode_folder_of(self)

    @property
    def stages(self) -> tuple[int, int]:
        """The first and the last that the options ask for."""
        first, last = self.options.stage, self.options.stop_stage
        return first, max(first, StageNumber.SCORE) if last is None else last

    @property
    def output_case(self) -> str:
        return self.data.tgt_case if self.task.translates else self.data.src_case

    @property
    def metric(self) -> str:
        """The headline figure, which a study reports and tests."""
        return "perplexity" if self.task.streams else metric_names(self.task.translates, self.output_case)[0]

    @property
    def corpus_name(self) -> str:
        return self.recipe.partition("/")[0]

    @property
    def max_epoch(self) -> int:
        return (training_defaults(self.task) | self.identity.settings)["max_epoch"]

    @property
    def machine(self) -> Machine:
        return self.options.machine

    @property
    def exp(self) -> Path:
        """The experiment's folder as ESPnet's configs and our messages spell it."""
        return self.experiment.folder.relative_to(self.workdir)

    @property
    def fingerprint(self) -> str:
        """Of what is asked for: the training and its decoding."""
        transcripts = [self.transcriber.fingerprint] if self.transcriber else []
        return digest([self.identity.fingerprint, plain_settings(self.inference), *transcripts])

    def on(self, machine: Machine) -> "Run":
        """The same run, as a job on that machine."""
        pretrained = self.pretrained.on(machine) if isinstance(self.pretrained, Run) else self.pretrained
        return replace(self, options=replace(self.options, machine=machine), pretrained=pretrained)
