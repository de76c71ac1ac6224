"""The networks that score a batch of beams' next tokens, each with what it keeps between the steps of a search."""

from typing import Protocol

import torch
from espnet2.lm.seq_rnn_lm import SequentialRNNLM
from espnet2.lm.transformer_lm import TransformerLM
from torch import Tensor, nn

from espnet_dropdim.nets.faster import use_faster_modules
from espnet_dropdim.nets.rnn.language_model import DropDimRNN
from espnet_dropdim.nets.transformer.cache import PrefixCache
from espnet_dropdim.nets.transformer.decoder import DropDimTransformerDecoder
from espnet_dropdim.nets.transformer.layers import Context, EncoderLayer, draw_sites, take_over_layers
from espnet_dropdim.nets.transformer.packing import Packing

PADDING = 0  # ESPnet's Transformer language model never attends to this token


def _log_probs(logits: Tensor) -> Tensor:
    """In float32 at least, and in the place of the logits, which are a step's largest tensor."""
    logits = logits.to(torch.promote_types(logits.dtype, torch.float32))
    return torch.log_softmax(logits, -1, out=logits)


class Scorer(Protocol):
    """Its arguments are on the host, and its result is on the network's device."""

    def step(self, tokens: Tensor) -> Tensor:
        """Log-probabilities (batch, beam, vocabulary) of what follows each hypothesis's newest token (batch, beam)."""

    def keep_utterances(self, rows: list[int]) -> None:
        """Only these go on. A row either keeps its place, or comes from beyond the new end."""

    def keep_hypotheses(self, parents: Tensor) -> None:
        """`parents` (batch, beam) gives each new hypothesis's place in its old beam."""


class DecoderScorer:
    def __init__(self, decoder: DropDimTransformerDecoder, memory: Tensor, lengths: Tensor) -> None:
        self.decoder, self.cache, self.device = decoder, decoder.start(memory, lengths), memory.device

    def step(self, tokens: Tensor) -> Tensor:
        return _log_probs(self.decoder.step(tokens.to(self.device, non_blocking=True), self.cache))

    def keep_utterances(self, rows: list[int]) -> None:
        self.cache.keep_utterances(rows)

    def keep_hypotheses(self, parents: Tensor) -> None:
        self.cache.keep_hypotheses(parents)


class RecurrentScorer:
    """ESPnet's `seq_rnn` or our `dropdim_rnn`. Their state is one tensor (…, hypotheses, hidden), or an LSTM's two."""

    def __init__(self, lm: nn.Module, device: torch.device) -> None:
        self.lm, self.device = lm, device
        self.state: Tensor | tuple[Tensor, ...] | None = None
        self.places = torch.empty(0, 0)  # (batch, beam): where each hypothesis lies in the state

    def step(self, tokens: Tensor) -> Tensor:
        places = self.places.flatten().to(self.device, non_blocking=True)
        if isinstance(self.state, tuple):
            self.state = tuple(part.index_select(-2, places) for part in self.state)
        elif self.state is not None:
            self.state = self.state.index_select(-2, places)
        logits, self.state = self.lm(tokens.reshape(-1, 1).to(self.device, non_blocking=True), self.state)
        self.places = torch.arange(tokens.numel()).view(tokens.shape)
        return _log_probs(logits.view(*tokens.shape, -1))

    def keep_utterances(self, rows: list[int]) -> None:
        self.places = self.places[rows]

    def keep_hypotheses(self, parents: Tensor) -> None:
        self.places = self.places.gather(1, parents)


class TransformerLmScorer:
    """ESPnet's `transformer` language model, after `use_our_layers`."""

    def __init__(self, lm: TransformerLM, batch: int, like: Tensor) -> None:
        self.lm, self.layers, self.device = lm, list(lm.encoder.encoders), like.device
        heads, (width,) = self.layers[0].self_attn.heads, lm.encoder.after_norm.normalized_shape
        self.cache = PrefixCache(len(self.layers), batch, heads, width // heads, like)

    def _embed(self, tokens: Tensor) -> Tensor:
        *input_layers, positions = self.lm.encoder.embed
        x = self.lm.embed(tokens)
        for layer in input_layers:
            x = layer(x)
        return x if isinstance(positions, nn.Sequential) else self.cache.with_position(x, positions)  # pos_enc: null

    def step(self, tokens: Tensor) -> Tensor:
        self.cache.advance(tokens.size(1), hidden=tokens == PADDING)
        x = self._embed(tokens.to(self.device, non_blocking=True))
        packing = Packing.padded(x)
        for number, (layer, sites) in enumerate(zip(self.layers, draw_sites(self.layers, x, packing), strict=True)):
            x = layer.step(x, Context(packing, sites, self.cache.mask), self.cache, number)
        return _log_probs(self.lm.decoder(self.lm.encoder.after_norm(x)))

    def keep_utterances(self, rows: list[int]) -> None:
        self.cache.keep_utterances(rows)

    def keep_hypotheses(self, parents: Tensor) -> None:
        self.cache.keep_hypotheses(parents)


def use_our_layers(lm: nn.Module) -> None:
    """Prepare a language model for the batched search. ESPnet's search can then no longer use it."""
    use_faster_modules(lm)
    if isinstance(lm, TransformerLM):
        take_over_layers(lm.encoder.encoders, EncoderLayer, {})
    lm.eval()


def has_scorer(network: nn.Module) -> bool:
    return type(network) in (DropDimTransformerDecoder, TransformerLM, SequentialRNNLM, DropDimRNN)


def start_scorer(network: nn.Module, memory: Tensor, lengths: Tensor) -> Scorer:
    """For one search over a batch of encoder outputs (batch, time, dim)."""
    if isinstance(network, DropDimTransformerDecoder):
        return DecoderScorer(network, memory, lengths)
    if isinstance(network, TransformerLM):
        return TransformerLmScorer(network, len(memory), memory)
    return RecurrentScorer(network, memory.device)
