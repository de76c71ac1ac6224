"""A trained model, loaded: the one way in for everything that uses one."""

import argparse
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence
from torch.overrides import TorchFunctionMode
from typeguard import suppress_type_checks

from espnet_dropdim.espnet.tasks import espnet_task  # first, since it imports ESPnet in the quick way

# isort: split
from espnet_dropdim.espnet import versions
from espnet_dropdim.espnet.models import EncoderDecoder, build_model
from espnet_dropdim.espnet.padding import encodes_batches_exactly
from espnet_dropdim.experiment.trained import read_model_config
from espnet_dropdim.experiment.weights import load_strictly
from espnet_dropdim.nets.faster import use_faster_modules
from espnet_dropdim.nets.frozen import freeze
from espnet_dropdim.nets.int8 import quantise
from espnet_dropdim.support.errors import UserError
from espnet_dropdim.support.precision import autocast, choose_precision
from espnet_dropdim.tasks import Task

Preprocessor = Callable[[str, dict[str, object]], dict[str, object]]  # from an id and its inputs by name

CPU_POSITIONS = 2000  # encoded at once. More gain nothing on a CPU, and the subsampling would work on padding


class _WithoutInitialisation(TorchFunctionMode):
    """Draws no random numbers for parameters that a file is about to overwrite."""

    def __torch_function__(self, func: Callable, types: object, args: tuple = (), kwargs: dict | None = None) -> object:
        kwargs = kwargs or {}
        if func in (nn.init.kaiming_uniform_, nn.init.normal_) and isinstance(kwargs.get("tensor"), nn.Parameter):
            return kwargs["tensor"]
        return func(*args, **kwargs)


def load_network(task: str, config: Path, weights: Path) -> tuple[Any, argparse.Namespace]:
    """The network in eval mode, and its training settings. Every weight must be in the file."""
    args = argparse.Namespace(**read_model_config(config) | {"init": None})
    build = espnet_task(task).build_model
    with _WithoutInitialisation(), suppress_type_checks():  # the settings passed them in training
        network = build_model(build, args)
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
        # Beside 8-bit products, the convolutions and attention take the fastest of the other formats.
        compute_dtype = choose_precision("auto" if precision == "int8" else precision, torch.device(device))
        model = cls(task, network, args, compute_dtype, int8=precision == "int8")
        for part in (network.encoder, model.decoder):
            if part is not None:
                model.freeze(part)
        if model.ctc is not None:
            use_faster_modules(model.ctc)
            model.freeze(model.ctc)
        return model

    def freeze(self, part: nn.Module) -> None:
        """Give a network's linear layers the fastest form for decoding at this model's precision."""
        if self.int8:
            quantise(part)
        else:
            freeze(part, self.dtype if self.compute_dtype == torch.float32 else self.compute_dtype)

    @property
    def dtype(self) -> torch.dtype:
        return next(self.network.parameters()).dtype

    @property
    def device(self) -> torch.device:
        return next(self.network.parameters()).device

    def computing(self) -> AbstractContextManager[None]:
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
        with suppress_type_checks():
            return espnet_task(self.task.name).build_preprocess_fn(self.args, False)

    def load_lm(self, config: Path, weights: Path) -> nn.Module:
        """A language model for the search, on this model's device."""
        network, args = load_network("lm", config, weights)
        if len(args.token_list) != len(self.tokens):
            raise UserError(
                f"the language model {weights} has {len(args.token_list)} tokens, and the model that decodes has "
                f"{len(self.tokens)}; train it on the same token list"
            )
        return network.lm.to(self.device, self.dtype)

    @property
    def ctc(self) -> Any:
        """The CTC layer over the output tokens, where one was trained."""
        return getattr(self.network, self.task.ctc_layer, None)

    def _widened(self, x: Tensor) -> Tensor:
        """Repeat the end of a clip that is too short for the encoder's subsampling."""
        frames = versions.check_short_utt(getattr(self.network.encoder, "embed", None), 0)[1]
        missing = frames * self.hop_length - len(x)
        if not self.task.speech or missing <= 0:
            return x
        return torch.cat([x, (x[-1:] if len(x) else x.new_zeros(1, *x.shape[1:])).expand(missing, *x.shape[1:])])

    def _on_device(self, inputs: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
        """Padded as ESPnet pads them, and their lengths. That is a copy, which ESPnet may change in place."""
        padded = pad_sequence(list(inputs), batch_first=True, padding_value=0 if self.task.speech else -1)
        lengths = torch.tensor([len(x) for x in inputs])
        if not (isinstance(self.network, EncoderDecoder) and self.network.takes_host_lengths):
            lengths = lengths.to(self.device)
        return padded.to(self.device, non_blocking=True), lengths

    def _features(self, samples: Tensor) -> Tensor:
        """Of one clip alone, since a front end's last frames would read the padding of a batch."""
        features, lengths = self.network._extract_feats(*self._on_device([samples]))
        if self.network.normalize is not None:
            features, lengths = self.network.normalize(features, lengths)
        return features[0]

    def _encode_together(self, inputs: Sequence[Tensor]) -> list[Tensor]:
        if len(inputs) > 1 and self.task.speech and self.network.frontend is not None:
            output, lengths, _ = self.network.encoder(*self._on_device([self._features(x) for x in inputs]))
        else:
            output, lengths = self.network.encode(*self._on_device(inputs))
        output = output[0] if isinstance(output, tuple) else output  # with intermediate CTC
        return [row[:length] for row, length in zip(output.to(self.dtype), lengths.tolist(), strict=True)]

    def _encoded_at_once(self, inputs: Sequence[Tensor]) -> int:
        if not encodes_batches_exactly(self.network):
            return 1
        if self.device.type != "cpu":
            return len(inputs)
        return max(1, CPU_POSITIONS * self.hop_length // max(1, *map(len, inputs)))

    @torch.no_grad()
    def encode(self, inputs: Sequence[Tensor]) -> list[Tensor]:
        """The encoder's output (time, dim) for each input, the same whatever else is in the batch."""
        inputs, size = [self._widened(x) for x in inputs], self._encoded_at_once(inputs)
        return [x for start in range(0, len(inputs), size) for x in self._encode_together(inputs[start : start + size])]
