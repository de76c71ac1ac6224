"""What training minimises. An objective turns a batch into a loss, its statistics and its logits."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import torch
from espnet2.lm.espnet_model import ESPnetLanguageModel
from espnet2.lm.espnet_model_multitask import ESPnetMultitaskLanguageModel
from torch import Tensor, nn

from espnet_dropdim.espnet.models import CtcBranch, DecoderBranch, EncoderDecoder, with_start
from espnet_dropdim.nets.rnn.stream_model import NO_TARGET, StreamModel
from espnet_dropdim.nets.transformer.decoder import DropDimTransformerDecoder

Batch = Mapping[str, Any]  # ESPnet's: padded tensors, their lengths, and `utt_id`


@dataclass
class Outcome:
    loss: Tensor
    stats: dict[str, Tensor | None]
    weight: Tensor | int  # of this batch in an epoch's statistics
    logits: list[Tensor] = field(default_factory=list)  # of each of the model's branches


class Objective(nn.Module):
    """The loss of any ESPnet model, as its own `forward` gives it: a mean over utterances, or over tokens."""

    def __init__(self, model: nn.Module, per_token: bool) -> None:
        super().__init__()
        self.model, self.per_token = model, per_token

    def forward(self, batch: Batch) -> Outcome:
        return Outcome(*self.model(**batch))

    def terms(self, batch: Batch) -> int:
        """How many terms this batch's loss is the mean of. Each text ends with one more token, <sos/eos>."""
        return len(batch["utt_id"]) + (int(batch["text_lengths"].sum()) if self.per_token else 0)

    def summarise(self, means: dict[str, float]) -> dict[str, float]:
        """An epoch's statistics, from the means over its batches."""
        return means


class LanguageObjective(Objective):
    def summarise(self, means: dict[str, float]) -> dict[str, float]:
        return means | {"perplexity": math.exp(min(means["loss"], 700))}


class StreamObjective(LanguageObjective):
    def terms(self, batch: Batch) -> int:
        return int((batch["targets"] != NO_TARGET).sum())


def _ctc(branch: CtcBranch, memory: Tensor, frames: Tensor, text: Tensor, lengths: Tensor) -> Outcome:
    logits = branch.ctc.ctc_lo(nn.functional.dropout(memory, branch.ctc.dropout_rate))
    return Outcome(branch.ctc.loss_fn(logits.transpose(0, 1), text, frames, lengths), {}, len(text), [logits])


def _attention(branch: DecoderBranch, memory: Tensor, frames: Tensor, text: Tensor, lengths: Tensor) -> Outcome:
    padding, inputs = branch.criterion.padding_idx, with_start(text, branch.sos, branch.eos)
    target = nn.functional.pad(text.masked_fill(text < 0, padding), (0, 1), value=padding)
    target.scatter_(1, lengths.unsqueeze(1), branch.eos)
    if isinstance(branch.decoder, DropDimTransformerDecoder):
        logits, packing = branch.decoder.packed_logits(memory, frames, inputs, lengths + 1)
        target = packing.pack(target)
    else:
        logits = branch.decoder(memory, frames, inputs, lengths + 1)[0]
    accuracy = (logits.detach().max(-1).indices == target).sum() / (target != padding).sum()
    return Outcome(branch.criterion(logits, target, len(text)), {branch.accuracy_name: accuracy}, len(text), [logits])


class BranchObjective(Objective):
    """ESPnet's loss for ASR, MT and ST: a weighted sum of CTC and attention branches, without the work on padding."""

    model: Any

    def forward(self, batch: Batch) -> Outcome:
        model, branches = self.model, self.model.branches()
        if model.reports_error_rates and not model.training:
            return super().forward(batch)
        output, frames = model.encode(batch[model.source], batch[f"{model.source}_lengths"])
        memory, intermediate = output if isinstance(output, tuple) else (output, [])
        memories = {None: memory, **dict(intermediate)}
        stats: dict[str, Tensor | None] = {}
        losses, logits = {}, []
        for branch in branches:
            text = batch[branch.text], batch[f"{branch.text}_lengths"]
            if isinstance(branch, CtcBranch):
                outcome = _ctc(branch, memories[branch.layer], frames, *text)
            else:
                outcome = _attention(branch, memory, frames, *text)
            losses[branch] = outcome.loss
            stats |= outcome.stats
            logits += outcome.logits
        for name in dict.fromkeys(name for branch in branches for name in branch.loss_names):
            parts = [branch for branch in branches if name in branch.loss_names]
            total = sum(branch.weight for branch in parts)
            stats[name] = torch.stack([branch.weight / total * losses[branch].detach() for branch in parts]).sum()
        loss = torch.stack([branch.weight * losses[branch] for branch in branches]).sum()
        return Outcome(loss, stats | {"loss": loss.detach()}, len(memory), logits)


def build_objective(model: nn.Module, per_token: bool = False) -> Objective:
    """`per_token` is the model's `length_normalized_loss`."""
    if isinstance(model, StreamModel):
        return StreamObjective(model, per_token=True)
    if isinstance(model, ESPnetLanguageModel | ESPnetMultitaskLanguageModel):
        return LanguageObjective(model, per_token=True)
    branches = model.branches() if isinstance(model, EncoderDecoder) else []
    if branches and all(branch.ctc.ctc_type == "builtin" for branch in branches if isinstance(branch, CtcBranch)):
        return BranchObjective(model, per_token)
    return Objective(model, per_token)
