"""ESPnet's label-smoothing loss and the divergence between two passes, in closed form and from one softmax."""

import math
from collections.abc import Iterator
from functools import cached_property
from typing import Any

import torch
from torch import Tensor, nn

BLOCK = 2**16  # elements


def _row_blocks(*tensors: Tensor) -> Iterator[tuple[Tensor, ...]]:
    """On a CPU, a few rows of each at a time, so that several passes over them stay in its cache."""
    rows = max(1, BLOCK // tensors[0].size(1) if tensors[0].is_cpu else len(tensors[0]))
    return zip(*(tensor.split(rows) for tensor in tensors), strict=True)


class _CrossEntropy(torch.autograd.Function):
    """Its gradient, the model's distribution minus the target's, takes one pass where autograd takes four."""

    @staticmethod
    def forward(ctx: Any, logits: Tensor, probs: Tensor, best: Tensor, target: Tensor, smoothing: float) -> Tensor:
        other = smoothing / (logits.size(1) - 1)  # the target's share for each wrong token
        extra = 1 - smoothing - other  # and what the right token has on top of that
        ctx.save_for_backward(probs, target)
        ctx.shares, ctx.dtype = (other, extra), logits.dtype
        log_sum_exp = logits.gather(1, best) - probs.gather(1, best).log()  # the best token's never underflows
        loss = log_sum_exp.sub_(logits.gather(1, target), alpha=extra).squeeze(1)
        if other:
            loss.sub_(logits.sum(1, dtype=torch.float32 if logits.dtype == torch.float16 else None), alpha=other)
        return loss

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        (probs, target), (other, extra), grad = ctx.saved_tensors, ctx.shares, grad.unsqueeze(1)
        result = torch.empty_like(probs, dtype=ctx.dtype)
        for block, scale, out in _row_blocks(probs, grad, result):
            if block.is_cpu:  # its addcmul is not vectorised with two operands that broadcast
                out.copy_((block - other).mul_(scale))
            else:
                torch.addcmul(-other * scale, block, scale, out=out)
        at_target = (probs.gather(1, target) - (other + extra)) * grad
        result[torch.arange(len(result), device=result.device).unsqueeze(1), target] = at_target.to(ctx.dtype)
        return result, None, None, None, None


class _Divergence(torch.autograd.Function):
    """(KL(p‖q) + KL(q‖p)) / 2 = (E_p[d] − E_q[d]) / 2, where d is the difference of the logits."""

    @staticmethod
    def forward(ctx: Any, logits: Tensor, probs: Tensor) -> Tensor:
        ctx.save_for_backward(logits, probs)
        means = []
        for first, second, p, q in _row_blocks(*logits.chunk(2), *probs.chunk(2)):
            difference = first.to(probs.dtype) - second
            means.append(torch.stack([torch.linalg.vecdot(p, difference), torch.linalg.vecdot(q, difference)], 1))
        ctx.means = torch.cat(means)
        return (ctx.means[:, 0] - ctx.means[:, 1]) / 2

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None]:
        """For the first half, (p × (1 + d − E_p[d]) − q) / 2. For the second, p and q change places."""
        logits, probs = ctx.saved_tensors
        result = torch.empty_like(logits)
        halves = *logits.chunk(2), *probs.chunk(2), *result.chunk(2), ctx.means, grad.unsqueeze(1) / 2
        for first, second, p, q, first_grad, second_grad, means, scale in _row_blocks(*halves):
            difference = first.to(probs.dtype) - second
            torch.mul((difference + (1 - means[:, :1])).mul_(p).sub_(q), scale, out=first_grad)
            torch.mul(((1 + means[:, 1:]) - difference).mul_(q).sub_(p), scale, out=second_grad)
        return result, None


class Prediction:
    """A model's logits (rows, vocabulary), and their softmax, which the losses share."""

    def __init__(self, logits: Tensor) -> None:
        self.logits = logits
        self.probs = logits.detach().softmax(-1, dtype=torch.promote_types(logits.dtype, torch.float32))

    @cached_property
    def best(self) -> Tensor:
        """Each row's most likely token. On a CPU numpy finds it five times faster."""
        return torch.from_numpy(self.probs.numpy().argmax(1)) if self.probs.is_cpu else self.logits.argmax(1)

    def cross_entropy(self, target: Tensor, smoothing: float = 0.0) -> Tensor:
        """For each row, with `smoothing` spread over the wrong tokens."""
        return _CrossEntropy.apply(self.logits, self.probs, self.best.unsqueeze(1), target.unsqueeze(1), smoothing)

    def divergence(self) -> Tensor:
        """The symmetric KL divergence between each row of the first half and its twin in the second."""
        with torch.autocast(self.logits.device.type, enabled=False):
            return _Divergence.apply(self.logits, self.probs)

    def divergence_from_fixed_twins(self) -> Tensor:
        """The same value, but each row learns from its twin as from a fixed target: its gradient is (p − q) / 2."""
        (first, second), (p, q) = self.logits.to(self.probs.dtype).chunk(2), self.probs.chunk(2)
        return ((p - q) * (first - second)).sum(1) / 2


class SmoothedLoss(nn.Module):
    """Stands in for a `LabelSmoothingLoss`: the same value and gradient."""

    def __init__(self, stock: Any) -> None:
        super().__init__()
        self.padding_idx: int = stock.padding_idx
        self.normalize_length: bool = stock.normalize_length
        self.smoothing: float = stock.smoothing
        shares = ((1, 1 - self.smoothing), (stock.size - 1, self.smoothing / (stock.size - 1)))
        self.entropy = -sum(n * p * math.log(p) for n, p in shares if p > 0)

    def each_row(self, prediction: Prediction, target: Tensor) -> Tensor:
        """KL(target ‖ model)."""
        return prediction.cross_entropy(target, self.smoothing) - self.entropy

    def forward(self, logits: Tensor, target: Tensor) -> Tensor:
        """Per utterance or per token, of padded logits (batch, time, vocabulary)."""
        real = target.flatten() != self.padding_idx
        losses = self.each_row(Prediction(logits.flatten(0, -2)), target.flatten() * real)
        return (losses * real).sum() / (real.sum() if self.normalize_length else len(target))
