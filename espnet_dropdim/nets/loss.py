"""ESPnet's label-smoothing loss in closed form, without its dense target distribution."""

import math
from typing import Any

import torch
from torch import Tensor, nn


class SmoothedLoss(nn.Module):
    """Stands in for a `LabelSmoothingLoss`: the same value and gradient."""

    def __init__(self, stock: Any) -> None:
        super().__init__()
        self.padding_idx: int = stock.padding_idx
        self.normalize_length: bool = stock.normalize_length
        self.other: float = stock.smoothing / (stock.size - 1)  # the target probability of each wrong token
        self.right: float = 1 - stock.smoothing
        self.entropy = -sum(n * p * math.log(p) for n, p in ((1, self.right), (stock.size - 1, self.other)) if p > 0)

    def forward(self, logits: Tensor, target: Tensor) -> Tensor:
        """KL(target ‖ model) of logits (batch, time, vocabulary), per utterance or per token."""
        log_probs = logits.flatten(0, 1).log_softmax(-1, dtype=torch.promote_types(logits.dtype, torch.float32))
        real = target.flatten() != self.padding_idx
        loss = nn.functional.nll_loss(log_probs, target.flatten(), ignore_index=self.padding_idx, reduction="sum")
        if self.other:
            loss = (self.right - self.other) * loss - ((self.other * log_probs.sum(-1) + self.entropy) * real).sum()
        return loss / (real.sum() if self.normalize_length else len(target))
