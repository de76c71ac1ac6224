"""`decoder: dropdim_transformer`."""

from typing import Any

import torch
from espnet2.asr.decoder.transformer_decoder import TransformerDecoder
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from espnet_dropdim.nets.faster import use_faster_modules
from espnet_dropdim.nets.linear import JoinedLinear
from espnet_dropdim.nets.transformer.attention import KeysValues, split_heads
from espnet_dropdim.nets.transformer.cache import Cache
from espnet_dropdim.nets.transformer.checks import stock_options
from espnet_dropdim.nets.transformer.layers import Context, DecoderLayer, draw_sites, take_over_layers
from espnet_dropdim.nets.transformer.packing import Packing, real_positions


class DropDimTransformerDecoder(TransformerDecoder):
    """ESPnet's Transformer decoder and all its options, plus those of `NOISE_KEYS`."""

    def __init__(self, vocab_size: int, encoder_output_size: int, **options: Any) -> None:
        stock = stock_options(TransformerDecoder, options, "decoder_conf", encoder_output_size)
        super().__init__(vocab_size, encoder_output_size, **stock)
        use_faster_modules(self)
        take_over_layers(self.decoders, DecoderLayer, options)
        attentions = [layer.src_attn for layer in self.decoders]
        self.linear_memory = JoinedLinear([part for each in attentions for part in (each.linear_k, each.linear_v)])

    def _logits(self, x: Tensor) -> Tensor:
        return self.output_layer(self.after_norm(x) if self.normalize_before else x)

    def _project_memory(self, memory: Tensor, real: Tensor) -> list[KeysValues]:
        """Every layer's keys and values, in one product. `real` (batch, time) tells the real frames."""
        packing, attentions = Packing.if_faster(real, memory.device), [layer.src_attn for layer in self.decoders]
        parts = split_heads(self.linear_memory(packing.pack(memory)), 2 * len(attentions), attentions[0].heads, packing)
        return [(each.k_norm(key), value) for each, key, value in zip(attentions, parts[::2], parts[1::2], strict=True)]

    def _contexts(self, x: Tensor, packing: Packing, memory: Tensor, frames: Tensor) -> list[Context]:
        layers, real = list(self.decoders), real_positions(frames, memory.size(1))
        visible = None if real.all() else real.unsqueeze(1)
        masks = layers[0].self_attn.masks(None, x, packing, packing.time, len(layers), causal=True)
        memory_masks = layers[0].src_attn.masks(visible, x, packing, memory.size(1), len(layers))
        parts = draw_sites(layers, x, packing), masks, self._project_memory(memory, real), memory_masks
        return [Context(packing, *own) for own in zip(*parts, strict=True)]

    def real_logits(self, memory: Tensor, frames: Tensor, tokens: Tensor, lengths: Tensor) -> Tensor:
        """What `forward` gives at the real positions, as (rows, vocabulary). The lengths may be on the host."""
        real = real_positions(lengths, tokens.size(1))
        packing = Packing.if_faster(real, memory.device)
        x = packing.pack(self.embed(tokens))
        contexts = self._contexts(x, packing, memory, frames)
        for number, (layer, context) in enumerate(zip(self.decoders, contexts, strict=True), 1):
            recomputed = number in getattr(self, "gradient_checkpoint_layers", ())
            x = (checkpoint(layer, x, context, use_reentrant=False) if recomputed else layer(x, context))[0]
        return self._logits(Packing.exact(real, x.device).pack(x) if packing.index is None else x)

    @torch.no_grad()
    def start(self, memory: Tensor, lengths: Tensor) -> Cache:
        """Project the encoder's output (batch, time, dim) once for a whole search."""
        real = real_positions(lengths, memory.size(1))
        return Cache(self._project_memory(memory, real), real)

    @torch.no_grad()
    def step(self, tokens: Tensor, cache: Cache) -> Tensor:
        """Logits (batch, beam, vocabulary) of what follows `tokens` (batch, beam)."""
        cache.advance(tokens.size(1))
        embedding, positions = self.embed
        x, layers = cache.with_position(embedding(tokens), positions), list(self.decoders)
        packing = Packing.padded(x)
        for number, (layer, sites) in enumerate(zip(layers, draw_sites(layers, x, packing), strict=True)):
            context = Context(packing, sites, cache.mask, cache.projected_memory(number), cache.memory_mask)
            x = layer.step(x, context, cache, number)
        return self._logits(x)
