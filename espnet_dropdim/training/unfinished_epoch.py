"""What a checkpoint inside an epoch holds beside the weights, and going on from there."""

import itertools
import random
import time
from collections.abc import Callable, Iterable, Iterator, Sized
from dataclasses import asdict

import numpy as np
import torch
from torch import Tensor

from espnet_dropdim.nets.rnn.stream_model import StreamModel
from espnet_dropdim.support.config import Config
from espnet_dropdim.training.data import without_first_batches
from espnet_dropdim.training.loop import Batch, Loop, Tally
from espnet_dropdim.training.meter import Meter
from espnet_dropdim.training.ranks import gathered

RecurrentState = Tensor | tuple[Tensor, ...] | None


def _random_state(device: torch.device) -> Config:
    name, keys, *rest = np.random.get_state()
    return {
        "python": random.getstate(),
        "numpy": (name, np.asarray(keys).tolist(), *rest),
        "torch": torch.get_rng_state(),
        "cuda": torch.cuda.get_rng_state(device) if device.type == "cuda" else None,
    }


def _set_random_state(state: Config, device: torch.device) -> None:
    random.setstate(state["python"])
    np.random.set_state(state["numpy"])
    torch.set_rng_state(state["torch"])
    if device.type == "cuda" and state["cuda"] is not None:
        torch.cuda.set_rng_state(state["cuda"], device)


def _moved(state: RecurrentState, device: torch.device | str) -> RecurrentState:
    if isinstance(state, tuple):
        return tuple(part.to(device) for part in state)
    return None if state is None else state.to(device)


class EpochInProgress:
    """`saved` is what `state` gave in an earlier start, or None at the beginning of an epoch."""

    def __init__(self, loop: Loop, saved: Config | None) -> None:
        self.loop, self.tally, self.earlier_seconds = loop, Tally(), 0.0
        self._started = time.monotonic()
        self._own: Config | None = None  # this rank's part, where the number of ranks is the same
        if saved:
            self.earlier_seconds = saved["seconds"]
            if len(saved["ranks"]) == loop.place.world:
                self._own = saved["ranks"][loop.place.rank]
            tally = (self._own or saved["ranks"][0])["tally"]
            self.tally = Tally(**tally | {"meter": Meter(**tally["meter"])})

    def state(self) -> Config:
        """Every rank must call this."""
        model = self.loop.model
        own = {
            "tally": asdict(self.tally),
            "random": _random_state(self.loop.device),
            "stream": _moved(model.state, "cpu") if isinstance(model, StreamModel) else None,
            "buffers": {name: value.cpu() for name, value in model.named_buffers() if self.loop.place.rank},
        }
        return {"seconds": self.earlier_seconds + time.monotonic() - self._started, "ranks": gathered(own)}

    def _restore(self, own: Config) -> None:
        model = self.loop.model
        _set_random_state(own["random"], self.loop.device)
        for name, value in own["buffers"].items():  # such as a batch norm's statistics
            model.get_buffer(name).copy_(value)
        if isinstance(model, StreamModel):
            model.state = _moved(own["stream"], self.loop.device)

    def _from_here_on(self, batches: Iterable[Batch]) -> Iterator[Batch]:
        rest = without_first_batches(batches, self.tally.batches)
        # Loading may draw random numbers, and the loop had fetched these before the checkpoint was written.
        fetched = list(itertools.islice(rest, self.loop.args.accum_grad))
        if self._own:
            self._restore(self._own)
        yield from fetched
        yield from rest

    def train(self, batches: Iterable[Batch], title: str, after_update: Callable[[], None]) -> dict[str, float]:
        """On those of the epoch's batches that remain."""
        if self.tally.batches:
            self.tally.total = len(batches) if isinstance(batches, Sized) else None
            batches = self._from_here_on(batches)
        return self.loop.train(batches, title, self.tally, after_update)
