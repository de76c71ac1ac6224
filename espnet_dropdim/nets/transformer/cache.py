"""The keys and values that a search keeps between its steps."""

from collections.abc import Sequence

import torch
from torch import Tensor

from espnet_dropdim.nets.transformer.attention import KeysValues

STEPS_BETWEEN_SWEEPS = 6


class Cache:
    """An utterance's hypotheses share their beginnings, so they share one store, and each sees its own slots of it.

    Reordering a beam then moves no key or value, and a beam's attention is one product, not one per hypothesis.
    """

    def __init__(self, memory: Sequence[KeysValues], memory_mask: Tensor) -> None:
        self.memory = torch.stack([part for pair in memory for part in pair])  # (2 × layers, batch, heads, time, size)
        self.memory_mask = memory_mask  # (batch, 1, time)
        parts, batch, heads, _, size = self.memory.shape
        self.store = self.memory.new_empty(parts, batch, 0, heads, size)  # (2 × layers, batch, slots, heads, size)
        self.visible = memory_mask.new_empty(batch, 1, 0)  # (batch, beam, slots in use)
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

    def extended(self, layer: int, new: KeysValues) -> KeysValues:
        """All of a layer's keys and values, with `new` in this position's slots."""
        keys, values = self.store[2 * layer : 2 * layer + 2, :, : self.visible.size(2)].transpose(2, 3)
        beam = self.visible.size(1)
        keys[:, :, -beam:], values[:, :, -beam:] = new
        return keys, values

    def projected_memory(self, layer: int) -> KeysValues:
        return self.memory[2 * layer], self.memory[2 * layer + 1]

    def keep_hypotheses(self, parents: Tensor) -> None:
        """`parents` (batch, beam) gives each new hypothesis's place in its old beam."""
        self.visible = self.visible.gather(1, parents.unsqueeze(2).expand(-1, -1, self.visible.size(2)))

    def keep_utterances(self, rows: list[int]) -> None:
        """Only a row that changes its place is copied, and it must come from beyond the new end."""
        for place, row in enumerate(rows):
            if place != row:
                self.memory[:, place], self.store[:, place] = self.memory[:, row], self.store[:, row]
        self.memory, self.store = self.memory[:, : len(rows)], self.store[:, : len(rows)]
        self.memory_mask, self.visible = self.memory_mask[rows], self.visible[rows]
