"""The class behind `Task.trainer`: epochs, resuming, reporting and checkpoints."""

import argparse
import logging
import math
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from espnet2.schedulers.abs_scheduler import AbsEpochStepScheduler, AbsValEpochStepScheduler
from espnet2.torch_utils.set_all_random_seed import set_all_random_seed
from espnet2.train.reporter import Reporter
from tqdm import tqdm
from typeguard import suppress_type_checks

from espnet_dropdim.dropout import set_progress
from espnet_dropdim.espnet import training_flags as options
from espnet_dropdim.espnet import versions
from espnet_dropdim.experiment.weights import load_state
from espnet_dropdim.support.errors import UserError
from espnet_dropdim.support.files import FORMAT
from espnet_dropdim.support.progress import log
from espnet_dropdim.training import checkpoints, records
from espnet_dropdim.training.loop import Loop
from espnet_dropdim.training.ranks import summed

SECONDS_BETWEEN_PLOTS = 120


def derive_seed(*numbers: int) -> int:
    """A seed for one use. With ESPnet's `seed + epoch`, seed 2's first epoch is seed 1's second."""
    return int(np.random.SeedSequence(numbers).generate_state(1)[0] >> 1)


class Trainer:
    def __init__(self, model: Any, optimizer: Any, scheduler: Any, args: argparse.Namespace) -> None:
        vars(args).update(vars(args).pop("withheld", {}))  # see tasks._train_as
        self.args = args
        self.folder = Path(args.output_dir)
        self.loop = Loop(model, optimizer, scheduler, args)
        self.reporter = Reporter()
        self.horizon: int = args.max_epoch  # of the noise schedules; it stays when a run is extended
        self.writes = self.loop.place.rank == 0
        self.data = records.data_fingerprints(args)

    # The three methods that ESPnet's tasks call.

    add_arguments = staticmethod(options.add_arguments)

    @staticmethod
    def build_options(args: argparse.Namespace) -> argparse.Namespace:
        return args

    @classmethod
    def run(
        cls,
        model: Any,
        optimizers: Sequence[Any],
        schedulers: Sequence[Any],
        train_iter_factory: Any,
        valid_iter_factory: Any,
        trainer_options: argparse.Namespace,
        **_: Any,
    ) -> None:
        with suppress_type_checks():  # ESPnet checks types for each utterance, which is most of loading a sentence
            cls(model, optimizers[0], schedulers[0], trainer_options).fit(train_iter_factory, valid_iter_factory)

    def fit(self, train: Any, valid: Any) -> None:
        args, reporter = self.args, self.reporter
        self._resume()
        summed(torch.zeros(1, device=self.loop.device)).item()  # every rank has read the checkpoint before it changes
        if self.writes:
            records.write_config(args)
            records.note_start(args, self.data, reporter.get_epoch() + 1, self.loop)
            if reporter.get_epoch():
                self._tidy()
        size = sum(parameter.numel() for parameter in self.loop.parameters)
        devices = self.loop.device.type + (f" ({self.loop.place.world} ranks)" if self.loop.place.world > 1 else "")
        log.info("%.2f M parameters on %s in %s", size / 1e6, devices, str(self.loop.dtype).split(".")[1])
        first, started = reporter.get_epoch() + 1, time.monotonic()
        plotted = started
        for epoch in range(first, args.max_epoch + 1):
            if self._out_of_patience():
                log.info("stopping early: no improvement for more than %d epochs", args.patience)
                break
            title = f"epoch {epoch}/{args.max_epoch}"
            self._run_epoch(epoch, title, train, valid)
            self._check_criteria()
            if not self.writes:
                continue
            self._save()
            left = (time.monotonic() - started) / (epoch - first + 1) * (args.max_epoch - epoch)
            log.info("%s: %s; %s left", title, self._summary(), tqdm.format_interval(left))
            if time.monotonic() - plotted > SECONDS_BETWEEN_PLOTS:
                self._plot()
                plotted = time.monotonic()
        if self.writes:
            self._plot()
            checkpoints.write_averages(self.folder, reporter, args.best_model_criterion, args.keep_nbest_models)

    def _run_epoch(self, epoch: int, title: str, train: Any, valid: Any) -> None:
        set_all_random_seed(derive_seed(self.args.seed, epoch, self.loop.place.rank))
        set_progress(self.loop.model, epoch / self.horizon)
        self.reporter.set_epoch(epoch)
        with self.reporter.observe("train") as report:
            report.register(self.loop.train(train.build_iter(epoch), title))
        with self.reporter.observe("valid") as report:
            report.register(self.loop.validate(valid.build_iter(epoch)))
        logging.info(self.reporter.log_message())
        scheduler = self.loop.scheduler
        if isinstance(scheduler, AbsValEpochStepScheduler):
            scheduler.step(float(self.reporter.get_value(*self.args.val_scheduler_criterion)))
        elif isinstance(scheduler, AbsEpochStepScheduler):
            scheduler.step()
        if self.args.use_tensorboard and self.writes:
            from torch.utils.tensorboard import SummaryWriter

            for phase in ("train", "valid"):
                with SummaryWriter(self.folder / "tensorboard" / phase) as writer:
                    self.reporter.tensorboard_add_scalar(writer, key1=phase)

    def _check_criteria(self) -> None:
        """Before the first checkpoint, so that the run can start again with the setting put right."""
        args = self.args
        wanted = {"best_model_criterion": args.best_model_criterion}
        wanted |= {} if args.patience is None else {"early_stopping_criterion": [args.early_stopping_criterion]}
        for setting, criteria in wanted.items():
            if self.reporter.get_epoch() == 1 and not any(
                p == "train" or self.reporter.has(p, k) for p, k, _ in criteria
            ):
                reported = ", ".join(self.reporter.get_keys2("valid"))
                raise UserError(f"{setting} names nothing that this model reports; for `valid` there are: {reported}")

    def _summary(self) -> str:
        stats = self.reporter.stats[self.reporter.get_epoch()]
        shown = [("train", "loss"), ("valid", "loss"), ("valid", "acc"), ("valid", "perplexity")]
        text = ", ".join(f"{phase} {key} {stats[phase][key]:.3f}" for phase, key in shown if key in stats[phase])
        if rates := [f"{value:.3f}" for key, value in stats["train"].items() if key.startswith("rate_")]:
            text += f", learnt rates {' '.join(rates)}"
        if skipped := stats["train"].get("skipped"):
            text += f", {skipped:.0f} updates skipped as not finite"
        return text + ("" if math.isfinite(stats["valid"]["loss"]) else " (this epoch will not be used)")

    def _out_of_patience(self) -> bool:
        if self.args.patience is None:
            return False
        ranked = checkpoints.ranked_epochs(self.reporter, *self.args.early_stopping_criterion)
        return self.reporter.get_epoch() - (ranked[0] if ranked else 0) > self.args.patience

    def _plot(self) -> None:
        if self.args.use_matplotlib:
            self.reporter.matplotlib_plot(self.folder / "images")

    def _save(self) -> None:
        """The epoch's weights go first, so a checkpoint never names an epoch whose file is missing."""
        loop, weights = self.loop, self.loop.model.state_dict()
        checkpoints.save(weights, self.folder / f"{self.reporter.get_epoch()}epoch.pth")
        state = {
            "format": FORMAT,
            "settings": options.fixed_settings(self.args),
            "data": self.data,
            "horizon": self.horizon,
            "model": weights,
            "reporter": versions.reporter_state(self.reporter),
            "optimizers": [loop.optimizer.state_dict()],
            "schedulers": [loop.scheduler and loop.scheduler.state_dict()],
            "scaler": loop.scaler.state_dict() or None,
        }
        checkpoints.save(state, self.folder / "checkpoint.pth")
        self._tidy()

    def _tidy(self) -> None:
        """What follows from the checkpoint."""
        records.write_history(self.args, versions.reporter_state(self.reporter)["stats"], self.loop)
        nbest = max(self.args.keep_nbest_models)
        checkpoints.link_and_prune(self.folder, self.reporter, self.args.best_model_criterion, nbest)

    def _resume(self) -> None:
        loop, state = self.loop, checkpoints.resumable_state(self.args, self.data)
        if state is None:
            return
        self.horizon = state["horizon"]
        self.reporter.load_state_dict(state["reporter"])
        load_state(loop.model, state["model"], self.folder / "checkpoint.pth")
        for saved, group in zip(state["optimizers"][0]["param_groups"], loop.optimizer.param_groups, strict=True):
            saved |= {kernel: group[kernel] for kernel in ("fused", "foreach") if kernel in group}  # as it was built
        loop.optimizer.load_state_dict(state["optimizers"][0])
        if loop.scheduler is not None:
            loop.scheduler.load_state_dict(state["schedulers"][0])
        if state["scaler"]:
            loop.scaler.load_state_dict(state["scaler"])
        log.info("resuming after epoch %d", self.reporter.get_epoch())
