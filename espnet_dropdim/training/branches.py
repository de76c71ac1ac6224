"""The loss of one CTC or attention branch. Texts and lengths are on the host, so nothing here waits for a GPU."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from espnet_dropdim.dropout.elementwise import dropout
from espnet_dropdim.espnet.models import CtcBranch, DecoderBranch, with_start
from espnet_dropdim.nets.loss import Prediction
from espnet_dropdim.nets.transformer.decoder import DropDimTransformerDecoder
from espnet_dropdim.nets.transformer.packing import Packing, real_positions

# Of the consistency weight. At a decoder's weight, CTC evens out its sharp peaks and drops words.
CTC_SHARE = 0.1


@dataclass(frozen=True)
class Padded:
    values: Tensor  # (batch, time, …)
    lengths: Tensor


@dataclass(frozen=True)
class BranchLoss:
    loss: Tensor
    logits: Tensor
    divergence: Tensor | None  # between the halves of a doubled batch, normalised as the loss is
    accuracy: Tensor | None = None


def _real_rows(x: Tensor, lengths: Tensor) -> Tensor:
    return Packing.exact(real_positions(lengths, x.size(1)), x.device).pack(x)


def ctc_loss(branch: CtcBranch, memory: Padded, text: Padded, doubled: bool) -> BranchLoss:
    """Its divergence is CR-CTC's (Yao et al. 2024): frame by frame, with the target side detached."""
    ctc = branch.ctc
    logits = ctc.ctc_lo(dropout(memory.values, ctc.dropout_rate))  # ESPnet applies that in validation too
    target = text.values.clamp(min=0).to(logits.device, non_blocking=True)
    log_probs = logits.log_softmax(-1, dtype=torch.promote_types(logits.dtype, torch.float32))
    loss = ctc.ctc_loss(log_probs.transpose(0, 1), target, memory.lengths.tolist(), text.lengths.tolist()).mean()
    if not doubled:
        return BranchLoss(loss, logits, None)
    frames = Prediction(_real_rows(logits, memory.lengths)).divergence_from_fixed_twins()
    return BranchLoss(loss, logits, CTC_SHARE * frames.sum() / (len(logits) // 2))


def attention_loss(branch: DecoderBranch, memory: Padded, text: Padded, doubled: bool) -> BranchLoss:
    """Its logits are (rows, vocabulary), of the real positions alone."""
    device, lengths = memory.values.device, text.lengths + 1
    inputs = with_start(text.values, branch.sos, branch.eos)
    target = nn.functional.pad(inputs[:, 1:], (0, 1), value=branch.eos)[real_positions(lengths, inputs.size(1))]
    inputs, target = inputs.to(device, non_blocking=True), target.to(device, non_blocking=True)
    if isinstance(branch.decoder, DropDimTransformerDecoder):
        logits = branch.decoder.real_logits(memory.values, memory.lengths, inputs, lengths)
    else:
        padded, _ = branch.decoder(memory.values, memory.lengths.to(device), inputs, lengths.to(device))
        logits = _real_rows(padded, lengths)
    prediction = Prediction(logits)
    terms = len(target) if branch.criterion.normalize_length else len(inputs)
    loss = branch.criterion.each_row(prediction, target).sum() / terms
    divergence = prediction.divergence().sum() / (terms // 2) if doubled else None
    return BranchLoss(loss, logits, divergence, (prediction.best == target).sum() / len(target))
