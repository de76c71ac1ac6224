"""Multi-head attention with ESPnet's parameters, the fused kernel, and keys and values that can be kept."""

from contextlib import nullcontext
from typing import Any

import torch
from torch import Tensor, nn

from espnet_dropdim.dropout import AttentionNoise
from espnet_dropdim.nets.transformer.packing import PADDED, Packing

KeysValues = tuple[Tensor, Tensor]  # each (batch, heads, time, size)


class Attention(nn.Module):
    """Takes over the weights of one of ESPnet's `MultiHeadedAttention`, under the same names."""

    def __init__(self, stock: Any, noise: AttentionNoise) -> None:
        super().__init__()
        self.linear_q, self.linear_k, self.linear_v = stock.linear_q, stock.linear_k, stock.linear_v
        self.linear_out = stock.linear_out
        self.q_norm, self.k_norm = stock.q_norm, stock.k_norm
        self.heads: int = stock.h
        self.dropout_rate: float = stock.dropout_rate
        self.noise = noise

    def _split(self, x: Tensor, packing: Packing) -> Tensor:
        if x.is_cpu and x.dtype == torch.bfloat16:  # a head's products are too small for the CPU's bfloat16 kernels
            x = x.float()
        return packing.pad(x).unflatten(-1, (self.heads, -1)).transpose(1, 2)

    def keys_values(self, x: Tensor, packing: Packing = PADDED) -> KeysValues:
        """Project (batch, time, dim)."""
        return self.k_norm(self._split(self.linear_k(x), packing)), self._split(self.linear_v(x), packing)

    def weights(self, x: Tensor, keys_values: KeysValues, mask: Tensor | None, packing: Packing = PADDED) -> Tensor:
        """What `forward` weighs the values by, (batch, heads, queries, keys). The fused kernel never forms them."""
        query = self.q_norm(self._split(self.linear_q(x), packing))
        scores = query @ keys_values[0].mT / query.size(-1) ** 0.5
        return (scores if mask is None else scores.masked_fill(~mask.unsqueeze(1), -torch.inf)).softmax(-1)

    def forward(self, x: Tensor, keys_values: KeysValues, mask: Tensor | None, packing: Packing = PADDED) -> Tensor:
        """Attend from x (batch, queries, dim). `mask` (batch, 1 or queries, keys) is true where a key is visible."""
        query, (key, value) = self.q_norm(self._split(self.linear_q(x), packing)), keys_values
        visible = self.noise.on_mask(None if mask is None else mask.unsqueeze(1).bool(), query, key)
        dropout = self.dropout_rate if self.training else 0.0
        with torch.autocast("cpu", enabled=False) if x.is_cpu else nullcontext():
            heads = nn.functional.scaled_dot_product_attention(query, key, value, visible, dropout)
        return self.linear_out(packing.pack(self.noise.on_heads(heads).transpose(1, 2).flatten(2)))
