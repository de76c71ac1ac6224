"""What differs between ASR, MT, ST and language modelling. Everything else is written once against this table."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

# The keys of encoder_conf and decoder_conf that hold a noise, for each ESPnet class that has a dropdim_ twin.
NOISE_KEYS = ("after_residual", "block_input", "in_attention")
HOSTS = {"transformer": NOISE_KEYS, "conformer": ("after_residual",), "e_branchformer": ("after_residual",)}
OUR_KEYS = (*NOISE_KEYS, "use_sdpa")  # never handed on to ESPnet's class


def can_host(name: str, keys: Iterable[str]) -> bool:
    """Whether the twin of ESPnet's class `name` takes every noise among these keys."""
    return name in HOSTS and all(key in HOSTS[name] for key in keys if key in NOISE_KEYS)


@dataclass(frozen=True)
class Task:
    name: str
    speech: bool  # whether the input is speech, rather than the transcript
    translates: bool  # whether the output is the translation, rather than the transcript
    metric: str  # the paper's figure
    ctc_layer: str  # the model's attribute that holds a CTC layer over the output tokens
    ctc_weight: str  # that layer's weight in model_conf
    default_ctc_weight: float = 0.0  # ESPnet's
    streams: bool = False  # whether it is a language model, which reads its text as one stream and has no search

    @property
    def sites(self) -> tuple[str, ...]:
        """Where a method can put its noise."""
        return ("input", "hidden", "output") if self.streams else ("encoder", "decoder")

    @property
    def input_name(self) -> str:
        """ESPnet's name for the input in a batch."""
        return "speech" if self.speech else "src_text"

    def trains_ctc(self, config: dict[str, Any]) -> bool:
        return bool(config.get("model_conf", {}).get(self.ctc_weight, self.default_ctc_weight))


TASKS = {
    task.name: task
    for task in (
        Task(
            "asr",
            speech=True,
            translates=False,
            metric="wer",
            ctc_layer="ctc",
            ctc_weight="ctc_weight",
            default_ctc_weight=0.5,
        ),
        Task("mt", speech=False, translates=True, metric="bleu", ctc_layer="ctc", ctc_weight="ctc_weight"),
        Task("st", speech=True, translates=True, metric="bleu", ctc_layer="st_ctc", ctc_weight="st_mtlalpha"),
        Task("lm", speech=False, translates=False, metric="perplexity", ctc_layer="", ctc_weight="", streams=True),
    )
}
