"""Multi-head attention with ESPnet's parameters, the fused kernel, and keys and values that can be kept."""

from typing import Any

from torch import Tensor, nn

from espnet_dropdim.dropout import AttentionNoise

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

    def _split(self, x: Tensor) -> Tensor:
        return x.unflatten(-1, (self.heads, -1)).transpose(1, 2)

    def keys_values(self, x: Tensor) -> KeysValues:
        """Project (batch, time, dim)."""
        return self.k_norm(self._split(self.linear_k(x))), self._split(self.linear_v(x))

    def forward(self, x: Tensor, keys_values: KeysValues, mask: Tensor | None) -> Tensor:
        """Attend from x (batch, queries, dim). `mask` (batch, 1 or queries, keys) is true where a key is visible."""
        query, (key, value) = self.q_norm(self._split(self.linear_q(x))), keys_values
        visible = self.noise.on_mask(None if mask is None else mask.unsqueeze(1).bool(), query, key)
        dropout = self.dropout_rate if self.training else 0.0
        heads = nn.functional.scaled_dot_product_attention(query, key, value, visible, dropout)
        return self.linear_out(self.noise.on_heads(heads).transpose(1, 2).flatten(2))
