"""A trained model, loaded: the one way in for everything that uses one."""

import argparse
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

from espnet_dropdim.espnet.tasks import espnet_task  # first, since it imports ESPnet in the quick way

# isort: split
from espnet_dropdim.espnet import versions
from espnet_dropdim.espnet.models import build_model, encoder_ignores_padding
from espnet_dropdim.experiment.trained import read_model_config
from espnet_dropdim.experiment.weights import load_strictly
from espnet_dropdim.nets.faster import use_faster_modules
from espnet_dropdim.nets.int8 import quantise
from espnet_dropdim.support.errors import UserError
from espnet_dropdim.support.precision import autocast, choose_precision
from espnet_dropdim.tasks import Task

Preprocessor = Callable[[str, dict[str, object]], dict[str, object]]  # from an id and its inputs by name

CPU_POSITIONS = 2000  # encoded at once. More gain nothing on a CPU, and the subsampling would work on padding


def load_network(task: str, config: Path, weights: Path) -> tuple[Any, argparse.Namespace]:
    """The network in eval mode, and its training settings. Every weight must be in the file."""
    args = argparse.Namespace(**read_model_config(config) | {"init": None})
    network = build_model(espnet_task(task).build_model, args)
    load_strictly(network, weights)
    return network.eval(), args


@dataclass
class Model:
    task: Task
    network: Any
    args: argparse.Namespace
    compute_dtype: torch.dtype = torch.float32
    int8: bool = False

    @classmethod
    def load(
        cls,
        task: Task,
        config: Path,
        weights: Path,
        device: str = "cpu",
        dtype: str = "float32",
        precision: str = "float32",
    ) -> "Model":
        network, args = load_network(task.name, config, weights)
        network.to(device, getattr(torch, dtype))
        if precision != "int8":
            return cls(task, network, args, choose_precision(precision, torch.device(device)))
        for part in (network.encoder, getattr(network, "decoder", None)):
            if part is not None:
                quantise(part)
        return cls(task, network, args, int8=True)

    @property
    def device(self) -> torch.device:
        return next(self.network.parameters()).device

    def computing(self) -> torch.autocast:
        """The context in which the network runs at the precision that it was loaded for."""
        return autocast(self.device, self.compute_dtype)

    @property
    def tokens(self) -> list[str]:
        """The output vocabulary."""
        return self.args.token_list

    @property
    def sos(self) -> int:
        return self.network.sos

    @property
    def eos(self) -> int:
        return self.network.eos

    @property
    def hop_length(self) -> int:
        """How many of an input's positions make one frame: more than 1 for raw audio."""
        return getattr(self.network.frontend, "hop_length", 1)

    @property
    def decoder(self) -> nn.Module | None:
        """None for a model that was trained with CTC alone."""
        return getattr(self.network, "decoder", None)

    @property
    def needs_another_search(self) -> bool:
        """Whether it is a transducer or a multi-decoder model, each of which has a search of its own in ESPnet."""
        is_transducer = any(name.endswith("joint_network") for name, _ in self.network.named_children())
        return is_transducer or getattr(self.network, "use_multidecoder", False)

    def build_preprocessor(self) -> Preprocessor | None:
        """What ESPnet applies to an input before the network: for MT, the tokeniser."""
        return espnet_task(self.task.name).build_preprocess_fn(self.args, False)

    def load_lm(self, config: Path, weights: Path) -> nn.Module:
        """A language model for the search, on this model's device and at its precision."""
        network, args = load_network("lm", config, weights)
        if len(args.token_list) != len(self.tokens):
            raise UserError(
                f"the language model {weights} has {len(args.token_list)} tokens, and the model that decodes has "
                f"{len(self.tokens)}; train it on the same token list"
            )
        lm = network.lm.to(self.device, next(self.network.parameters()).dtype)
        use_faster_modules(lm)
        if self.int8:
            quantise(lm)
        return lm

    @property
    def ctc(self) -> Any:
        """The CTC layer over the output tokens, where one was trained."""
        return getattr(self.network, self.task.ctc_layer, None)

    @property
    def _ignores_padding(self) -> bool:
        """Whether an input is encoded in a padded batch as it is alone."""
        return encoder_ignores_padding(self.network) and not (self.task.speech and self.network.frontend is not None)

    def _widened(self, x: Tensor) -> Tensor:
        """Repeat the end of a clip that is too short for the encoder's subsampling."""
        frames = versions.check_short_utt(getattr(self.network.encoder, "embed", None), 0)[1]
        missing = frames * self.hop_length - len(x)
        if not self.task.speech or missing <= 0:
            return x
        return torch.cat([x, (x[-1:] if len(x) else x.new_zeros(1, *x.shape[1:])).expand(missing, *x.shape[1:])])

    @torch.no_grad()
    def encode(self, inputs: Sequence[Tensor]) -> list[Tensor]:
        """The encoder's output (time, dim) for each input, the same whatever else is in the batch."""
        device, longest = self.device, max(1, *map(len, inputs))
        size = max(1, CPU_POSITIONS // longest) if device.type == "cpu" else len(inputs)
        size = size if self._ignores_padding else 1
        if len(inputs) > size:
            return [x for start in range(0, len(inputs), size) for x in self.encode(inputs[start : start + size])]
        inputs = [self._widened(x) for x in inputs]
        padded = pad_sequence(inputs, batch_first=True, padding_value=0 if self.task.speech else -1)  # a copy
        output, lengths = self.network.encode(padded.to(device), torch.tensor([len(x) for x in inputs], device=device))
        output = output[0] if isinstance(output, tuple) else output  # with intermediate CTC
        return [row[:length] for row, length in zip(output, lengths.tolist(), strict=True)]
