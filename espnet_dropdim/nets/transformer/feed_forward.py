"""The feed-forward block. Its hidden units are a layer's largest tensor, so it keeps only one, and no mask."""

from typing import Any

import torch
from torch import Tensor, nn

from espnet_dropdim.dropout.elementwise import dropout, dropout_scale


class _DropoutThenReLU(torch.autograd.Function):
    """A dropped unit is 0, like one that the ReLU has cut, so the output tells which units have a gradient."""

    @staticmethod
    def forward(ctx: Any, hidden: Tensor, rate: float) -> Tensor:
        output, ctx.scale = dropout(hidden, rate).relu_(), dropout_scale(hidden, rate)
        ctx.save_for_backward(output)
        return output

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None]:
        """grad × scale where the output is positive, and else 0. ELU's kernel does that in one pass."""
        return torch.ops.aten.elu_backward(grad, 0, ctx.scale, 0, True, *ctx.saved_tensors), None


class FeedForward(nn.Module):
    """Takes over a `PositionwiseFeedForward`."""

    def __init__(self, stock: Any) -> None:
        super().__init__()
        self.w_1, self.w_2 = stock.w_1, stock.w_2
        self.dropout_rate: float = stock.dropout.p

    def forward(self, x: Tensor) -> Tensor:
        hidden = self.w_1(x.flatten(0, -2))
        if not (self.training and self.dropout_rate):
            return self.w_2(hidden.relu_()).view(x.shape)
        return self.w_2(_DropoutThenReLU.apply(hidden, self.dropout_rate)).view(x.shape)
