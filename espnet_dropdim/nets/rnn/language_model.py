"""`lm: dropdim_rnn`: O'Neill and Bollegala's language models, with a noise at each of three sites."""

import inspect
from functools import partial
from typing import Any

import torch
from espnet2.lm.abs_model import AbsLM
from torch import Tensor, nn

from espnet_dropdim.dropout import KINDS, Concrete, build_noise
from espnet_dropdim.dropout.base import checked_count
from espnet_dropdim.nets.linear import Linear
from espnet_dropdim.nets.rnn import cells
from espnet_dropdim.support.errors import UserError, check_names

INIT_RANGE = 0.1


class DropDimRNN(AbsLM):
    def __init__(
        self,
        vocab_size: int,
        cell: str = "lstm",
        embed_dim: int = 300,
        hidden_size: int = 300,
        num_layers: int = 2,
        depth: int = 3,
        tie_weights: bool = False,
        input_dropout: Any = None,
        hidden_dropout: Any = None,
        output_dropout: Any = None,
        **unknown: Any,
    ) -> None:
        super().__init__()
        check_names(unknown, list(inspect.signature(DropDimRNN).parameters)[1:-1], "lm_conf key")
        check_names([cell], ["lstm", "gru", "highway"], "lm_conf.cell")
        sizes = {"embed_dim": embed_dim, "hidden_size": hidden_size, "num_layers": num_layers, "depth": depth}
        for name, size in sizes.items():
            checked_count(size, f"lm_conf.{name}", 1)
        self.hidden_size = hidden_size
        self.embedding = nn.Embedding(vocab_size, embed_dim)
        build = partial(cells.Highway, depth=depth) if cell == "highway" else getattr(cells, cell.upper())
        layers = [build(size, hidden_size) for size in [embed_dim] + [hidden_size] * (num_layers - 1)]
        self.layers: Any = nn.ModuleList(layers)
        self.output = Linear(hidden_size, vocab_size)
        if not isinstance(tie_weights, bool):
            raise UserError(f"lm_conf.tie_weights must be true or false, not {tie_weights!r}")
        if tie_weights:
            if embed_dim != hidden_size:
                raise UserError(f"lm_conf.tie_weights needs embed_dim ({embed_dim}) = hidden_size ({hidden_size})")
            self.output.weight = self.embedding.weight
        for parameter in self.parameters():
            nn.init.uniform_(parameter, -INIT_RANGE, INIT_RANGE)
        for layer in layers if cell == "highway" else ():
            layer.close_gates()

        (first, *later), recurrent = zip(*(layer.readers() for layer in layers), strict=True)
        self.input_dropout = self._noise(input_dropout, "input_dropout", embed_dim, first)
        readers = [weight for weights in (*later, *recurrent) for weight in weights]
        self.hidden_dropout = self._noise(hidden_dropout, "hidden_dropout", hidden_size, readers)
        self.output_dropout = self._noise(output_dropout, "output_dropout", hidden_size, [self.output.weight])

    @staticmethod
    def _noise(spec: Any, site: str, width: int, readers: list[Tensor]) -> nn.Module:
        noise = nn.Identity() if spec is None else build_noise(spec, KINDS, site, width)
        if isinstance(noise, Concrete):
            noise.readers = readers
        return noise

    def _recurrent_mask(self, x: Tensor) -> Tensor | None:
        """None where the noise is off, so that the fused kernel runs."""
        ones = x.new_ones(()).expand(*x.shape[:2], self.hidden_size)
        mask = self.hidden_dropout(ones)
        return None if mask is ones else mask

    def forward(self, tokens: Tensor, state: Tensor | None) -> tuple[Tensor, Tensor]:
        """Logits (batch, time, vocabulary) of what follows each token, and the state (layers, parts, batch, hidden)."""
        x = self.input_dropout(self.embedding(tokens))
        if state is None:
            state = x.new_zeros(len(self.layers), self.layers[0].parts, len(x), self.hidden_size)
        states = []
        with torch.autocast(x.device.type, enabled=False):  # rounding would build up along the stream
            for number, layer in enumerate(self.layers):
                x = self.hidden_dropout(x) if number else x
                x, last = layer.run(x, state[number], self._recurrent_mask(x))
                states.append(last)
        return self.output(self.output_dropout(x)), torch.stack(states)

    def batch_score(self, ys: Tensor, states: list[Any], xs: Tensor) -> tuple[Tensor, list[Tensor]]:
        """ESPnet's interface for a language model in a search."""
        logits, state = self(ys[:, -1:], None if states[0] is None else torch.stack(states, 2))
        return logits[:, 0].log_softmax(-1), list(state.unbind(2))

    def score(self, y: Tensor, state: Any, x: Tensor) -> tuple[Tensor, Tensor]:
        log_probs, states = self.batch_score(y.unsqueeze(0), [state], x)
        return log_probs[0], states[0]
