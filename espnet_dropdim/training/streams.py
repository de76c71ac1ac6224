"""A language model's data as contiguous streams, cut into windows for truncated back-propagation."""

import argparse
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from espnet2.iterators.abs_iter_factory import AbsIterFactory
from espnet2.train.dataset import ESPnetDataset
from torch import Tensor
from typeguard import suppress_type_checks

from espnet_dropdim.nets.rnn.stream_model import NO_TARGET
from espnet_dropdim.support.errors import UserError
from espnet_dropdim.training.ranks import Place


def read_stream(triples: Sequence[Any], preprocess: Callable | None, eos: int) -> tuple[Tensor, list[int]]:
    """All lines' tokens in the file's order, after one <sos/eos> and each ended by one; and each line's count."""
    with suppress_type_checks():
        dataset = ESPnetDataset(triples, preprocess)
        lines = [np.append(dataset[key][1]["text"], eos) for key in dataset]
    return torch.from_numpy(np.concatenate([[eos], *lines]).astype(np.int64)), [len(line) for line in lines]


def cut(stream: Tensor, rows: int) -> tuple[Tensor, Tensor]:
    """Inputs and targets (rows, time). Every token is a target once; the end of the last rows has none."""
    missing = -(len(stream) - 1) % rows
    inputs = torch.nn.functional.pad(stream[:-1], (0, missing))
    return inputs.view(rows, -1), torch.nn.functional.pad(stream[1:], (0, missing), value=NO_TARGET).view(rows, -1)


class StreamFactory(AbsIterFactory):
    """Each rank takes some of the rows."""

    def __init__(self, args: argparse.Namespace, options: Any, place: Place) -> None:
        if options.batch_size < place.world:
            raise UserError(f"a batch of {options.batch_size} streams cannot be shared by {place.world} ranks")
        stream, _ = read_stream(options.data_path_and_name_and_type, options.preprocess_fn, len(args.token_list) - 1)
        inputs, targets = (x[place.rank :: place.world].split(args.window, 1) for x in cut(stream, options.batch_size))
        self.batches: list[Any] = [
            ([], {"inputs": x, "targets": y, "first": number == 0})
            for number, (x, y) in enumerate(zip(inputs, targets, strict=True))
        ][: options.num_batches]

    def build_iter(self, epoch: int, shuffle: bool | None = None) -> Any:
        return self.batches
