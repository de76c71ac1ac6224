"""One pass over the training or the validation data."""

import argparse
import itertools
import logging
from collections.abc import Iterable, Iterator, Sized
from typing import Any

import torch
from espnet2.schedulers.abs_scheduler import AbsBatchStepScheduler
from torch import Tensor

from espnet_dropdim.errors import UserError
from espnet_dropdim.nets.layers import DecoderLayer, EncoderLayer
from espnet_dropdim.precision import autocast, choose_precision, keep_front_end_exact
from espnet_dropdim.progress import log_is_on_terminal, progress_bar
from espnet_dropdim.training.meter import Meter

log = logging.getLogger(__name__)

Batch = tuple[list[str], dict[str, Tensor]]


def _groups(batches: Iterable[Batch], size: int) -> Iterator[list[Batch]]:
    """The batches of each update. The last group may be short, so none is left out."""
    iterator = iter(batches)
    while group := list(itertools.islice(iterator, size)):
        yield group


class Loop:
    def __init__(self, model: Any, optimizer: torch.optim.Optimizer, scheduler: Any, args: argparse.Namespace) -> None:
        self.model, self.optimizer, self.scheduler, self.args = model, optimizer, scheduler, args
        self.parameters = list(model.parameters())
        self.device = self.parameters[0].device
        self.dtype = choose_precision(args.precision if args.train_dtype == "float32" else "float32", self.device)
        self.scaler = torch.amp.GradScaler(self.device.type, enabled=self.dtype == torch.float16)
        keep_front_end_exact(model)
        for module in model.modules() if args.compile else ():
            if isinstance(module, EncoderLayer | DecoderLayer):  # layers of one kind share their compiled code
                module.forward = torch.compile(module.forward, dynamic=True)  # type: ignore[method-assign]

    def _forward(self, batch: Batch) -> tuple[Tensor, dict[str, Tensor | None], Tensor]:
        ids, tensors = batch
        tensors = {name: tensor.to(self.device, non_blocking=True) for name, tensor in tensors.items()}
        with autocast(self.device, self.dtype):
            return self.model(**tensors, utt_id=ids)

    def _update(self, group: list[Batch], meter: Meter) -> bool:
        """One optimiser step. Where the gradient is not finite, nothing changes and the result is False."""
        results = []
        for batch in group:
            loss, stats, weight = self._forward(batch)
            self.scaler.scale(loss / len(group)).backward()
            results.append((stats, weight))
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
        stats = meter.means() if updates else {}
        return stats | {"optim0_lr0": self.optimizer.param_groups[0]["lr"]} | ({"skipped": skipped} if skipped else {})

    @torch.no_grad()
    def validate(self, batches: Iterable[Batch]) -> dict[str, float]:
        self.model.eval()
        meter = Meter()
        for batch in batches:
            meter.add(*self._forward(batch)[1:])
        return meter.means()
