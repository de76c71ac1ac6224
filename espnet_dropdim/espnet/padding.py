"""Where ESPnet's networks meet a batch's padding."""

import torch
from espnet2.asr.encoder.conformer_encoder import ConformerEncoder
from espnet2.asr.encoder.e_branchformer_encoder import EBranchformerEncoder
from espnet2.train.abs_espnet_model import AbsESPnetModel
from torch import Tensor

from espnet_dropdim.espnet import versions
from espnet_dropdim.espnet.models import encoder_ignores_padding, has_plain_encoder
from espnet_dropdim.nets.hybrids import DropDimConformerEncoder, DropDimEBranchformerEncoder

# The options of the Conformer and the E-Branchformer that read a batch's padding, or its padded length.
_READ_PADDING = {
    "LegacyRelPositionMultiHeadedAttention",
    "FastSelfAttention",
    "ConvolutionalPositionalEmbedding",
    "MultiLayeredConv1d",
    "Conv1dLinear",
}


def encodes_batches_exactly(model: AbsESPnetModel) -> bool:
    """Whether the encoder, given nothing but features, gives an input in a padded batch what it gives it alone."""
    encoder = model.encoder
    if getattr(encoder, "interctc_use_conditioning", False) or getattr(encoder, "ctc_trim", False):
        return False
    if type(encoder) in (ConformerEncoder, EBranchformerEncoder, DropDimConformerEncoder, DropDimEBranchformerEncoder):
        parts = {type(module).__name__ for module in encoder.modules()}
        return versions.CONVOLUTIONS_MASK_PADDING and has_plain_encoder(model) and not parts & _READ_PADDING
    return encoder_ignores_padding(model)


def padding_mask(lengths: Tensor, xs: Tensor | None, length_dim: int, maxlen: int | None = None) -> Tensor:
    """ESPnet's `_make_pad_mask_traceable`, which takes its rows from a square of frames by frames."""
    if xs is None:
        return torch.arange(int(lengths.max()) if maxlen is None else maxlen, device=lengths.device) >= lengths[:, None]
    time = 1 if length_dim == 1 else xs.dim() - 1
    mask = torch.arange(xs.size(time), device=xs.device) >= lengths.to(xs.device, non_blocking=True)[:, None]
    if xs.dim() == 3:
        mask = mask.unsqueeze(3 - time).expand(xs.shape).contiguous()
    return mask


def use_linear_padding_masks() -> None:
    """Every front end, normalisation and encoder of ESPnet's reaches that function through `make_pad_mask`."""
    vars(versions.nets_utils)["_make_pad_mask_traceable"] = padding_mask
