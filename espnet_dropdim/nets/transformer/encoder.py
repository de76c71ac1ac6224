"""`encoder: dropdim_transformer`."""

from typing import Any

import torch
from espnet2.asr.encoder.transformer_encoder import TransformerEncoder
from torch import Tensor, nn

from espnet_dropdim.nets.faster import use_faster_modules
from espnet_dropdim.nets.transformer.checks import stock_options
from espnet_dropdim.nets.transformer.layers import EncoderLayer, encoder_contexts, take_over_layers
from espnet_dropdim.nets.transformer.packing import Packing, real_positions

SHORTEST_INPUT = 15  # frames, which every subsampling takes. ESPnet's own method checks a shorter one


def _subsampled(embed: Any, lengths: Tensor) -> Tensor:
    for conv in embed.conv:
        if isinstance(conv, nn.Conv1d | nn.Conv2d):
            lengths = (lengths - conv.kernel_size[0]) // conv.stride[0] + 1
    return lengths.clamp(min=0)


def _exact_mask(embed: Any, inputs: tuple, outputs: tuple) -> tuple[Tensor, Tensor] | None:
    """In ESPnet 202511 an utterance's length after subsampling depends on the padding in its batch."""
    (_, mask), (x, _) = inputs, outputs
    if mask is None:
        return None
    return x, torch.arange(x.size(1), device=x.device) < _subsampled(embed, mask.sum(-1, keepdim=True))


class DropDimTransformerEncoder(TransformerEncoder):
    """ESPnet's Transformer encoder and all its options, plus those of `NOISE_KEYS`."""

    def __init__(self, input_size: int, **options: Any) -> None:
        width = options.get("output_size", 256)
        super().__init__(input_size, **stock_options(TransformerEncoder, options, "encoder_conf", width))
        use_faster_modules(self)
        take_over_layers(self.encoders, EncoderLayer, options)
        self.subsamples = str(options.get("input_layer", "conv2d")).startswith("conv")
        if self.subsamples:
            self.embed.register_forward_hook(_exact_mask)
        # Convolutions over time inside the layers or the positions would carry padding into real frames.
        self.ignores_padding = (
            options.get("positionwise_layer_type", "linear") == "linear"
            and options.get("pos_enc_layer_type", "abs_pos") == "abs_pos"
        )
        self.skips_padding = False  # if set, what the output holds at padded positions is not ESPnet's

    def forward(self, xs_pad: Tensor, ilens: Tensor, *args: Any, **options: Any) -> tuple[Any, Tensor, None]:
        """`ilens` may be on the host, which saves waiting for a GPU. ESPnet's own method serves the rare options."""
        if args or options or self.interctc_layer_idx or (self.subsamples and xs_pad.size(1) < SHORTEST_INPUT):
            return super().forward(xs_pad, ilens, *args, **options)
        if self.subsamples:
            x, lengths = self.embed(xs_pad, None)[0], _subsampled(self.embed, ilens)
        else:
            x, lengths = xs_pad if self.embed is None else self.embed(xs_pad), ilens
        real = real_positions(lengths, x.size(1))
        packing = Packing.if_faster(real, x.device) if self.skips_padding else Packing.padded(x)
        x = packing.pack(x)
        layers, visible = list(self.encoders), None if real.all() else real.unsqueeze(1)
        for layer, context in zip(layers, encoder_contexts(layers, x, packing, visible), strict=True):
            x = layer(x, context)[0]
        return packing.pad(self.after_norm(x) if self.normalize_before else x), lengths, None
