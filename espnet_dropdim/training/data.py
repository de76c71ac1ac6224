"""ESPnet's batches, shared out over the ranks and kept where they are only text."""

import argparse
from typing import Any

from espnet2.iterators.sequence_iter_factory import RawSampler, SequenceIterFactory

from espnet_dropdim.support.errors import UserError
from espnet_dropdim.training.ranks import Place

_MAY_SAMPLE = ("tokenizer_encode_conf", "src_tokenizer_encode_conf", "preprocessor_conf")


class Filler(str):
    """The id of an utterance that a rank computes only to keep in step, where a batch has too few for all."""


class _Remembered:
    """A dataset that cuts each sentence into subwords once, not once an epoch."""

    def __init__(self, dataset: Any) -> None:
        self.dataset = dataset
        self.items: dict[str, Any] = {}

    def __getitem__(self, key: str) -> tuple[str, Any]:
        if key not in self.items:
            self.items[key] = self.dataset[key][1]
        return key, self.items[key]


def adapt(factory: Any, args: argparse.Namespace, place: Place) -> Any:
    """The batches are those of one process, so the effective batch does not depend on the number of ranks."""
    if type(factory) is not SequenceIterFactory or args.shuffle_within_batch:
        if place.world > 1:
            raise UserError("training on several devices needs `iterator_type: sequence`, without shuffle_within_batch")
        return factory
    if place.world > 1:
        factory.sampler = RawSampler([b[place.rank :: place.world] or [Filler(b[0])] for b in factory.sampler])
    only_text = all(kind == "text" for *_, kind in args.train_data_path_and_name_and_type)
    if only_text and not any(getattr(args, name, None) for name in _MAY_SAMPLE):
        factory.dataset, factory.num_workers = _Remembered(factory.dataset), 0
    return factory
