"""A batch without its padding, so that the layers spend nothing on it."""

from typing import Any

from torch import Tensor

WORTH_PACKING = 0.05  # the share of padding below which the copies cost more than they save


class Packing:
    """Turns (batch, time, …) into the rows that `index` names and back. Without an index it changes nothing."""

    def __init__(self, mask: Any = None, index: Tensor | None = None) -> None:
        self.mask, self.index = mask, index
        self.samples = None if index is None else index // mask.size(-1)

    @classmethod
    def real_rows(cls, mask: Tensor) -> "Packing":
        """`mask` (batch, 1, time) is true at the real positions."""
        index = mask.flatten().nonzero().squeeze(1)
        return cls(mask, index if len(index) < (1 - WORTH_PACKING) * mask.numel() else None)

    @classmethod
    def of(cls, mask: "Tensor | Packing | None") -> "Packing":
        """A layer is given a packing in place of ESPnet's mask where its input is packed."""
        return mask if isinstance(mask, Packing) else cls(mask)

    def pack(self, x: Tensor) -> Tensor:
        return x if self.index is None else x.flatten(0, 1).index_select(0, self.index)

    def pad(self, x: Tensor) -> Tensor:
        """With zeros."""
        if self.index is None:
            return x
        padded = x.new_zeros(self.mask.numel(), x.size(-1)).index_copy_(0, self.index, x)
        return padded.unflatten(0, (len(self.mask), -1))

    def add_noise(self, noise: Any, x: Tensor) -> Tensor:
        """A mask that holds for a whole sample is drawn as for the padded batch, and handed to that sample's rows."""
        if self.samples is None or not (getattr(noise, "per_sample", False) and noise.training):
            return noise(x)
        return x * noise(x.new_ones(len(self.mask), 1, x.size(-1))).squeeze(1).index_select(0, self.samples)


PADDED = Packing()
