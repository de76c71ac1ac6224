"""What training minimises. An objective turns a batch into a loss, its statistics and its logits."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import torch
from espnet2.lm.espnet_model import ESPnetLanguageModel
from espnet2.lm.espnet_model_multitask import ESPnetMultitaskLanguageModel
from torch import Tensor, nn

from espnet_dropdim.dropout import SecondPass
from espnet_dropdim.espnet.models import Branch, CtcBranch, DecoderBranch, EncoderDecoder
from espnet_dropdim.nets.half_weights import HalfWeights
from espnet_dropdim.nets.rnn.stream_model import NO_TARGET, StreamModel
from espnet_dropdim.support.errors import UserError
from espnet_dropdim.training.branches import BranchLoss, Padded, attention_loss, ctc_loss

Batch = Mapping[str, Any]  # ESPnet's, on the host: padded tensors, their lengths, and `utt_id`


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
        device = self.device
        moved = {k: v.to(device, non_blocking=True) if isinstance(v, Tensor) else v for k, v in batch.items()}
        return Outcome(*self.model(**moved))

    @property
    def device(self) -> torch.device:
        return next(self.model.parameters()).device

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


class _SameInBothPasses(nn.Module):
    """SpecAugment's time warp, for passes that are compared frame by frame."""

    def __init__(self, warp: nn.Module) -> None:
        super().__init__()
        self.warp = warp

    def forward(self, x: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        warped, _ = self.warp(x.chunk(2)[0], lengths.chunk(2)[0])
        return torch.cat([warped, warped]), lengths


def _weighted_sum(parts: list[tuple[float, Tensor]]) -> Tensor:
    first, *others = (value if weight == 1 else weight * value for weight, value in parts)
    return sum(others, first)


class BranchObjective(Objective):
    """ESPnet's loss for ASR, MT and ST: a weighted sum of CTC and attention branches, without the work on padding.

    With `consistency`, a training batch passes twice, as one doubled batch. Each branch then adds to the mean of its
    two losses that weight times its divergence between the two outputs.
    """

    model: Any

    def __init__(self, model: Any, per_token: bool, consistency: float) -> None:
        super().__init__(model, per_token)
        self.consistency = consistency
        self.branches: list[Branch] = model.branches()
        decoders = [branch.decoder for branch in self.branches if isinstance(branch, DecoderBranch)]
        self.half_weights = {part: HalfWeights(part) for part in (model.encoder, *decoders)}
        specaug = getattr(model, "specaug", None)
        if consistency and len(decoders) < len(self.branches) and specaug is not None and specaug.time_warp is not None:
            specaug.time_warp = _SameInBothPasses(specaug.time_warp)

    def _encode(self, batch: Batch, passes: int) -> dict[int | None, Padded]:
        """The encoder's output under None, and that of each layer with an intermediate CTC under its number."""
        model, device = self.model, self.device
        inputs, lengths = batch[model.source].to(device, non_blocking=True), batch[f"{model.source}_lengths"]
        if passes > 1:
            inputs, lengths = torch.cat([inputs] * passes), lengths.repeat(passes)
        with self.half_weights[model.encoder].in_use(device):
            output, frames = model.encode(
                inputs, lengths if model.takes_host_lengths else lengths.to(device, non_blocking=True)
            )
        memory, intermediate = output if isinstance(output, tuple) else (output, [])
        frames = frames.cpu()
        return {layer: Padded(values, frames) for layer, values in [(None, memory), *intermediate]}

    def _branch_loss(self, branch: Any, memories: dict[int | None, Padded], batch: Batch, passes: int) -> BranchLoss:
        text = Padded(batch[branch.text].repeat(passes, 1), batch[f"{branch.text}_lengths"].repeat(passes))
        if isinstance(branch, CtcBranch):
            return ctc_loss(branch, memories[branch.layer], text, doubled=passes == 2)
        with self.half_weights[branch.decoder].in_use(self.device):
            return attention_loss(branch, memories[None], text, doubled=passes == 2)

    def _stats(self, results: dict[Any, BranchLoss]) -> dict[str, Tensor | None]:
        """Under ESPnet's names."""
        stats = {branch.accuracy_name: each.accuracy for branch, each in results.items() if each.accuracy is not None}
        for name in dict.fromkeys(name for branch in results for name in branch.loss_names):
            parts = [branch for branch in results if name in branch.loss_names]
            total = sum(branch.weight for branch in parts)
            stats[name] = _weighted_sum([(branch.weight / total, results[branch].loss.detach()) for branch in parts])
        return dict(stats)

    def forward(self, batch: Batch) -> Outcome:
        if self.model.reports_error_rates and not self.model.training:
            return super().forward(batch)
        passes = 2 if self.consistency and self.model.training else 1
        memories = self._encode(batch, passes)
        results = {branch: self._branch_loss(branch, memories, batch, passes) for branch in self.branches}
        loss = _weighted_sum([(branch.weight, each.loss) for branch, each in results.items()])
        stats = self._stats(results) | {"loss": loss.detach()}
        if divergences := [(b.weight, each.divergence) for b, each in results.items() if each.divergence is not None]:
            divergence = _weighted_sum(divergences)
            loss, stats["divergence"] = loss + self.consistency * divergence, divergence.detach()
        return Outcome(loss, stats, len(batch[self.model.source]), [each.logits for each in results.values()])


def build_objective(model: nn.Module, per_token: bool = False, consistency: float = 0.0) -> Objective:
    """`per_token` is the model's `length_normalized_loss`."""
    if not consistency and any(isinstance(module, SecondPass) for module in model.modules()):
        raise UserError("a noise with `passes: second` needs --consistency, without which there is only one pass")
    branches = model.branches() if isinstance(model, EncoderDecoder) else []
    if branches and all(branch.ctc.ctc_type == "builtin" for branch in branches if isinstance(branch, CtcBranch)):
        return BranchObjective(model, per_token, consistency)
    if consistency:
        raise UserError(
            "--consistency needs an ASR, MT or ST model whose loss is made of attention decoders and the built-in "
            "CTC; leave it out for this model"
        )
    if isinstance(model, StreamModel):
        return StreamObjective(model, per_token=True)
    if isinstance(model, ESPnetLanguageModel | ESPnetMultitaskLanguageModel):
        return LanguageObjective(model, per_token=True)
    return Objective(model, per_token)
