"""Transformer layers with a noise after each residual sum.

The sums sit inside `forward` in ESPnet's layers, so these take over a stock layer's weights, under
the same names, and are called the same way.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from espnet_dropdim.dropout import ATTENTION_KINDS, KINDS, AttentionNoise, Bernoulli, build_noise
from espnet_dropdim.nets.attention import Attention, KeysValues


class _Layer(nn.Module):
    def __init__(self, stock: Any, after_residual: Any, in_attention: Any) -> None:
        super().__init__()
        self.normalize_before: bool = stock.normalize_before
        self.attention_noise = AttentionNoise()
        if in_attention is not None:
            self.attention_noise = build_noise(in_attention, ATTENTION_KINDS, "in_attention", stock.size)
        for name, child in stock.named_children():  # in stock order, so that one seed gives the same weights
            self.add_module(name, Attention(child, self.attention_noise) if name.endswith("_attn") else child)
        self.dropout = stock.feed_forward.dropout = Bernoulli(stock.dropout.p)
        self.after_residual: nn.Module = nn.Identity()
        if after_residual is not None:
            self.after_residual = build_noise(after_residual, KINDS, "after_residual", stock.size)

    def residual(self, x: Tensor, norm: Any, block: Callable[[Tensor], Tensor], concat: Any = None) -> Tensor:
        """One sub-block. `concat` is the linear layer of ESPnet's `concat_after`."""
        x = x.to(norm.weight.dtype)  # under autocast the stream stays float32: DropDim's scales compound on it
        inputs = norm(x) if self.normalize_before else x
        sub_block = self.dropout(block(inputs)) if concat is None else concat(torch.cat([inputs, block(inputs)], -1))
        h = self.after_residual(x + sub_block)  # Equation 1
        return h if self.normalize_before else norm(h)


class EncoderLayer(_Layer):
    self_attn: Attention
    feed_forward: nn.Module

    def forward(self, x: Tensor, mask: Tensor | None) -> tuple[Tensor, Tensor | None]:
        """x is (batch, time, dim) and mask (batch, 1, time)."""

        def attend(inputs: Tensor) -> Tensor:
            return self.self_attn(inputs, self.self_attn.keys_values(inputs), mask)

        x = self.residual(x, self.norm1, attend, getattr(self, "concat_linear", None))
        return self.residual(x, self.norm2, self.feed_forward), mask


class DecoderLayer(_Layer):
    self_attn: Attention
    src_attn: Attention
    feed_forward: nn.Module
    norm1: nn.Module

    def _sub_blocks(
        self, x: Tensor, attend: Callable[[Tensor], Tensor], memory: KeysValues, memory_mask: Tensor | None
    ) -> Tensor:
        def attend_memory(inputs: Tensor) -> Tensor:
            return self.src_attn(inputs, memory, memory_mask)

        x = self.residual(x, self.norm1, attend, getattr(self, "concat_linear1", None))
        x = self.residual(x, self.norm2, attend_memory, getattr(self, "concat_linear2", None))
        return self.residual(x, self.norm3, self.feed_forward)

    def forward(
        self, x: Tensor, mask: Tensor, memory: Tensor, memory_mask: Tensor | None, cache: Tensor | None = None
    ) -> tuple[Tensor, Tensor, Tensor, Tensor | None]:
        """x is (batch, time, dim). ESPnet's own search passes `cache`: the outputs for all but the last position."""
        known = 0 if cache is None else cache.size(1)

        def attend(inputs: Tensor) -> Tensor:
            whole = inputs if cache is None else self.norm1(x) if self.normalize_before else x
            return self.self_attn(inputs, self.self_attn.keys_values(whole), mask[:, known:])

        y = self._sub_blocks(x[:, known:], attend, self.src_attn.keys_values(memory), memory_mask)
        return y if cache is None else torch.cat([cache, y], 1), mask, memory, memory_mask

    def step(
        self, x: Tensor, past: KeysValues | None, memory: KeysValues, memory_mask: Tensor
    ) -> tuple[Tensor, KeysValues]:
        """One position of every hypothesis: x is (batch, beam, dim), and `past` has batch × beam rows.

        Towards the memory a beam's hypotheses are just that many queries, so it is never copied.
        """

        def attend(inputs: Tensor) -> Tensor:
            nonlocal past
            rows = inputs.flatten(0, 1).unsqueeze(1)
            key, value = self.self_attn.keys_values(rows)
            past = (key, value) if past is None else (torch.cat([past[0], key], 2), torch.cat([past[1], value], 2))
            return self.self_attn(rows, past, None).view(inputs.shape)

        y = self._sub_blocks(x, attend, memory, memory_mask)
        assert past is not None
        return y, past
