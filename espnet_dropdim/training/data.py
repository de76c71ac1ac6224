"""ESPnet's batches, shared out over the ranks and loaded fast enough for a GPU."""

import argparse
import itertools
import shutil
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import joblib
import numpy as np
import torch
from espnet2.iterators.abs_iter_factory import AbsIterFactory
from espnet2.iterators.sequence_iter_factory import RawSampler, SequenceIterFactory
from espnet2.train.collate_fn import CommonCollateFn
from espnet2.train.dataset import AbsDataset, ESPnetDataset
from torch import Tensor
from torch.utils.data import DataLoader

from espnet_dropdim.support.errors import UserError
from espnet_dropdim.training.ranks import Place

Example = tuple[str, dict[str, np.ndarray]]  # an utterance's id and its arrays by name

MAX_CACHE_BYTES = 2**30
BYTES_PER_CACHED_LINE = 400  # Python's objects, beside the tokens
BYTES_PER_TOKEN = 8
MAX_WORKERS = 3
MIN_SHARED_MEMORY_BYTES = 2**30  # for several workers' waiting batches; a container may have only 64 MB

# With any of these options, or another type of data, loading may draw random numbers.
RANDOM_OPTIONS = ("tokenizer_encode_conf", "src_tokenizer_encode_conf", "preprocessor_conf", "rir_scp", "noise_scp")
DETERMINISTIC_TYPES = {"text", "text_int", "kaldi_ark", "npy", "sound"}


class Filler(str):
    """The id of an utterance that a rank computes only to keep in step, where a batch has too few for all."""


class CachedDataset:
    """A dataset that cuts each sentence into subwords once, not once an epoch."""

    def __init__(self, dataset: ESPnetDataset) -> None:
        self.dataset = dataset
        self.cache: dict[str, dict[str, np.ndarray]] = {}

    def __getitem__(self, key: str) -> Example:
        if key not in self.cache:
            self.cache[key] = self.dataset[key][1]
        return key, self.cache[key]


class NumpyCollateFn(CommonCollateFn):
    """Gives ESPnet's batches. It pads with NumPy, which copies a short row many times faster than torch."""

    def __call__(self, examples: Sequence[Example]) -> tuple[list[str], dict[str, Tensor]]:
        batch = {}
        for name in examples[0][1]:
            rows = [arrays[name] for _, arrays in examples]
            lengths = [len(row) for row in rows]
            padding = self.int_pad_value if rows[0].dtype.kind == "i" else self.float_pad_value
            padded = np.empty((len(rows), max(lengths), *rows[0].shape[1:]), rows[0].dtype)
            for target, row in zip(padded, rows, strict=True):
                target[: len(row)] = row
                target[len(row) :] = padding
            batch[name] = torch.from_numpy(padded)
            if name not in self.not_sequence:
                batch[f"{name}_lengths"] = torch.tensor(lengths)
        return [key for key, _ in examples], batch


def _is_deterministic(dataset: AbsDataset, args: argparse.Namespace) -> bool:
    """Whether an utterance is loaded the same way every time, and by any worker."""
    if type(dataset) is not ESPnetDataset or getattr(args, "preprocessor", "default") != "default":
        return False
    types = {kind for _, kind in dataset.debug_info.values()}
    return types <= DETERMINISTIC_TYPES and not any(getattr(args, name, None) for name in RANDOM_OPTIONS)


def _fits_in_cache(factory: SequenceIterFactory, ranks: int) -> bool:
    """Whether the data is only text, and this rank's share stays under the limit even at one token a byte."""
    files = factory.dataset.debug_info.values()
    if any(kind != "text" for _, kind in files):
        return False
    lines = len(files) * sum(len(batch) for batch in factory.sampler)
    tokens = sum(Path(path).stat().st_size for path, _ in files) / ranks
    return lines * BYTES_PER_CACHED_LINE + tokens * BYTES_PER_TOKEN <= MAX_CACHE_BYTES


def workers_for_a_gpu(ranks_here: int) -> int:
    """A rank's share of the job's CPUs, less the one that drives its GPU."""
    shared_memory = Path("/dev/shm")
    if not shared_memory.is_dir() or shutil.disk_usage(shared_memory).free < MIN_SHARED_MEMORY_BYTES * ranks_here:
        return 1
    return min(MAX_WORKERS, max(1, joblib.cpu_count() // ranks_here - 1))


def adapt_loader(factory: AbsIterFactory, args: argparse.Namespace, place: Place) -> AbsIterFactory:
    """The batches are those of one process, so the effective batch does not depend on the number of ranks.

    Text that fits is cached and needs no worker. On a GPU, ESPnet's default of one worker becomes several.
    """
    if place.world > 1:
        if type(factory) is not SequenceIterFactory or args.shuffle_within_batch:
            raise UserError("training on several devices needs `iterator_type: sequence`, without shuffle_within_batch")
        shares = [batch[place.rank :: place.world] or [Filler(batch[0])] for batch in factory.sampler]
        factory.sampler = RawSampler(shares)
    if type(factory) is not SequenceIterFactory or not _is_deterministic(factory.dataset, args):
        return factory

    if type(stock := factory.collate_fn) is CommonCollateFn:
        factory.collate_fn = NumpyCollateFn(stock.float_pad_value, stock.int_pad_value, stock.not_sequence)
    # With multiple_iterator, ESPnet builds each part's dataset anew every epoch.
    if not args.multiple_iterator and _fits_in_cache(factory, place.world):
        factory.dataset = CachedDataset(factory.dataset)
        factory.num_workers = 0
    elif args.ngpu and factory.num_workers == 1:
        factory.num_workers = workers_for_a_gpu(min(place.world, torch.cuda.device_count()))
    return factory


def without_first_batches[Item](batches: Iterable[Item], count: int) -> Iterator[Item]:
    """Where loading draws random numbers, those batches are loaded and dropped, so that the rest draw the same."""
    is_deterministic = isinstance(batches, DataLoader) and isinstance(batches.collate_fn, NumpyCollateFn)
    if is_deterministic and isinstance(ids := getattr(batches, "batch_sampler", None), list):
        del ids[:count]  # ESPnet makes this list anew for each epoch
        return iter(batches)
    return itertools.islice(batches, count, None)
