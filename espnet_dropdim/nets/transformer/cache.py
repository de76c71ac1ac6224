"""The keys and values that a search keeps between its steps."""

from collections.abc import Sequence
from typing import Protocol

import torch
from torch import Tensor

from espnet_dropdim.nets.transformer.attention import AttentionMask, KeysValues

ROUND = 16  # keys come in multiples of this, which aligns them, and leaves few shapes for oneDNN to compile


class PositionalEncoding(Protocol):
    pe: Tensor  # (1, time, dim)
    xscale: float

    def extend_pe(self, x: Tensor) -> None: ...


def attention_dtype(x: Tensor) -> torch.dtype:
    """That of keys and values which are projected from x."""
    return torch.get_autocast_dtype(x.device.type) if torch.is_autocast_enabled(x.device.type) else x.dtype


def _mask(visible: Tensor, like: Tensor) -> AttentionMask:
    """From (batch, beam or 1, keys) on the host."""
    dtype = torch.float32 if like.is_cpu and like.dtype == torch.bfloat16 else like.dtype  # that of the softmax
    bias = torch.zeros(visible.shape, dtype=dtype).masked_fill_(~visible, -torch.inf)
    return AttentionMask(bias.unsqueeze(1).to(like.device, non_blocking=True), of_beam=True)


def _kept_in_place(parts: Tensor, rows: list[int]) -> Tensor:
    """`parts[:, rows]`. Only a row that changes its place is copied, and it must come from beyond the new end."""
    for place, row in enumerate(rows):
        if place != row:
            parts[:, place] = parts[:, row]
    return parts[:, : len(rows)]


class PrefixCache:
    """An utterance's hypotheses share their beginnings, so they share one store, and each sees its own slots of it.

    Reordering a beam then moves no key or value, and a beam's attention is one product, not one per hypothesis.
    A slot that no hypothesis sees any more is used again. The host keeps track of that, so it never waits for a GPU.
    """

    mask: AttentionMask  # of the current position

    def __init__(self, layers: int, batch: int, heads: int, size: int, like: Tensor) -> None:
        shape = (2 * layers, batch, heads, 0, size)  # with no slots yet
        self._store = like.new_zeros(shape, dtype=attention_dtype(like))
        self._visible = torch.zeros(batch, 1, 0, dtype=torch.bool)  # (batch, beam, slots)
        self._position = -1

    def _add_slots(self, count: int) -> None:
        count += -count % ROUND
        self._store = torch.nn.functional.pad(self._store, (0, 0, 0, count))
        self._visible = torch.nn.functional.pad(self._visible, (0, count))

    def advance(self, beam: int, hidden: Tensor | None = None) -> None:
        """Give each hypothesis a slot for its next position. `hidden` (batch, beam) marks those that none may see."""
        missing = int(self._visible.any(1).sum(1).max()) + beam - self._visible.size(2)
        if missing > 0:
            self._add_slots(missing)
        _, batch, heads, slots, _ = self._store.shape
        free = self._visible.any(1).byte().argsort(dim=1, stable=True)[:, :beam].unsqueeze(2)
        shown = torch.ones(batch, beam, dtype=torch.bool) if hidden is None else ~hidden
        self._visible = self._visible.expand(-1, beam, -1).scatter(2, free, shown.unsqueeze(2))
        self.mask = _mask(self._visible, self._store)
        places = torch.arange(batch * heads).view(batch, 1, heads) * slots + free  # (batch, beam, heads)
        self._places = places.flatten().to(self._store.device, non_blocking=True)
        self._position += 1

    def with_position(self, x: Tensor, encoding: PositionalEncoding) -> Tensor:
        """The embeddings x (batch, beam, dim), as ESPnet's positional encoding gives them at this position."""
        encoding.extend_pe(x.new_empty(1, self._position + 1))
        return x * encoding.xscale + encoding.pe[0, self._position]

    def extended(self, layer: int, new: KeysValues) -> KeysValues:
        """All of a layer's keys and values, with `new` (batch, heads, beam, size) in this position's slots."""
        kept = self._store[2 * layer], self._store[2 * layer + 1]
        for old, part in zip(kept, new, strict=True):
            rows = part.transpose(1, 2).to(old.dtype).reshape(-1, old.size(-1))
            old.view(-1, old.size(-1)).index_copy_(0, self._places, rows)
        return kept

    def keep_hypotheses(self, parents: Tensor) -> None:
        """`parents` (batch, beam), on the host, gives each new hypothesis's place in its old beam."""
        self._visible = self._visible.gather(1, parents.unsqueeze(2).expand(-1, -1, self._visible.size(2)))

    def keep_utterances(self, rows: list[int]) -> None:
        self._store, self._visible = _kept_in_place(self._store, rows), self._visible[rows]


class Cache(PrefixCache):
    """A decoder's, which also holds each layer's keys and values of the encoder's output."""

    def __init__(self, memory: Sequence[KeysValues], real: Tensor) -> None:
        """`real` (batch, time), on the host, tells the encoder's frames from its padding."""
        parts = [part for pair in memory for part in pair]
        batch, heads, time, size = parts[0].shape
        super().__init__(len(memory), batch, heads, size, parts[0])
        padding = -time % ROUND
        self._memory = self._store.new_zeros(len(parts), batch, heads, time + padding, size)
        for place, part in zip(self._memory, parts, strict=True):
            place[:, :, :time] = part
        self._real = torch.nn.functional.pad(real, (0, padding)).unsqueeze(1)
        self.memory_mask = _mask(self._real, self._memory)

    def projected_memory(self, layer: int) -> KeysValues:
        return self._memory[2 * layer], self._memory[2 * layer + 1]

    def keep_utterances(self, rows: list[int]) -> None:
        super().keep_utterances(rows)
        self._memory, self._real = _kept_in_place(self._memory, rows), self._real[rows]
        self.memory_mask = _mask(self._real, self._memory)
