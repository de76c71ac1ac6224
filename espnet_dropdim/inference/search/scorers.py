"""The networks that score a batch of beams' next tokens, each with what it keeps between the steps of a search."""

from typing import Protocol

import torch
from espnet2.lm.seq_rnn_lm import SequentialRNNLM
from espnet2.lm.transformer_lm import TransformerLM
from torch import Tensor, nn
from torch.nn.functional import scaled_dot_product_attention

from espnet_dropdim.nets.rnn.language_model import DropDimRNN
from espnet_dropdim.nets.transformer.cache import PrefixCache
from espnet_dropdim.nets.transformer.decoder import DropDimTransformerDecoder

PADDING = 0  # the token that pads a language model's input


def _log_probs(logits: Tensor) -> Tensor:
    return logits.log_softmax(-1, dtype=torch.promote_types(logits.dtype, torch.float32))


class Scorer(Protocol):
    def step(self, tokens: Tensor) -> Tensor:
        """Log-probabilities (batch, beam, vocabulary) of what follows each hypothesis's newest token (batch, beam)."""

    def keep_utterances(self, rows: list[int]) -> None:
        """Only these go on. A row either keeps its place, or comes from beyond the new end."""

    def keep_hypotheses(self, parents: Tensor) -> None:
        """`parents` (batch, beam) gives each new hypothesis's place in its old beam."""


class DecoderScorer:
    def __init__(self, decoder: DropDimTransformerDecoder, memory: Tensor, lengths: Tensor) -> None:
        self.decoder, self.cache = decoder, decoder.start(memory, lengths)

    def step(self, tokens: Tensor) -> Tensor:
        return self.decoder.step(tokens, self.cache)

    def keep_utterances(self, rows: list[int]) -> None:
        self.cache.keep_utterances(rows)

    def keep_hypotheses(self, parents: Tensor) -> None:
        self.cache.keep_hypotheses(parents)


class RecurrentScorer:
    """ESPnet's `seq_rnn` or our `dropdim_rnn`. Their state is one tensor (…, hypotheses, hidden), or an LSTM's two."""

    def __init__(self, lm: nn.Module) -> None:
        self.lm = lm
        self.state: Tensor | tuple[Tensor, ...] | None = None
        self.places = torch.empty(0, 0)  # (batch, beam): where each hypothesis lies in the state

    def step(self, tokens: Tensor) -> Tensor:
        if isinstance(self.state, tuple):
            self.state = tuple(part.index_select(-2, self.places.flatten()) for part in self.state)
        elif self.state is not None:
            self.state = self.state.index_select(-2, self.places.flatten())
        logits, self.state = self.lm(tokens.reshape(-1, 1), self.state)
        self.places = torch.arange(tokens.numel(), device=tokens.device).view(tokens.shape)
        return _log_probs(logits.view(*tokens.shape, -1))

    def keep_utterances(self, rows: list[int]) -> None:
        self.places = self.places[rows]

    def keep_hypotheses(self, parents: Tensor) -> None:
        self.places = self.places.gather(1, parents)


class TransformerLmScorer:
    """ESPnet's `transformer` language model, which by itself projects every key and value again at each step."""

    def __init__(self, lm: TransformerLM, batch: int, like: Tensor) -> None:
        self.lm, self.layers = lm, lm.encoder.encoders
        attention = self.layers[0].self_attn
        self.cache = PrefixCache(len(self.layers), batch, attention.h, attention.d_k, like)

    def _embed(self, tokens: Tensor) -> Tensor:
        *input_layers, positions = self.lm.encoder.embed
        x = self.lm.embed(tokens)
        for layer in input_layers:
            x = layer(x)
        return x if isinstance(positions, nn.Sequential) else self.cache.with_position(x, positions)  # pos_enc: null

    def _attend(self, number: int, x: Tensor) -> Tensor:
        attention = self.layers[number].self_attn
        query, key, value = attention.forward_qkv(x, x, x)
        keys, values = self.cache.extended(number, (key, value))
        with torch.autocast(x.device.type, enabled=False):
            heads = scaled_dot_product_attention(query.to(keys.dtype), keys, values, self.cache.visible.unsqueeze(1))
        return attention.linear_out(heads.transpose(1, 2).flatten(2))

    def step(self, tokens: Tensor) -> Tensor:
        self.cache.advance(tokens.size(1))
        self.cache.visible[..., -tokens.size(1) :] &= (tokens != PADDING).unsqueeze(2)  # the model never attends to it
        x = self._embed(tokens).to(self.cache.store.dtype)
        for number, layer in enumerate(self.layers):
            x = x + self._attend(number, layer.norm1(x))
            x = x + layer.feed_forward(layer.norm2(x))
        return _log_probs(self.lm.decoder(self.lm.encoder.after_norm(x)))

    def keep_utterances(self, rows: list[int]) -> None:
        self.cache.keep_utterances(rows)

    def keep_hypotheses(self, parents: Tensor) -> None:
        self.cache.keep_hypotheses(parents)


def has_scorer(network: nn.Module) -> bool:
    return type(network) in (DropDimTransformerDecoder, TransformerLM, SequentialRNNLM, DropDimRNN)


def start_scorer(network: nn.Module, memory: Tensor, lengths: Tensor) -> Scorer:
    """For one search over a batch of encoder outputs (batch, time, dim)."""
    if isinstance(network, DropDimTransformerDecoder):
        return DecoderScorer(network, memory, lengths)
    if isinstance(network, TransformerLM):
        return TransformerLmScorer(network, len(memory), memory)
    return RecurrentScorer(network)
