"""Multi-head attention with ESPnet's parameters, the fused kernel, and masks that are built once for all layers."""

from collections.abc import Sequence
from contextlib import nullcontext
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from espnet_dropdim.dropout import AttentionNoise
from espnet_dropdim.dropout.elementwise import dropout
from espnet_dropdim.nets.linear import JoinedLinear
from espnet_dropdim.nets.transformer.packing import Packing

KeysValues = tuple[Tensor, Tensor]  # each (batch, heads, time, size)

ALIGNMENT = 8  # a GPU's kernel copies a bias whose rows are not a multiple of this apart
VECTOR = 32  # bfloat16 numbers in a CPU's register. Its softmax is several times slower on shorter rows


class AttentionMask(NamedTuple):
    """What the queries see in one call."""

    bias: Tensor | None = None  # broadcasts to (batch, heads, queries, keys): 0 or −∞, or true where a key is visible
    causal: bool = False  # in place of a bias
    head_scales: Tensor | None = None  # (batch, heads, 1, 1)
    of_beam: bool = False  # whether the queries are a search's hypotheses, so that they are few


def _as_bias(visible: Tensor, dtype: torch.dtype) -> Tensor:
    *rest, keys = visible.shape
    bias = torch.full((*rest, keys + -keys % ALIGNMENT), -torch.inf, dtype=dtype, device=visible.device)
    return bias[..., :keys].masked_fill_(visible, 0)


def _bias_dtype(x: Tensor) -> torch.dtype:
    """That of the fused kernel's queries, for a layer whose input is x."""
    if x.is_cpu:
        return torch.float32 if x.dtype == torch.bfloat16 else x.dtype
    return torch.get_autocast_dtype("cuda") if torch.is_autocast_enabled("cuda") else x.dtype


def _earlier_keys(time: int) -> Tensor:
    return torch.ones(1, time, time, dtype=torch.bool).tril()


def split_heads(x: Tensor, parts: int, heads: int, packing: Packing) -> Sequence[Tensor]:
    """From projections side by side, (…, parts × dim), to each one as (batch, heads, time, size)."""
    if parts == 1:
        return [packing.pad(x).unflatten(-1, (heads, -1)).transpose(1, 2)]
    return [part.transpose(1, 2) for part in packing.pad(x).unflatten(-1, (parts, heads, -1)).unbind(2)]


def _attend_from_beam(query: Tensor, keys_values: KeysValues, mask: AttentionMask) -> Tensor:
    """For few queries on a CPU: the two products in bfloat16, and the softmax, which is faster so, in float32."""
    keys, values = keys_values
    scores = (query.to(keys.dtype, memory_format=torch.contiguous_format) @ keys.mT).float()
    weights = torch.add(mask.bias, scores, alpha=query.size(-1) ** -0.5, out=scores).softmax(-1)  # type: ignore[arg-type]
    return weights.to(values.dtype) @ values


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

    def masks(
        self, visible: Tensor | None, x: Tensor, queries: Packing, keys: int, calls: int = 1, causal: bool = False
    ) -> list[AttentionMask]:
        """For so many calls, each with its own noise, in layers whose input is like x.

        `visible` is (batch or 1, queries or 1, keys). Without it all keys are visible, or if `causal` the earlier ones.
        """
        dtype = _bias_dtype(x)
        shape = (queries.batch, calls, self.heads, queries.time, keys)
        scales = self.noise.head_scales(shape, x.device)
        if self.noise.hides_keys and visible is None:
            visible, causal = _earlier_keys(keys) if causal else torch.ones(1, 1, keys, dtype=torch.bool), False
        if visible is not None:
            visible = visible.to(x.device, torch.bool, non_blocking=True)[:, None, None]
            visible = self.noise.on_mask(visible, shape) if self.noise.hides_keys else visible
        biases = [None] * calls if visible is None else _as_bias(visible, dtype).expand(-1, calls, -1, -1, -1).unbind(1)
        each_scale = [None] * calls if scales is None else scales.to(dtype).unbind(1)
        return [AttentionMask(bias, causal, scale) for bias, scale in zip(biases, each_scale, strict=True)]

    def query(self, x: Tensor, packing: Packing) -> Tensor:
        return self.q_norm(split_heads(self.linear_q(x), 1, self.heads, packing)[0])

    def keys_values(self, x: Tensor) -> KeysValues:
        """Project (batch, time, dim)."""
        (key,) = split_heads(self.linear_k(x), 1, self.heads, Packing.padded(x))
        (value,) = split_heads(self.linear_v(x), 1, self.heads, Packing.padded(x))
        return self.k_norm(key), value

    def weights(self, query: Tensor, keys_values: KeysValues, mask: AttentionMask, packing: Packing) -> Tensor:
        """What `forward` weighs the values by, (batch, heads, queries, keys). The fused kernel never forms them."""
        key = keys_values[0]
        bias = _as_bias(_earlier_keys(key.size(2)).to(key.device), key.dtype) if mask.causal else mask.bias
        scores = query * query.size(-1) ** -0.5 @ key.contiguous().mT
        scores = scores if bias is None else scores + bias.to(scores.dtype)
        if (keys := key.size(2)) >= VECTOR:
            return scores.softmax(-1)
        return nn.functional.pad(scores, (0, VECTOR - keys), value=-torch.inf).softmax(-1)[..., :keys]

    def forward(self, query: Tensor, keys_values: KeysValues, mask: AttentionMask, packing: Packing) -> Tensor:
        """Attend from `query` (batch, heads, queries, size). The result is packed by `packing`.

        A CPU's fused kernel is slow in bfloat16. Training and a beam use plain products there, and all else float32.
        """
        rate = self.dropout_rate if self.training else 0.0
        parts, cpu_bfloat16 = (query, *keys_values), query.is_cpu and keys_values[1].dtype == torch.bfloat16
        if self.training and self.noise.from_user:
            weights = self.noise(self.weights(query, keys_values, mask, packing))
            heads = dropout(weights, rate).to(keys_values[1].dtype) @ keys_values[1]
        elif cpu_bfloat16 and mask.of_beam:
            heads = _attend_from_beam(query, keys_values, mask)
        elif cpu_bfloat16 and query.requires_grad and query.size(-1) >= VECTOR:  # narrower heads gain nothing
            heads = dropout(self.weights(query, keys_values, mask, packing), rate) @ keys_values[1]
        else:
            query, key, value = (part.float() for part in parts) if cpu_bfloat16 else parts
            with torch.autocast("cpu", enabled=False) if query.is_cpu else nullcontext():
                heads = nn.functional.scaled_dot_product_attention(query, key, value, mask.bias, rate, mask.causal)
        if mask.head_scales is not None:
            heads = heads * mask.head_scales
        return self.linear_out(packing.pack(heads.transpose(1, 2).flatten(2)))


class SelfAttention(Attention):
    def __init__(self, stock: Any, noise: AttentionNoise) -> None:
        super().__init__(stock, noise)
        self.linear_qkv = JoinedLinear([self.linear_q, self.linear_k, self.linear_v])

    def project(self, x: Tensor, packing: Packing) -> tuple[Tensor, KeysValues]:
        """The queries, keys and values, in one product."""
        query, key, value = split_heads(self.linear_qkv(x), 3, self.heads, packing)
        return self.q_norm(query), (self.k_norm(key), value)
