"""One pass over the training or the validation data."""

import argparse
import itertools
import logging
import math
from collections.abc import Callable, Iterable, Iterator, Sequence, Sized
from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from typing import Any

import torch
from espnet2.schedulers.abs_scheduler import AbsBatchStepScheduler
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from espnet_dropdim.dropout import learnt_rates
from espnet_dropdim.nets.transformer.layers import DecoderLayer, EncoderLayer
from espnet_dropdim.support.errors import UserError
from espnet_dropdim.support.precision import autocast, choose_precision
from espnet_dropdim.support.progress import log_is_on_terminal, progress_bar
from espnet_dropdim.training.data import Filler
from espnet_dropdim.training.meter import Meter, Readings
from espnet_dropdim.training.objective import Outcome, build_objective
from espnet_dropdim.training.ranks import current_place, summed

log = logging.getLogger(__name__)

Batch = tuple[list[str], dict[str, Any]]


def _is_filler(batch: Batch) -> bool:
    return any(isinstance(key, Filler) for key in batch[0][:1])


@dataclass
class Tally:
    """Of an epoch so far."""

    meter: Meter = field(default_factory=Meter)
    batches: int = 0
    total: int | None = None  # the batches of the whole epoch, where that is known
    updates: int = 0
    skipped: int = 0  # updates whose gradient was not finite


