"""What differs between ASR, MT, ST and language modelling. Everything else is written once against this table."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from enum import IntEnum
from typing import Any

# The keys of encoder_conf and decoder_conf that hold a noise, for each ESPnet class that has a dropdim_ twin.
NOISE_KEYS = ("after_residual", "block_input", "in_attention")
HOSTS = {"transformer": NOISE_KEYS, "conformer": ("after_residual",), "e_branchformer": ("after_residual",)}
OUR_KEYS = (*NOISE_KEYS, "use_sdpa")  # never handed on to ESPnet's class


def can_host(name: str, keys: Iterable[str]) -> bool:
    """Whether the twin of ESPnet's class `name` takes every noise among these keys."""
    return name in HOSTS and all(key in HOSTS[name] for key in keys if key in NOISE_KEYS)


class StageNumber(IntEnum):
    """The numbers are those of ESPnet's asr.sh and st.sh."""

    DATA = 1
    PERTURB = 2
    FEATURES = 3
    FILTER = 4
    TOKENS = 5
    STATS = 10
    TRAIN = 11
    DECODE = 12
    SCORE = 13
    PACK = 14


_MODEL_STAGES = ("filter", "subwords", "stats", "train", "transcripts", "decode", "score", "analysis", "pack")
_TRANSFORMER_NOISES = tuple(f"{side}_conf.{key}" for side in ("encoder", "decoder") for key in NOISE_KEYS)


@dataclass(frozen=True, eq=False)
class Task:
    name: str
    speech: bool  # whether the input is speech, rather than the transcript
    translates: bool  # whether the output is the translation, rather than the transcript
    stages: tuple[str, ...]  # its entries of the table of stages, in order
    options_from: tuple[str, ...]  # whose `--*_config`, `--*_args` and `--*_tag` it takes
    recipe_defaults: Mapping[str, Any] = field(default_factory=dict)  # where a recipe's differ from ESPnet's
    sites: tuple[str, ...] = ("encoder", "decoder")  # where a method can put its noise
    noise_settings: tuple[str, ...] = _TRANSFORMER_NOISES  # the settings that hold a noise
    ctc_layer: str = "ctc"  # the model's attribute that holds a CTC layer over the output tokens
    ctc_weight: str = "ctc_weight"  # that layer's weight in model_conf
    default_ctc_weight: float = 0.0  # ESPnet's
    streams: bool = False  # whether it is a language model, which reads its text as one stream and has no search

    def __reduce__(self) -> tuple[object, tuple[str]]:
        return task_named, (self.name,)

    @property
    def input_name(self) -> str:
        """ESPnet's name for the input in a batch."""
        return "speech" if self.speech else "src_text"

    @property
    def input_type(self) -> str:
        """ESPnet's name for the kind of file that a recipe gives it as the input."""
        return "kaldi_ark" if self.speech else "text"

    @property
    def needs(self) -> set[str]:
        """What a corpus must hold."""
        return {"audio" if self.speech else "transcript", "translation" if self.translates else "transcript"}

    def trains_ctc(self, config: Mapping[str, Any]) -> bool:
        return bool(config.get("model_conf", {}).get(self.ctc_weight, self.default_ctc_weight))


_SPEECH_DEFAULTS = {"fold_length": [800, 150], "normalize": "global_mvn"}

ASR = Task(
    "asr",
    speech=True,
    translates=False,
    stages=("data", "perturb", "features", *_MODEL_STAGES),
    options_from=("asr", "inference"),
    recipe_defaults=_SPEECH_DEFAULTS,
    default_ctc_weight=0.5,
)
MT = Task(
    "mt",
    speech=False,
    translates=True,
    stages=("data", "perturb", *_MODEL_STAGES),
    options_from=("mt", "inference"),
    recipe_defaults={"fold_length": [150, 150]},
)
ST = Task(
    "st",
    speech=True,
    translates=True,
    stages=ASR.stages,
    options_from=("st", "asr", "inference"),  # ASR's are for the run whose encoder it starts from
    recipe_defaults=_SPEECH_DEFAULTS,
    ctc_layer="st_ctc",
    ctc_weight="st_mtlalpha",
)
LM = Task(
    "lm",
    speech=False,
    translates=False,
    stages=("data", "perturb", "filter", "words", "train", "line_losses", "perplexity", "analysis"),
    options_from=("lm",),
    recipe_defaults={"iterator_type": "task"},
    sites=("input", "hidden", "output"),
    noise_settings=("lm_conf.input_dropout", "lm_conf.hidden_dropout", "lm_conf.output_dropout"),
    streams=True,
)
TASKS = {task.name: task for task in (ASR, MT, ST, LM)}


def task_named(name: str) -> Task:
    return TASKS[name]


def task_of_recipe(recipe: str) -> Task:
    """`must_c/st1` is for ST."""
    return TASKS[recipe.rpartition("/")[2].rstrip("0123456789")]


def task_of_config(config: Mapping[str, Any]) -> Task:
    """From a config.yaml that ESPnet wrote, which has every setting of its task but not the task's name."""
    if "lm_conf" in config:
        return LM
    if "src_token_list" not in config:
        return ASR
    return ST if "normalize" in config else MT
