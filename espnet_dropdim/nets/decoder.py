"""`decoder: dropdim_transformer`, and its key/value cache."""

from dataclasses import dataclass
from typing import Any

import torch
from espnet2.asr.decoder.transformer_decoder import TransformerDecoder
from torch import Tensor

from espnet_dropdim.nets.attention import KeysValues
from espnet_dropdim.nets.layers import DecoderLayer
from espnet_dropdim.nets.options import stock_options


@dataclass
class Cache:
    """What a search keeps between steps. The lists have one entry per layer."""

    memory: list[KeysValues]  # a row per utterance
    memory_mask: Tensor  # (batch, 1, time)
    past: list[KeysValues | None]  # a row per hypothesis
    position: int = 0

    def keep_hypotheses(self, rows: Tensor) -> None:
        self.past = [past and (past[0].index_select(0, rows), past[1].index_select(0, rows)) for past in self.past]

    def keep_utterances(self, rows: Tensor) -> None:
        self.memory = [(key[rows], value[rows]) for key, value in self.memory]
        self.memory_mask = self.memory_mask[rows]


class DropDimTransformerDecoder(TransformerDecoder):
    """ESPnet's Transformer decoder and all its options, plus `after_residual` and `in_attention`."""

    def __init__(
        self,
        vocab_size: int,
        encoder_output_size: int,
        after_residual: Any = None,
        in_attention: Any = None,
        **options: Any,
    ) -> None:
        options = stock_options(TransformerDecoder, options, "decoder_conf", encoder_output_size)
        super().__init__(vocab_size, encoder_output_size, **options)
        for index, stock in enumerate(self.decoders):
            self.decoders[index] = DecoderLayer(stock, after_residual, in_attention)

    def start(self, memory: Tensor, lengths: Tensor) -> Cache:
        """Project the encoder's output (batch, time, dim) once for a whole search."""
        mask = torch.arange(memory.size(1), device=memory.device) < lengths.view(-1, 1, 1)
        projected = [layer.src_attn.keys_values(memory) for layer in self.decoders]
        return Cache([(k.contiguous(), v.contiguous()) for k, v in projected], mask, [None] * len(projected))

    def step(self, tokens: Tensor, cache: Cache) -> Tensor:
        """Log-probabilities (batch, beam, vocabulary) of what follows `tokens` (batch, beam)."""
        embedding, positions = self.embed
        x = embedding(tokens)
        positions.extend_pe(x.new_empty(1, cache.position + 1))
        x = x * positions.xscale + positions.pe[0, cache.position]
        for index, layer in enumerate(self.decoders):
            x, cache.past[index] = layer.step(x, cache.past[index], cache.memory[index], cache.memory_mask)
        cache.position += 1
        return self.output_layer(self.after_norm(x) if self.normalize_before else x).log_softmax(-1)
