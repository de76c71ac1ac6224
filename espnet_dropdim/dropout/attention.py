"""The two attention regularisers that the DropDim paper compares with."""

import torch
from torch import Tensor

from espnet_dropdim.dropout.base import Noise, checked_count, checked_rate
from espnet_dropdim.dropout.kinds import drop_and_rescale
from espnet_dropdim.support.errors import check_names


class AttentionNoise(Noise):
    """Acts on which keys a query sees, or on the heads' outputs. By itself it does neither."""

    def on_mask(self, visible: Tensor | None, query: Tensor, key: Tensor) -> Tensor | None:
        """`visible` broadcasts to (batch, heads, queries, keys); query and key are (batch, heads, time, size)."""
        return visible

    def on_heads(self, heads: Tensor) -> Tensor:
        """`heads` is (batch, heads, queries, size), before the output projection."""
        return heads


class DropAttention(AttentionNoise):
    """Zehui et al. 2019: drop attention weights in windows of keys, and renormalise each row.

    Hiding keys before the softmax gives exactly the renormalised weights, so the fused kernel still
    applies. `column` drops the same keys for every query of a head; `element` draws for each query.
    """

    def __init__(self, rate: float = 0.1, mode: str = "column", window: int = 1, schedule: str = "constant") -> None:
        super().__init__(schedule)
        check_names([mode], ["column", "element"], "mode")
        self.rate = checked_rate(rate)
        self.mode = mode
        self.window = checked_count(window, "window", 1)

    def on_mask(self, visible: Tensor | None, query: Tensor, key: Tensor) -> Tensor | None:
        rate = self.rate * self.strength
        if rate == 0:
            return visible
        shape = (*query.shape[:2], query.size(2) if self.mode == "element" else 1, key.size(2))
        starts = torch.rand(shape, device=query.device) < rate / self.window
        dropped = torch.nn.functional.pad(starts, (self.window - 1, 0)).unfold(-1, self.window, 1).any(-1)
        visible = torch.ones_like(dropped) if visible is None else visible
        kept = visible & ~dropped
        return torch.where(kept.any(-1, keepdim=True), kept, visible)


class DropHead(AttentionNoise):
    """Zhou et al. 2020: drop whole heads of a sample, never all, and scale by heads / kept."""

    def __init__(self, rate: float = 0.1, schedule: str = "constant") -> None:
        super().__init__(schedule)
        self.rate = checked_rate(rate)

    def on_heads(self, heads: Tensor) -> Tensor:
        rate = self.rate * self.strength
        if rate == 0:
            return heads
        return drop_and_rescale(heads, torch.rand(*heads.shape[:2], 1, 1, device=heads.device) >= rate, dim=1)