class Loop:
    def __init__(self, model: Any, optimizer: torch.optim.Optimizer, scheduler: Any, args: argparse.Namespace) -> None:
        self.model, self.optimizer, self.scheduler, self.args = model, optimizer, scheduler, args
        self.parameters = list(model.parameters())
        self.device, self.place = self.parameters[0].device, current_place()
        self.dtype = choose_precision(args.precision if args.train_dtype == "float32" else "float32", self.device)
        self.scaler = torch.amp.GradScaler(self.device.type, enabled=self.dtype == torch.float16)
        self.learnt = learnt_rates(model)
        if args.compile:
            for module in model.modules():
                if isinstance(module, EncoderLayer | DecoderLayer):  # layers of one kind share their compiled code
                    module.compile(dynamic=True)
        per_token = bool(args.model_conf.get("length_normalized_loss"))
        self.objective = build_objective(model, per_token, args.consistency)
        self.shared: Any = self.objective
        if self.place.world > 1:
            self.shared = DistributedDataParallel(self.objective, find_unused_parameters=args.unused_parameters)

    def _forward(self, objective: nn.Module, batch: Batch) -> Outcome:
        ids, values = batch
        with autocast(self.device, self.dtype):
            outcome = objective(values | {"utt_id": ids})
        return replace(outcome, weight=0) if _is_filler(batch) else outcome

    def _terms(self, batch: Batch) -> int:
        ids, values = batch
        return 0 if _is_filler(batch) else self.objective.terms(values | {"utt_id": ids})

    def _shares(self, group: Sequence[Batch]) -> list[Any]:
        """What to multiply each loss by, so that the ranks' mean gradient is the whole batch's."""
        if self.place.world == 1:
            return [1.0] * len(group)
        terms = torch.tensor([float(self._terms(batch)) for batch in group]).to(self.device, non_blocking=True)
        return list(self.place.world * terms / summed(terms.clone()))

    def _step(self) -> Tensor:
        """Clip the gradient and update the weights, unless it is not finite. Gives its norm."""
        optimizer, clip = self.optimizer, self.args.grad_clip
        self.scaler.unscale_(optimizer)
        gradients = [parameter.grad for parameter in self.parameters if parameter.grad is not None]
        norm = nn.utils.get_total_norm(gradients, self.args.grad_clip_type, foreach=True)
        if all(group.get("fused") for group in optimizer.param_groups):
            # A fused optimiser divides by a scale and skips an update on the device, as it does for GradScaler.
            optimizer.grad_scale = ((norm.float() + 1e-6) / clip).clamp(min=1)  # type: ignore[attr-defined]
            optimizer.found_inf = (~norm.isfinite()).float()  # type: ignore[attr-defined]
            optimizer.step()
        elif norm.isfinite():
            nn.utils.clip_grads_with_norm_(self.parameters, clip, norm, foreach=True)
            optimizer.step()
        self.scaler.update()
        optimizer.zero_grad()
        return norm

    def _launch_update(self, group: Sequence[Batch]) -> Readings:
        """One optimiser step, without waiting for the device. `_finish_update` must follow before the next."""
        results = []
        for batch, share in zip(group, self._shares(group), strict=True):
            with self.shared.no_sync() if self.place.world > 1 and batch is not group[-1] else nullcontext():
                outcome = self._forward(self.shared, batch)
                loss = sum((noise.penalty() for noise in self.learnt.values()), outcome.loss * share)
                self.scaler.scale(loss / len(group)).backward()
            results.append((outcome.stats, outcome.weight))
        norm = self._step()
        return Readings([(stats | {"grad_norm": norm}, weight) for stats, weight in results])

    def _finish_update(self, readings: Readings, tally: Tally) -> None:
        """An update whose gradient was not finite has changed nothing, and counts for nothing."""
        batches = readings.fetch()
        tally.batches += len(batches)
        if not math.isfinite(batches[0][0]["grad_norm"]):
            tally.skipped += 1
            return
        tally.updates += 1
        if isinstance(self.scheduler, AbsBatchStepScheduler):
            self.scheduler.step()
        for stats, weight in batches:
            tally.meter.add(stats, weight)

    def _updates(self, batches: Iterable[Batch], tally: Tally) -> Iterator[int]:
        """Gives the number of batches in each update, once it is finished. The next are fetched while a GPU works."""
        groups = itertools.batched(batches, self.args.accum_grad)  # of each update; the last may be short
        group = next(groups, None)
        while group:
            readings, size = self._launch_update(group), len(group)
            group = next(groups, None)
            self._finish_update(readings, tally)
            yield size

    def _summary(self, meter: Meter) -> dict[str, float]:
        return self.objective.summarise(meter.means(lambda totals: summed(totals.to(self.device))))

    def train(
        self,
        batches: Iterable[Batch],
        title: str,
        tally: Tally | None = None,
        after_update: Callable[[], None] = lambda: None,
    ) -> dict[str, float]:
        """`tally` has what came before these batches. Shows a bar on a terminal; a log gets plain lines."""
        self.model.train()
        tally = tally or Tally()
        total = len(batches) if isinstance(batches, Sized) else tally.total
        interval = self.args.log_interval or max((total or 2000) // 20, 10)
        with progress_bar(title, total, "batch", plain_lines=False) as bar:
            bar.update(tally.batches)
            for size in self._updates(batches, tally):
                after_update()
                bar.update(size)
                if tally.updates and tally.batches % interval < size:
                    loss = tally.meter.means()["loss"]
                    bar.set_postfix_str(f"loss {loss:.3f}", refresh=False)
                    if bar.disable or not log_is_on_terminal():
                        log.info("%s, batch %d/%s: loss %.3f", title, tally.batches, total or "?", loss)
        # Loss scaling starts high and skips its first few updates, which may be all of a tiny epoch.
        if not tally.updates and not (tally.skipped and self.scaler.get_scale() > 1):
            raise UserError(
                f"training failed: {title} made no update, since none of its {tally.skipped} gradients was finite. "
                "Check the data for NaN, lower the learning rate, or try --precision float32"
            )
        stats = self._summary(tally.meter) if tally.updates else {}
        stats |= {f"rate_{name}": noise.rate.item() for name, noise in self.learnt.items()}
        stats["optim0_lr0"] = self.optimizer.param_groups[0]["lr"]
        return stats | ({"skipped": tally.skipped} if tally.skipped else {})

    @torch.no_grad()
    def validate(self, batches: Iterable[Batch]) -> dict[str, float]:
        self.model.eval()
        meter = Meter()
        for batch in batches:
            outcome = self._forward(self.objective, batch)
            meter.add(*Readings([(outcome.stats, outcome.weight)]).fetch()[0])
        return self._summary(meter)
