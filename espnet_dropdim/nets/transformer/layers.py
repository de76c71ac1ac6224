"""Transformer layers with a noise after each residual sum, or on each sub-block's input.

The sums sit inside `forward` in ESPnet's layers, so these take over a stock layer's weights, under
the same names, and can be called the same way.
"""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from espnet_dropdim.dropout import ATTENTION_KINDS, KINDS, AttentionNoise, Noise, build_noise
from espnet_dropdim.nets.transformer.attention import Attention, AttentionMask, KeysValues, SelfAttention
from espnet_dropdim.nets.transformer.cache import PrefixCache
from espnet_dropdim.nets.transformer.feed_forward import FeedForward
from espnet_dropdim.nets.transformer.packing import Packing
from espnet_dropdim.nets.transformer.sites import Sites, Transform, draw_noises


class Context(NamedTuple):
    """All that a layer needs beside its input. An encoder or decoder prepares those of all its layers at once."""

    packing: Packing
    sites: Sequence[Sites]  # of each sub-block
    mask: AttentionMask
    memory: KeysValues | None = None
    memory_mask: AttentionMask | None = None


def _noise_at(site: str, options: Mapping[str, Any], width: int, previous: nn.Module | None) -> nn.Module:
    """Layers share a noise that learns nothing, so that its masks can be drawn for all of them at once."""
    from_user = isinstance(previous, Noise) and previous.from_user
    if isinstance(previous, Noise | nn.Identity) and not (from_user or list(previous.parameters())):
        return previous
    return nn.Identity() if options.get(site) is None else build_noise(options[site], KINDS, site, width)


class _Layer(nn.Module):
    sub_blocks: int
    self_attn: SelfAttention
    dropout: nn.Module

    def __init__(self, stock: Any, options: Mapping[str, Any], previous: "_Layer | None") -> None:
        super().__init__()
        self.normalize_before: bool = stock.normalize_before
        self.concat_after: bool = stock.concat_after
        noise = AttentionNoise()
        if (spec := options.get("in_attention")) is not None:
            noise = build_noise(spec, ATTENTION_KINDS, "in_attention", stock.size)
        attentions = {"self_attn": SelfAttention, "src_attn": Attention}
        for name, child in stock.named_children():  # in stock order, so that one seed gives the same weights
            self.add_module(name, attentions[name](child, noise) if name in attentions else child)
        if isinstance(stock.feed_forward.w_1, nn.Linear):
            self.feed_forward: nn.Module = FeedForward(stock.feed_forward)
        self.block_input: nn.Module = _noise_at("block_input", options, stock.size, previous and previous.block_input)
        self.after_residual: nn.Module = _noise_at(
            "after_residual", options, stock.size, previous and previous.after_residual
        )

    def residual(self, x: Tensor, sites: Sites, norm: Any, block: Transform, concat: Any = None) -> Tensor:
        """One sub-block. `concat` is the linear layer of ESPnet's `concat_after`."""
        x = x.to(norm.weight.dtype)  # under autocast the stream stays float32: DropDim's scales compound on it
        inputs = sites.block_input(norm(x) if self.normalize_before else x)
        outputs = block(inputs)
        sub_block = self.dropout(outputs) if concat is None else concat(torch.cat([inputs, outputs], -1))
        h = sites.after_residual(x + sub_block)  # Equation 1
        return h if self.normalize_before else norm(h)

    def _sub_blocks(self, x: Tensor, context: Context, attend: Transform) -> Tensor:
        """The whole layer, with `attend` as its self-attention."""
        raise NotImplementedError

    def step(self, x: Tensor, context: Context, cache: PrefixCache, number: int) -> Tensor:
        """One position of every hypothesis, x (batch, beam, dim), in layer `number`. A beam is that many queries."""

        def attend(inputs: Tensor) -> Tensor:
            query, keys_values = self.self_attn.project(inputs, context.packing)
            return self.self_attn(query, cache.extended(number, keys_values), context.mask, context.packing)

        return self._sub_blocks(x, context, attend)


def take_over_layers(layers: nn.Sequential, kind: type[_Layer], options: Mapping[str, Any]) -> None:
    previous = None
    for index, stock in enumerate(layers):
        layers[index] = previous = kind(stock, options, previous)


