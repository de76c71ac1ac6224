"""Switching a noise on while a trained model decodes."""

import itertools
from typing import Any

import torch
from torch import Tensor, nn

from espnet_dropdim.dropout import KINDS, build_noise, set_progress
from espnet_dropdim.inference.model import Model
from espnet_dropdim.nets.transformer.layers import DecoderLayer, EncoderLayer
from espnet_dropdim.support.errors import UserError


class _Held(nn.Module):
    """Keeps each of a layer's masks through all the steps of a search. The utterances of a batch share them."""

    def __init__(self, noise: nn.Module, sums: int) -> None:
        super().__init__()
        self.noise, self.sites = noise, itertools.cycle(range(sums))
        self.masks: dict[int, Tensor] = {}

    def forward(self, x: Tensor) -> Tensor:
        if (site := next(self.sites)) not in self.masks:
            self.masks[site] = self.noise(x.new_ones(1, 1, x.size(-1))).flatten()
        return x * self.masks[site]


def switch_on(spec: dict[str, Any], seed: int, model: Model) -> None:
    """At DropDim's place in every layer, instead of any noise that the model was trained with."""
    layers = [module for module in model.network.modules() if isinstance(module, EncoderLayer | DecoderLayer)]
    if len(set(map(type, layers))) < 2:
        raise UserError("noise at test time needs a Transformer encoder and decoder")
    held = []
    for layer in layers:
        noise = build_noise(spec, KINDS, "test_noise", model.network.encoder.output_size())
        set_progress(noise, 1.0)
        if noise.per_sample:
            held.append(_Held(noise, 3 if isinstance(layer, DecoderLayer) else 2))
        layer.after_residual = held[-1] if noise.per_sample else noise

    def draw_anew(*_: Any) -> None:
        for module in held:
            module.masks.clear()

    model.network.encoder.register_forward_pre_hook(draw_anew)
    torch.manual_seed(seed)
