"""`encoder: dropdim_transformer`."""

from typing import Any

from espnet2.asr.encoder.transformer_encoder import TransformerEncoder

from espnet_dropdim import compat
from espnet_dropdim.nets.layers import EncoderLayer
from espnet_dropdim.nets.options import stock_options


class DropDimTransformerEncoder(TransformerEncoder):
    """ESPnet's Transformer encoder and all its options, plus `after_residual` and `in_attention`."""

    def __init__(self, input_size: int, after_residual: Any = None, in_attention: Any = None, **options: Any) -> None:
        width = options.get("output_size", 256)
        super().__init__(input_size, **stock_options(TransformerEncoder, options, "encoder_conf", width))
        for index, stock in enumerate(self.encoders):
            self.encoders[index] = EncoderLayer(stock, after_residual, in_attention)
        compat.use_exact_subsampled_lengths(self.embed)
        # Convolutions over time inside the layers or the positions would carry padding into real frames.
        self.ignores_padding = (
            options.get("positionwise_layer_type", "linear") == "linear"
            and options.get("pos_enc_layer_type", "abs_pos") == "abs_pos"
        )
