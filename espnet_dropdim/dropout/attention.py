"""The two attention regularisers that the DropDim paper compares with."""

import torch
from torch import Tensor

from espnet_dropdim.dropout.base import Noise, checked_count, checked_rate
from espnet_dropdim.dropout.kinds import rescaled
from espnet_dropdim.support.errors import check_names

Shape = tuple[int, ...]  # of attention weights: (batch, …, heads, queries, keys)


class AttentionNoise(Noise):
    """Acts on which keys a query sees, or on the heads' outputs. By itself it does neither."""

    @property
    def hides_keys(self) -> bool:
        return False

    def on_mask(self, visible: Tensor, shape: Shape) -> Tensor:
        """What is left of `visible`, which broadcasts to `shape`."""
        return visible

    def head_scales(self, shape: Shape, device: torch.device) -> Tensor | None:
        """(batch, …, heads, 1, 1): what each head's output is multiplied by, before the output projection."""
        return None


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

    @property
    def hides_keys(self) -> bool:
        return self.rate * self.strength > 0

    def on_mask(self, visible: Tensor, shape: Shape) -> Tensor:
        *heads, queries, keys = shape
        draws = torch.rand(*heads, queries if self.mode == "element" else 1, keys, device=visible.device)
        starts = draws < self.rate * self.strength / self.window
        dropped = torch.nn.functional.pad(starts, (self.window - 1, 0)).unfold(-1, self.window, 1).any(-1)
        kept = visible & ~dropped
        return torch.where(kept.any(-1, keepdim=True), kept, visible)


class DropHead(AttentionNoise):
    """Zhou et al. 2020: drop whole heads of a sample, never all, and scale by heads / kept."""

    def __init__(self, rate: float = 0.1, schedule: str = "constant") -> None:
        super().__init__(schedule)
        self.rate = checked_rate(rate)

    def head_scales(self, shape: Shape, device: torch.device) -> Tensor | None:
        rate = self.rate * self.strength
        if rate == 0:
            return None
        return rescaled(torch.rand(*shape[:-2], 1, 1, device=device).ge_(rate), dim=-3)
