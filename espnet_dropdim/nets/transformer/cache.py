"""The keys and values that a search keeps between its steps."""

from collections.abc import Sequence
from typing import Protocol

import torch
from torch import Tensor

from espnet_dropdim.nets.transformer.attention import KeysValues

STEPS_BETWEEN_SWEEPS = 6


class PositionalEncoding(Protocol):
    pe: Tensor  # (1, time, dim)
    xscale: float

    def extend_pe(self, x: Tensor) -> None: ...


def _kept_in_place(parts: Tensor, rows: list[int]) -> Tensor:
    """`parts[:, rows]`. Only a row that changes its place is copied, and it must come from beyond the new end."""
    for place, row in enumerate(rows):
        if place != row:
            parts[:, place] = parts[:, row]
    return parts[:, : len(rows)]


class PrefixCache:
    """An utterance's hypotheses share their beginnings, so they share one store, and each sees its own slots of it.

    Reordering a beam then moves no key or value, and a beam's attention is one product, not one per hypothesis.
    """

    def __init__(self, layers: int, batch: int, heads: int, size: int, like: Tensor) -> None:
        self.store = like.new_empty(2 * layers, batch, 0, heads, size)  # (2 × layers, batch, slots, heads, size)
        self.visible = like.new_empty(batch, 1, 0, dtype=torch.bool)  # (batch, beam, slots in use)
        self.position = -1

    def _sweep(self, beam: int) -> None:
        """Drop the slots that no hypothesis sees any more, and make room for some steps."""
        seen = self.visible.any(1)
        kept = seen.byte().argsort(dim=1, descending=True, stable=True)[:, : int(seen.sum(1).max())]
        self.visible = self.visible.gather(2, kept.unsqueeze(1).expand(-1, self.visible.size(1), -1))
        parts, batch, slots, *head = self.store.shape
        store = self.store.new_empty(parts, batch, kept.size(1) + STEPS_BETWEEN_SWEEPS * beam, *head)
        rows = (kept + slots * torch.arange(batch, device=kept.device).unsqueeze(1)).flatten()
        store[:, :, : kept.size(1)] = self.store.flatten(1, 2).index_select(1, rows).unflatten(1, kept.shape)
        self.store = store

    def advance(self, beam: int) -> None:
        """Give each hypothesis a slot for its next position."""
        if self.visible.size(2) + beam > self.store.size(2):
            self._sweep(beam)
        own = torch.eye(beam, dtype=torch.bool, device=self.visible.device).expand(len(self.visible), -1, -1)
        self.visible = torch.cat([self.visible.expand(-1, beam, -1), own], 2)
        self.position += 1

    def with_position(self, x: Tensor, encoding: PositionalEncoding) -> Tensor:
        """The embeddings x (batch, beam, dim), as ESPnet's positional encoding gives them at this position."""
        encoding.extend_pe(x.new_empty(1, self.position + 1))
        return x * encoding.xscale + encoding.pe[0, self.position]

    def extended(self, layer: int, new: KeysValues) -> KeysValues:
        """All of a layer's keys and values, with `new` in this position's slots."""
        keys, values = self.store[2 * layer : 2 * layer + 2, :, : self.visible.size(2)].transpose(2, 3)
        beam = self.visible.size(1)
        keys[:, :, -beam:], values[:, :, -beam:] = new
        return keys, values

    def keep_hypotheses(self, parents: Tensor) -> None:
        """`parents` (batch, beam) gives each new hypothesis's place in its old beam."""
        self.visible = self.visible.gather(1, parents.unsqueeze(2).expand(-1, -1, self.visible.size(2)))

    def keep_utterances(self, rows: list[int]) -> None:
        self.store, self.visible = _kept_in_place(self.store, rows), self.visible[rows]


class Cache(PrefixCache):
    """A decoder's, which also holds each layer's keys and values of the encoder's output."""

    def __init__(self, memory: Sequence[KeysValues], memory_mask: Tensor) -> None:
        self.memory = torch.stack([part for pair in memory for part in pair])  # (2 × layers, batch, heads, time, size)
        self.memory_mask = memory_mask  # (batch, 1, time)
        _, batch, heads, _, size = self.memory.shape
        super().__init__(len(memory), batch, heads, size, self.memory)

    def projected_memory(self, layer: int) -> KeysValues:
        return self.memory[2 * layer], self.memory[2 * layer + 1]

    def keep_utterances(self, rows: list[int]) -> None:
        super().keep_utterances(rows)
        self.memory, self.memory_mask = _kept_in_place(self.memory, rows), self.memory_mask[rows]
