"""`encoder: dropdim_transformer`."""

from typing import Any

import torch
from espnet2.asr.encoder.transformer_encoder import TransformerEncoder
from torch import Tensor, nn

from espnet_dropdim.nets.linear import adopt_linear_layers
from espnet_dropdim.nets.transformer.checks import stock_options
from espnet_dropdim.nets.transformer.layers import EncoderLayer
from espnet_dropdim.nets.transformer.packing import Packing


def _pack(layer: Any, inputs: tuple[Tensor, Tensor]) -> tuple[Tensor, Packing]:
    packing = Packing.real_rows(inputs[1])
    return packing.pack(inputs[0]), packing


def _pad(layer: Any, inputs: Any, outputs: tuple[Tensor, Packing]) -> tuple[Tensor, Tensor]:
    return outputs[1].pad(outputs[0]), outputs[1].mask


def _exact_mask(embed: Any, inputs: tuple, outputs: tuple) -> tuple[Tensor, Tensor]:
    """In ESPnet 202511 an utterance's length after subsampling depends on the padding in its batch."""
    lengths = inputs[1].sum(-1, keepdim=True)
    for conv in embed.conv:
        if isinstance(conv, nn.Conv1d | nn.Conv2d):
            lengths = (lengths - conv.kernel_size[0]) // conv.stride[0] + 1
    return outputs[0], torch.arange(outputs[0].size(1), device=lengths.device) < lengths


class DropDimTransformerEncoder(TransformerEncoder):
    """ESPnet's Transformer encoder and all its options, plus those of `NOISE_KEYS`."""

    def __init__(self, input_size: int, **options: Any) -> None:
        width = options.get("output_size", 256)
        super().__init__(input_size, **stock_options(TransformerEncoder, options, "encoder_conf", width))
        for index, stock in enumerate(self.encoders):
            self.encoders[index] = EncoderLayer(stock, options)
        adopt_linear_layers(self)
        if options.get("input_layer", "conv2d") not in (None, "linear", "embed", "wav2vec"):
            self.embed.register_forward_hook(_exact_mask)
        # Convolutions over time inside the layers or the positions would carry padding into real frames.
        self.ignores_padding = (
            options.get("positionwise_layer_type", "linear") == "linear"
            and options.get("pos_enc_layer_type", "abs_pos") == "abs_pos"
        )

    def skip_padding(self) -> None:
        """From now on the layers compute real positions only. What the output holds at the others is not ESPnet's."""
        if not self.interctc_layer_idx:
            self.encoders[0].register_forward_pre_hook(_pack)
            self.encoders[-1].register_forward_hook(_pad)
