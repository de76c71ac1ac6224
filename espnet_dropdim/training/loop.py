"""One pass over the training or the validation data."""

import argparse
import itertools
import logging
from collections.abc import Iterable, Iterator, Sized
from contextlib import nullcontext
from dataclasses import replace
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
from espnet_dropdim.training.meter import Meter
from espnet_dropdim.training.objective import Outcome, build_objective
from espnet_dropdim.training.ranks import current_place, summed

log = logging.getLogger(__name__)

Batch = tuple[list[str], dict[str, Any]]


def _groups(batches: Iterable[Batch], size: int) -> Iterator[list[Batch]]:
    """The batches of each update. The last group may be short, so none is left out."""
    iterator = iter(batches)
    while group := list(itertools.islice(iterator, size)):
        yield group


def _is_filler(batch: Batch) -> bool:
    return any(isinstance(key, Filler) for key in batch[0][:1])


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
        self.objective = build_objective(model, bool(args.model_conf.get("length_normalized_loss")))
        self.shared: Any = self.objective
        if self.place.world > 1:
            self.shared = DistributedDataParallel(self.objective, find_unused_parameters=args.unused_parameters)

    def _forward(self, objective: nn.Module, batch: Batch) -> Outcome:
        ids, values = batch
        values = {k: v.to(self.device, non_blocking=True) if isinstance(v, Tensor) else v for k, v in values.items()}
        with autocast(self.device, self.dtype):
            outcome = objective(values | {"utt_id": ids})
        return replace(outcome, weight=0) if _is_filler(batch) else outcome

    def _terms(self, batch: Batch) -> int:
        ids, values = batch
        return 0 if _is_filler(batch) else self.objective.terms(values | {"utt_id": ids})

    def _shares(self, group: list[Batch]) -> list[Any]:
        """What to multiply each loss by, so that the ranks' mean gradient is the whole batch's."""
        if self.place.world == 1:
            return [1.0] * len(group)
        terms = torch.tensor([float(self._terms(batch)) for batch in group], device=self.device)
        return list(self.place.world * terms / summed(terms.clone()))

    def _update(self, group: list[Batch], meter: Meter) -> bool:
        """One optimiser step. Where the gradient is not finite, nothing changes and the result is False."""
        results = []
        for batch, share in zip(group, self._shares(group), strict=True):
            with self.shared.no_sync() if self.place.world > 1 and batch is not group[-1] else nullcontext():
                outcome = self._forward(self.shared, batch)
                loss = sum((noise.penalty() for noise in self.learnt.values()), outcome.loss * share)
                self.scaler.scale(loss / len(group)).backward()
            results.append((outcome.stats, outcome.weight))
        self.scaler.unscale_(self.optimizer)
        norm = torch.nn.utils.clip_grad_norm_(
            self.parameters, self.args.grad_clip, self.args.grad_clip_type, foreach=True
        )
        finite = bool(norm.isfinite())
        if finite:
            self.scaler.step(self.optimizer)
            if isinstance(self.scheduler, AbsBatchStepScheduler):
                self.scheduler.step()
            for stats, weight in results:
                meter.add({**stats, "grad_norm": norm}, weight)
        self.scaler.update()
        self.optimizer.zero_grad()
        return finite

    def train(self, batches: Iterable[Batch], title: str) -> dict[str, float]:
        """Shows a bar on a terminal; a log gets plain lines."""
        self.model.train()
        total = len(batches) if isinstance(batches, Sized) else None
        interval = self.args.log_interval or max((total or 2000) // 20, 10)
        meter, seen, updates, skipped = Meter(), 0, 0, 0
        with progress_bar(title, total, "batch", plain_lines=False) as bar:
            for group in _groups(batches, self.args.accum_grad):
                updated = self._update(group, meter)
                updates, skipped, seen = updates + updated, skipped + (not updated), seen + len(group)
                bar.update(len(group))
                if updates and seen % interval < len(group):
                    loss = meter.means()["loss"]
                    bar.set_postfix_str(f"loss {loss:.3f}", refresh=False)
                    if bar.disable or not log_is_on_terminal():
                        log.info("%s, batch %d/%s: loss %.3f", title, seen, total or "?", loss)
        # Loss scaling starts high and skips its first few updates, which may be all of a tiny epoch.
        if not updates and not (skipped and self.scaler.get_scale() > 1):
            raise UserError(
                f"training failed: {title} made no update, since none of its {skipped} gradients was finite. "
                "Check the data for NaN, lower the learning rate, or try --precision float32"
            )
        stats = self.objective.summarise(meter.means(summed)) if updates else {}
        stats |= {f"rate_{name}": noise.rate.item() for name, noise in self.learnt.items()}
        return stats | {"optim0_lr0": self.optimizer.param_groups[0]["lr"]} | ({"skipped": skipped} if skipped else {})

    @torch.no_grad()
    def validate(self, batches: Iterable[Batch]) -> dict[str, float]:
        self.model.eval()
        meter = Meter()
        for batch in batches:
            outcome = self._forward(self.objective, batch)
            meter.add(outcome.stats, outcome.weight)
        return self.objective.summarise(meter.means(summed))
