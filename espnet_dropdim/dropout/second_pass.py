"""`passes: second`. Consistency training passes a batch twice, as the two halves of one doubled batch."""

from typing import Any

import torch
from torch import Tensor

from espnet_dropdim.dropout.attention import AttentionNoise, Shape
from espnet_dropdim.dropout.base import Noise, PerSampleNoise


class SecondPass(AttentionNoise, PerSampleNoise):
    """Keeps a noise, for any site, to the second half of the batch."""

    def __init__(self, noise: Noise) -> None:
        super().__init__()
        self.noise: Any = noise
        self.per_sample, self.from_user = noise.per_sample, noise.from_user

    def _acts(self) -> bool:
        if self.training:
            self.supplied_progress("`passes: second`")
        return self.training

    def forward(self, x: Tensor) -> Tensor:
        if not self._acts():
            return x
        first, second = x.chunk(2)
        return torch.cat([first, self.noise(second)])

    def draw(self, masks: Tensor) -> Tensor | None:
        first, second = masks.chunk(2)
        drawn = self.noise.draw(second) if self._acts() else None
        return None if drawn is None else torch.cat([torch.ones_like(first), drawn])

    @property
    def hides_keys(self) -> bool:
        return self._acts() and self.noise.hides_keys

    def on_mask(self, visible: Tensor, shape: Shape) -> Tensor:
        kept = self.noise.on_mask(visible, shape)
        first = slice(len(kept) // 2)
        kept[first] = visible.expand_as(kept)[first]
        return kept

    def head_scales(self, shape: Shape, device: torch.device) -> Tensor | None:
        scales = self.noise.head_scales(shape, device)
        if scales is not None:
            scales[: len(scales) // 2] = 1
        return scales
