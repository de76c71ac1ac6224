"""The class behind `Task.trainer`: epochs, resuming, reporting and checkpoints."""

import argparse
import logging
import math
import time
import zipfile
from collections.abc import Sequence
from dataclasses import dataclass, fields
from functools import partial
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
from espnet_dropdim.espnet import training_flags, versions
from espnet_dropdim.experiment import formats
from espnet_dropdim.experiment.folder import Experiment
from espnet_dropdim.experiment.weights import load_state
from espnet_dropdim.support.config import Config
from espnet_dropdim.support.errors import UserError
from espnet_dropdim.support.heap import retire_holes
from espnet_dropdim.support.progress import log
from espnet_dropdim.support.signals import PostponedStop
from espnet_dropdim.training import checkpoints, records, resuming
from espnet_dropdim.training.checkpoints import Criterion
from espnet_dropdim.training.loop import Loop
from espnet_dropdim.training.ranks import summed
from espnet_dropdim.training.unfinished_epoch import EpochInProgress

SECONDS_BETWEEN_PLOTS = 120


def derive_seed(*numbers: int) -> int:
    """A seed for one use. With ESPnet's `seed + epoch`, seed 2's first epoch is seed 1's second."""
    return int(np.random.SeedSequence(numbers).generate_state(1)[0] >> 1)


@dataclass(frozen=True)
class EpochOptions:
    """The flags of the same names."""

    seed: int
    max_epoch: int
    patience: int | None
    best_model_criterion: Sequence[Criterion]
    early_stopping_criterion: Criterion
    val_scheduler_criterion: Sequence[str]
    keep_nbest_models: Sequence[int]
    use_matplotlib: bool
    use_tensorboard: bool
    checkpoint_minutes: float


