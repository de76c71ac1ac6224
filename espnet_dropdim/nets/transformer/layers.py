"""Transformer layers with a noise after each residual sum, or on each sub-block's input.

The sums sit inside `forward` in ESPnet's layers, so these take over a stock layer's weights, under
the same names, and are called the same way.
"""

from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor, nn

from espnet_dropdim.dropout import ATTENTION_KINDS, KINDS, AttentionNoise, Bernoulli, build_noise
from espnet_dropdim.dropout.kinds import draw_dropped
from espnet_dropdim.nets.transformer.attention import Attention, KeysValues
from espnet_dropdim.nets.transformer.cache import Cache
from espnet_dropdim.nets.transformer.packing import PADDED, Packing


class FeedForward(nn.Module):
    """Takes over a `PositionwiseFeedForward`. Its hidden units are a layer's largest tensor, so it makes only one."""

    def __init__(self, stock: Any) -> None:
        super().__init__()
        self.w_1, self.w_2 = stock.w_1, stock.w_2
        self.dropout_rate: float = stock.dropout.p

    def forward(self, x: Tensor) -> Tensor:
        hidden = self.w_1(x.flatten(0, -2))
        if not (self.training and self.dropout_rate):
            return self.w_2(hidden.relu_()).view(x.shape)
        # A dropped unit is pushed below zero, so the ReLU drops it and its gradient, and no mask is kept.
        dropped, scale = draw_dropped(hidden, self.dropout_rate)
        y = self.w_2(hidden.add_(dropped, alpha=torch.finfo(hidden.dtype).min).relu_())
        return torch.lerp(self.w_2.bias, y.to(self.w_2.bias.dtype), scale).view(x.shape)  # scales all but the bias


def _noise_at(site: str, options: Mapping[str, Any], width: int) -> nn.Module:
    return nn.Identity() if options.get(site) is None else build_noise(options[site], KINDS, site, width)


class _Layer(nn.Module):
    def __init__(self, stock: Any, options: Mapping[str, Any]) -> None:
        super().__init__()
        self.normalize_before: bool = stock.normalize_before
        self.attention_noise = AttentionNoise()
        if (spec := options.get("in_attention")) is not None:
            self.attention_noise = build_noise(spec, ATTENTION_KINDS, "in_attention", stock.size)
        for name, child in stock.named_children():  # in stock order, so that one seed gives the same weights
            self.add_module(name, Attention(child, self.attention_noise) if name.endswith("_attn") else child)
        self.dropout = Bernoulli(stock.dropout.p)
        if isinstance(stock.feed_forward.w_1, nn.Linear):
            self.feed_forward: nn.Module = FeedForward(stock.feed_forward)
        else:
            stock.feed_forward.dropout = self.dropout
        self.block_input = _noise_at("block_input", options, stock.size)
        self.after_residual = _noise_at("after_residual", options, stock.size)

    def residual(
        self, x: Tensor, packing: Packing, norm: Any, block: Callable[[Tensor], Tensor], concat: Any = None
    ) -> Tensor:
        """One sub-block. `concat` is the linear layer of ESPnet's `concat_after`."""
        x = x.to(norm.weight.dtype)  # under autocast the stream stays float32: DropDim's scales compound on it
        inputs = packing.add_noise(self.block_input, norm(x) if self.normalize_before else x)
        outputs = block(inputs).to(x.dtype)
        sub_block = self.dropout(outputs) if concat is None else concat(torch.cat([inputs, outputs], -1))
        h = packing.add_noise(self.after_residual, x + sub_block)  # Equation 1
        return h if self.normalize_before else norm(h)


class EncoderLayer(_Layer):
    self_attn: Attention

    def forward(self, x: Tensor, mask: Tensor | Packing | None) -> tuple[Tensor, Any]:
        """x is (batch, time, dim) and mask (batch, 1, time), or they are packed rows and their packing."""
        packing = Packing.of(mask)

        def attend(inputs: Tensor) -> Tensor:
            return self.self_attn(inputs, self.self_attn.keys_values(inputs, packing), packing.mask, packing)

        x = self.residual(x, packing, self.norm1, attend, getattr(self, "concat_linear", None))
        return self.residual(x, packing, self.norm2, self.feed_forward), mask


class DecoderLayer(_Layer):
    self_attn: Attention
    src_attn: Attention
    norm1: nn.Module

    def _sub_blocks(
        self, x: Tensor, packing: Packing, attend: Callable[[Tensor], Tensor], memory: KeysValues, memory_mask: Any
    ) -> Tensor:
        def attend_memory(inputs: Tensor) -> Tensor:
            return self.src_attn(inputs, memory, memory_mask, packing)

        x = self.residual(x, packing, self.norm1, attend, getattr(self, "concat_linear1", None))
        x = self.residual(x, packing, self.norm2, attend_memory, getattr(self, "concat_linear2", None))
        return self.residual(x, packing, self.norm3, self.feed_forward)

    def forward(
        self,
        x: Tensor,
        mask: Tensor,
        memory: Tensor,
        memory_mask: Tensor | Packing | None,
        cache: Tensor | None = None,
        packing: Packing = PADDED,
    ) -> tuple[Tensor, Tensor, Tensor, Any]:
        """x is (batch, time, dim). ESPnet's own search passes `cache`: the outputs for all but the last position."""
        known, frames = 0 if cache is None else cache.size(1), Packing.of(memory_mask)

        def attend(inputs: Tensor) -> Tensor:
            whole = inputs if cache is None else self.norm1(x) if self.normalize_before else x
            return self.self_attn(inputs, self.self_attn.keys_values(whole, packing), mask[:, known:], packing)

        projected = self.src_attn.keys_values(memory, frames)
        y = self._sub_blocks(x[:, known:] if known else x, packing, attend, projected, frames.mask)
        return y if cache is None else torch.cat([cache, y], 1), mask, memory, memory_mask

    def step(self, x: Tensor, cache: Cache, number: int) -> Tensor:
        """One position of every hypothesis, x (batch, beam, dim), in layer `number`. A beam is that many queries."""

        def attend(inputs: Tensor) -> Tensor:
            return self.self_attn(inputs, cache.extended(number, self.self_attn.keys_values(inputs)), cache.visible)

        return self._sub_blocks(x, PADDED, attend, cache.projected_memory(number), cache.memory_mask)
