"""`decoder: dropdim_transformer`."""

from functools import partial
from typing import Any

import torch
from espnet2.asr.decoder.transformer_decoder import TransformerDecoder
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from espnet_dropdim.nets.linear import adopt_linear_layers
from espnet_dropdim.nets.transformer.cache import Cache
from espnet_dropdim.nets.transformer.checks import stock_options
from espnet_dropdim.nets.transformer.layers import DecoderLayer
from espnet_dropdim.nets.transformer.packing import Packing


def _real_rows(x: Tensor, lengths: Tensor) -> Packing:
    return Packing.real_rows(torch.arange(x.size(1), device=x.device) < lengths.view(-1, 1, 1))


class DropDimTransformerDecoder(TransformerDecoder):
    """ESPnet's Transformer decoder and all its options, plus those of `NOISE_KEYS`."""

    def __init__(self, vocab_size: int, encoder_output_size: int, **options: Any) -> None:
        stock = stock_options(TransformerDecoder, options, "decoder_conf", encoder_output_size)
        super().__init__(vocab_size, encoder_output_size, **stock)
        for index, layer in enumerate(self.decoders):
            self.decoders[index] = DecoderLayer(layer, options)
        adopt_linear_layers(self)

    def _logits(self, x: Tensor) -> Tensor:
        return self.output_layer(self.after_norm(x) if self.normalize_before else x)

    def packed_logits(self, memory: Tensor, frames: Tensor, tokens: Tensor, lengths: Tensor) -> tuple[Tensor, Packing]:
        """What `forward` gives at the real positions, and which those are."""
        source, target = _real_rows(memory, frames), _real_rows(tokens, lengths)
        causal = target.mask.new_ones(1, tokens.size(1), tokens.size(1)).tril()
        x, memory = target.pack(self.embed(tokens)), source.pack(memory)
        for number, layer in enumerate(self.decoders, 1):
            recomputed = number in getattr(self, "gradient_checkpoint_layers", ())
            call: Any = partial(checkpoint, layer, use_reentrant=False) if recomputed else layer
            x = call(x, causal, memory, source, None, target)[0]
        return self._logits(x), target

    @torch.no_grad()
    def start(self, memory: Tensor, lengths: Tensor) -> Cache:
        """Project the encoder's output (batch, time, dim) once for a whole search."""
        source = _real_rows(memory, lengths)
        memory = source.pack(memory)
        return Cache([layer.src_attn.keys_values(memory, source) for layer in self.decoders], source.mask)

    @torch.no_grad()
    def step(self, tokens: Tensor, cache: Cache) -> Tensor:
        """Log-probabilities (batch, beam, vocabulary) of what follows `tokens` (batch, beam)."""
        cache.advance(tokens.size(1))
        embedding, positions = self.embed
        x = embedding(tokens)
        positions.extend_pe(x.new_empty(1, cache.position + 1))
        x = x * positions.xscale + positions.pe[0, cache.position]
        for number, layer in enumerate(self.decoders):
            x = layer.step(x, cache, number)
        return self._logits(x).log_softmax(-1, dtype=x.dtype)