def draw_sites(layers: Sequence[_Layer], x: Tensor, packing: Packing) -> list[list[Sites]]:
    """The noises at each sub-block of each layer, for one forward pass on x."""
    each = layers[0].sub_blocks
    before = draw_noises([layer.block_input for layer in layers for _ in range(each)], x, packing)
    after = draw_noises([layer.after_residual for layer in layers for _ in range(each)], x, packing)
    sites = list(map(Sites, before, after))
    return [sites[start : start + each] for start in range(0, len(sites), each)]


class EncoderLayer(_Layer):
    sub_blocks = 2

    def _sub_blocks(self, x: Tensor, context: Context, attend: Transform) -> Tensor:
        x = self.residual(x, context.sites[0], self.norm1, attend, self.concat_linear if self.concat_after else None)
        return self.residual(x, context.sites[1], self.norm2, self.feed_forward)

    def forward(self, x: Tensor, mask: Context | Tensor | None) -> tuple[Tensor, Context | Tensor | None]:
        """ESPnet's own encoder passes x (batch, time, dim) and a mask (batch, 1, time); ours passes a context."""
        context = mask if isinstance(mask, Context) else encoder_contexts([self], x, Packing.padded(x), mask)[0]

        def attend(inputs: Tensor) -> Tensor:
            return self.self_attn(*self.self_attn.project(inputs, context.packing), context.mask, context.packing)

        return self._sub_blocks(x, context, attend), mask


def encoder_contexts(layers: Sequence[_Layer], x: Tensor, packing: Packing, visible: Tensor | None) -> list[Context]:
    masks = layers[0].self_attn.masks(visible, x, packing, packing.time, len(layers))
    return [Context(packing, *own) for own in zip(draw_sites(layers, x, packing), masks, strict=True)]


class DecoderLayer(_Layer):
    sub_blocks = 3
    src_attn: Attention
    norm1: nn.Module

    def _sub_blocks(self, x: Tensor, context: Context, attend: Transform) -> Tensor:
        packing, sites = context.packing, context.sites

        def attend_memory(inputs: Tensor) -> Tensor:
            return self.src_attn(self.src_attn.query(inputs, packing), context.memory, context.memory_mask, packing)

        concat = (self.concat_linear1, self.concat_linear2) if self.concat_after else (None, None)
        x = self.residual(x, sites[0], self.norm1, attend, concat[0])
        x = self.residual(x, sites[1], self.norm2, attend_memory, concat[1])
        return self.residual(x, sites[2], self.norm3, self.feed_forward)

    def forward(
        self,
        x: Tensor,
        mask: Context | Tensor,
        memory: Any = None,
        memory_mask: Any = None,
        cache: Tensor | None = None,
    ) -> tuple[Tensor, Context | Tensor, Any, Any]:
        """ESPnet's own decoder passes x (batch, time, dim), the memory and their masks; ours passes a context."""
        if not isinstance(mask, Context):
            return self._for_espnet(x, mask, memory, memory_mask, cache), mask, memory, memory_mask

        def attend(inputs: Tensor) -> Tensor:
            return self.self_attn(*self.self_attn.project(inputs, mask.packing), mask.mask, mask.packing)

        return self._sub_blocks(x, mask, attend), mask, None, None

    def _for_espnet(
        self, x: Tensor, visible: Tensor, memory: Tensor, memory_visible: Tensor | None, cache: Tensor | None
    ) -> Tensor:
        """ESPnet's search passes `cache`: the outputs for all but the last position."""
        known = 0 if cache is None else cache.size(1)
        new = x[:, known:]
        packing = Packing.padded(new)
        (mask,) = self.self_attn.masks(visible[:, known:], x, packing, x.size(1))
        (memory_mask,) = self.src_attn.masks(memory_visible, x, packing, memory.size(1))
        (sites,) = draw_sites([self], new, packing)

        def attend(inputs: Tensor) -> Tensor:
            whole = inputs if cache is None else self.norm1(x) if self.normalize_before else x
            query = self.self_attn.query(inputs, packing)
            return self.self_attn(query, self.self_attn.keys_values(whole), mask, packing)

        y = self._sub_blocks(new, Context(packing, sites, mask, self.src_attn.keys_values(memory), memory_mask), attend)
        return y if cache is None else torch.cat([cache, y], 1)
