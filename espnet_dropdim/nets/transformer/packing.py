"""A batch without its padding, so that the layers spend nothing on it."""

from dataclasses import dataclass

import torch
from torch import Tensor

# Below this much padding, the copies and their kernel launches cost more than they save.
SHARE_WORTH_PACKING_ON_CPU = 0.05
ROWS_WORTH_PACKING_ON_GPU = 1000


def real_positions(lengths: Tensor, time: int) -> Tensor:
    """(batch, time), on the host, so that asking about it never waits for a GPU."""
    return torch.arange(time) < lengths.cpu().unsqueeze(1)


@dataclass(frozen=True)
class Packing:
    """Turns (batch, time, dim) into the rows that `index` names and back. Without an index it changes nothing."""

    batch: int
    time: int
    index: Tensor | None = None

    @classmethod
    def exact(cls, real: Tensor, device: torch.device) -> "Packing":
        """Of the positions where `real` (batch, time) is true."""
        batch, time = real.shape
        return cls(batch, time, real.flatten().nonzero().squeeze(1).to(device, non_blocking=True))

    @classmethod
    def if_faster(cls, real: Tensor, device: torch.device) -> "Packing":
        least = SHARE_WORTH_PACKING_ON_CPU * real.numel() if device.type == "cpu" else ROWS_WORTH_PACKING_ON_GPU
        return cls.exact(real, device) if int((~real).sum()) > least else cls.padded(real)

    @classmethod
    def padded(cls, x: Tensor) -> "Packing":
        return cls(x.size(0), x.size(1))

    def pack(self, x: Tensor) -> Tensor:
        return x if self.index is None else x.flatten(0, 1).index_select(0, self.index)

    def pad(self, x: Tensor) -> Tensor:
        """With zeros."""
        if self.index is None:
            return x
        padded = x.new_zeros(self.batch * self.time, x.size(-1)).index_copy_(0, self.index, x)
        return padded.view(self.batch, self.time, -1)

    def spread(self, per_sample: Tensor) -> Tensor:
        """From (batch, …, dim) to what multiplies each row: (rows, …, dim), or (batch, 1, …, dim) if it is padded."""
        return per_sample.unsqueeze(1) if self.index is None else per_sample.index_select(0, self.index // self.time)
