"""ESPnet's label-smoothing loss in closed form, without its dense target distribution."""

import math
from typing import Any

import torch
from torch import Tensor, nn


class _CrossEntropy(torch.autograd.Function):
    """Each row's cross-entropy with a target that gives `right` to one token and `other` to each of the rest.

    Its gradient, the model's distribution minus the target's, takes one pass where autograd takes four.
    """

    @staticmethod
    def forward(ctx: Any, logits: Tensor, target: Tensor, right: float, other: float) -> Tensor:
        log_probs = logits.log_softmax(-1, dtype=torch.promote_types(logits.dtype, torch.float32))
        ctx.save_for_backward(log_probs, target)
        ctx.shares = right, other
        loss = (other - right) * log_probs.gather(1, target.unsqueeze(1)).squeeze(1)
        return loss - other * log_probs.sum(-1) if other else loss

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        (log_probs, target), (right, other), grad = ctx.saved_tensors, ctx.shares, grad.unsqueeze(1)
        result = log_probs.exp()
        torch.addcmul(-other * grad, result, grad, out=result)
        return result.scatter_add_(1, target.unsqueeze(1), (other - right) * grad), None, None, None


def cross_entropy(logits: Tensor, target: Tensor, smoothing: float = 0.0) -> Tensor:
    """For each row of `logits` (rows, vocabulary), with `smoothing` spread over the wrong tokens."""
    return _CrossEntropy.apply(logits, target, 1 - smoothing, smoothing / (logits.size(1) - 1))


class SmoothedLoss(nn.Module):
    """Stands in for a `LabelSmoothingLoss`: the same value and gradient."""

    def __init__(self, stock: Any) -> None:
        super().__init__()
        self.padding_idx: int = stock.padding_idx
        self.normalize_length: bool = stock.normalize_length
        self.smoothing: float = stock.smoothing
        shares = ((1, 1 - self.smoothing), (stock.size - 1, self.smoothing / (stock.size - 1)))
        self.entropy = -sum(n * p * math.log(p) for n, p in shares if p > 0)

    def forward(self, logits: Tensor, target: Tensor, utterances: int | None = None) -> Tensor:
        """KL(target ‖ model), per utterance or per token. Packed rows need the number of `utterances`."""
        real = target.flatten() != self.padding_idx
        losses = cross_entropy(logits.flatten(0, -2), target.flatten() * real, self.smoothing) - self.entropy
        return (losses * real).sum() / (real.sum() if self.normalize_length else utterances or len(target))
