"""A run with a higher max_epoch starts from a copy of the epochs that a shorter one has already trained."""

from espnet_dropdim.experiment.folder import Experiment
from espnet_dropdim.experiment.identity import Identity
from espnet_dropdim.recipe.layout import Layout
from espnet_dropdim.support.config import Config
from espnet_dropdim.support.errors import UserError
from espnet_dropdim.support.progress import log


def _epochs_to_take(other: Experiment, identity: Identity, max_epoch: int) -> int:
    """0 unless the other is this run but for its max_epoch, and has not trained past ours."""
    try:
        record, history = other.record(), other.history()
    except UserError:
        return 0
    if not (record and history and other.checkpoint.exists()) or history["max_epoch"] >= max_epoch:
        return 0
    same_inputs = record.identity.inputs.keys() == identity.inputs.keys()
    return len(history["epochs"]) if same_inputs and not identity.changes_from(record.identity, ["max_epoch"]) else 0


def go_on_from_shorter_run(layout: Layout, identity: Identity, config: Config) -> None:
    """Where there is none, or it cannot be copied whole, training starts from its first epoch."""
    run = layout.run
    if any(key.endswith(".schedule") for key in identity.settings):
        return  # a schedule stretches over max_epoch, so the first epochs differ
    others = [Experiment(folder) for folder in run.experiment.folder.parent.glob(f"{run.task.name}_*/")]
    epochs = {other: _epochs_to_take(other, identity, run.max_epoch) for other in others}
    if not any(epochs.values()):
        return
    source = max(epochs, key=epochs.__getitem__)

    from espnet_dropdim.training.checkpoints import copy_progress

    try:
        with source.training(wait=False):
            copy_progress(source, run.experiment, config)
        log.info("  going on from the epochs of %s", layout.relative(source.folder))
    except UserError as error:
        log.info("  not going on from a shorter run: %s", error)