class Trainer:
    def __init__(self, model: Any, optimizer: Any, scheduler: Any, args: argparse.Namespace) -> None:
        # command.py adds these two to the flags, and ESPnet hands them on.
        self.defaults: Config = vars(args).pop("flag_defaults")
        vars(args).update(vars(args).pop("withheld"))
        self.settings = resuming.plain_arguments(args)
        self.options = EpochOptions(**{field.name: self.settings[field.name] for field in fields(EpochOptions)})
        self.inputs = resuming.input_fingerprints(self.settings)
        self.experiment = Experiment(Path(args.output_dir))
        self.loop = Loop(model, optimizer, scheduler, args)
        self.reporter = Reporter()
        self.horizon = self.options.max_epoch  # of the noise schedules; it stays when a run is extended
        self.writes = self.loop.place.rank == 0
        self.unfinished_epoch: Config | None = None  # from the checkpoint, until that epoch goes on
        self.stop, self.saved_at = PostponedStop(), time.monotonic()

    # The three methods that ESPnet's tasks call.

    add_arguments = staticmethod(training_flags.add_arguments)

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
        self._resume()
        self._wait_for_all_ranks()  # each has read the checkpoint before it changes
        if self.writes:
            self._begin_writing()
        self._log_the_start()
        with self.stop:
            try:
                self._run_epochs(train, valid)
            except (UserError, torch.OutOfMemoryError):
                if self.writes and not self.experiment.epoch_file(1).exists() and self.reporter.get_epoch() == 1:
                    self.experiment.checkpoint.unlink(missing_ok=True)  # so that it can start again, put right
                raise
            self._wait_for_all_ranks()
        if self.writes:
            self._finish()

    def _wait_for_all_ranks(self) -> None:
        summed(torch.zeros(1, device=self.loop.device)).item()

    def _run_epochs(self, train: Any, valid: Any) -> None:
        options = self.options
        first, started = self.reporter.get_epoch() + 1, time.monotonic()
        plotted = started
        for epoch in range(first, options.max_epoch + 1):
            if self._out_of_patience():
                log.info("stopping early: no improvement for more than %d epochs", options.patience)
                break
            title = f"epoch {epoch}/{options.max_epoch}"
            self._run_epoch(epoch, title, train, valid)
            if epoch == 1:
                self._check_criteria()
            if self.loop.device.type == "cpu":
                retire_holes()
            self.saved_at = time.monotonic()
            if not self.writes:
                continue
            self._save_epoch()
            left = (time.monotonic() - started) / (epoch - first + 1) * (options.max_epoch - epoch)
            log.info("%s: %s; %s left", title, self._summary(), tqdm.format_interval(left))
            if time.monotonic() - plotted > SECONDS_BETWEEN_PLOTS:
                self._plot()
                plotted = time.monotonic()

    def _begin_writing(self) -> None:
        epoch = self.reporter.get_epoch()
        checkpoints.remove_torn_files(self.experiment)
        records.write_config(self.experiment, self.settings)
        records.note_start(self.experiment, self.options.seed, self.inputs, epoch + 1, self.loop)
        if epoch:
            if not zipfile.is_zipfile(last := self.experiment.epoch_file(epoch)):
                checkpoints.save(self.loop.model.state_dict(), last)
            self._tidy()

    def _log_the_start(self) -> None:
        loop = self.loop
        size = sum(parameter.numel() for parameter in loop.parameters)
        devices = loop.device.type + (f" ({loop.place.world} ranks)" if loop.place.world > 1 else "")
        log.info("%.2f M parameters on %s in %s", size / 1e6, devices, str(loop.dtype).removeprefix("torch."))

    def _finish(self) -> None:
        stats, options = self.reporter.stats, self.options
        if not any("loss" in figures["train"] for figures in stats.values()):  # an epoch without an update has none
            raise UserError(
                "training failed: float16's loss scaling skipped every update, so the weights are untrained. "
                "Train for longer, or use --precision float32"
            )
        self._plot()
        checkpoints.write_averages(self.experiment, stats, options.best_model_criterion, options.keep_nbest_models)

    def _run_epoch(self, epoch: int, title: str, train: Any, valid: Any) -> None:
        progress, self.unfinished_epoch = EpochInProgress(self.loop, self.unfinished_epoch), None
        set_all_random_seed(derive_seed(self.options.seed, epoch, self.loop.place.rank))
        set_progress(self.loop.model, epoch / self.horizon)
        self.reporter.set_epoch(epoch)
        with self.reporter.observe("train") as report:
            report.start_time -= progress.earlier_seconds
            report.register(progress.train(train.build_iter(epoch), title, partial(self._after_update, progress)))
        with self.reporter.observe("valid") as report:
            report.register(self.loop.validate(valid.build_iter(epoch)))
        logging.info(self.reporter.log_message())
        scheduler = self.loop.scheduler
        if isinstance(scheduler, AbsValEpochStepScheduler):
            scheduler.step(float(self.reporter.get_value(*self.options.val_scheduler_criterion)))
        elif isinstance(scheduler, AbsEpochStepScheduler):
            scheduler.step()
        if self.options.use_tensorboard and self.writes:
            from torch.utils.tensorboard import SummaryWriter

            for phase in ("train", "valid"):
                with SummaryWriter(self.experiment.folder / "tensorboard" / phase) as writer:
                    self.reporter.tensorboard_add_scalar(writer, key1=phase)

    def _check_criteria(self) -> None:
        """Before the first epoch is saved, so that the run can start again with the setting put right."""
        wanted = {"best_model_criterion": self.options.best_model_criterion}
        if self.options.patience is not None:
            wanted["early_stopping_criterion"] = [self.options.early_stopping_criterion]
        for setting, criteria in wanted.items():
            if not any(phase == "train" or self.reporter.has(phase, figure) for phase, figure, _ in criteria):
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
        if self.options.patience is None:
            return False
        ranked = checkpoints.ranked_epochs(self.reporter.stats, self.options.early_stopping_criterion)
        return self.reporter.get_epoch() - (ranked[0] if ranked else 0) > self.options.patience

    def _plot(self) -> None:
        if self.options.use_matplotlib:
            self.reporter.matplotlib_plot(self.experiment.folder / "images")

    def _after_update(self, progress: EpochInProgress) -> None:
        """Write the checkpoint where it is due, or where a signal is about to end the run."""
        due = bool(self.stop.received) or time.monotonic() - self.saved_at > 60 * self.options.checkpoint_minutes
        if self.loop.place.world > 1:
            due = bool(summed(torch.tensor(float(due), device=self.loop.device)))
        if not due:
            return
        unfinished_epoch = progress.state()
        if self.writes:
            self._save_checkpoint(unfinished_epoch)
            tell = log.info if self.stop.received else logging.info
            tell("saved the checkpoint at batch %d of epoch %d", progress.tally.batches, self.reporter.get_epoch())
        self._wait_for_all_ranks()  # the first to end would end the others
        self.stop.deliver()
        self.saved_at = time.monotonic()

    def _save_epoch(self) -> None:
        """The epoch's weights go first, so a checkpoint never names an epoch whose file is missing."""
        checkpoints.save(self.loop.model.state_dict(), self.experiment.epoch_file(self.reporter.get_epoch()))
        self._save_checkpoint(None)
        self._tidy()

    def _save_checkpoint(self, unfinished_epoch: Config | None) -> None:
        loop, reporter = self.loop, versions.reporter_state(self.reporter)
        if unfinished_epoch:
            reporter["epoch"] -= 1  # as in ESPnet's checkpoints, it is the last whole one
        state = {
            "settings": self.settings,
            "data": self.inputs,
            "horizon": self.horizon,
            "model": loop.model.state_dict(),
            "reporter": reporter,
            "unfinished_epoch": unfinished_epoch,
            "optimizers": [loop.optimizer.state_dict()],
            "schedulers": [loop.scheduler and loop.scheduler.state_dict()],
            "scaler": loop.scaler.state_dict() or None,
        }
        checkpoints.save(formats.CHECKPOINT.marked(state), self.experiment.checkpoint)

    def _tidy(self) -> None:
        """What follows from the checkpoint."""
        stats, options = versions.reporter_state(self.reporter)["stats"], self.options
        records.write_history(self.experiment, options.max_epoch, stats, self.loop)
        checkpoints.link_and_prune(self.experiment, stats, options.best_model_criterion, max(options.keep_nbest_models))

    def _resume(self) -> None:
        loop, state = self.loop, resuming.resumable_state(self.experiment, self.settings, self.inputs, self.defaults)
        if state is None:
            return
        self.horizon = state["horizon"]
        self.reporter.load_state_dict(state["reporter"])
        load_state(loop.model, state["model"], self.experiment.checkpoint)
        for saved, group in zip(state["optimizers"][0]["param_groups"], loop.optimizer.param_groups, strict=True):
            saved |= {kernel: group[kernel] for kernel in ("fused", "foreach") if kernel in group}  # as it was built
        loop.optimizer.load_state_dict(state["optimizers"][0])
        if loop.scheduler is not None:
            loop.scheduler.load_state_dict(state["schedulers"][0])
        if state["scaler"]:
            loop.scaler.load_state_dict(state["scaler"])
        self.unfinished_epoch, epoch = state["unfinished_epoch"], self.reporter.get_epoch()
        if self.unfinished_epoch:
            batches = self.unfinished_epoch["ranks"][0]["tally"]["batches"]
            log.info("resuming in epoch %d, after batch %d", epoch + 1, batches)
        else:
            log.info("resuming after epoch %d", epoch)
