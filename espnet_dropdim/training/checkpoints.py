"""An experiment's weight files, under ESPnet's names: writing, ranking, pruning and averaging."""

import io
import json
import math
import zipfile
from collections.abc import Mapping, Sequence
from pathlib import Path

import torch

from espnet_dropdim.experiment import formats
from espnet_dropdim.experiment.folder import Experiment
from espnet_dropdim.experiment.weights import load_tensors
from espnet_dropdim.support.config import Config
from espnet_dropdim.support.errors import UserError
from espnet_dropdim.support.files import atomic, copy_file

EpochStats = Mapping[int, Mapping[str, Mapping[str, float]]]  # by epoch, phase and figure
Criterion = Sequence[str]  # a phase, a figure, and min or max


def save(state: object, path: Path) -> None:
    content = io.BytesIO()  # torch's own writer reports a full disk as an internal error
    torch.save(state, content)
    with atomic(path) as partial:
        partial.write_bytes(content.getvalue())  # a view of the buffer would crash Python 3.12.1 after an error


def _link(path: Path, target: Path) -> None:
    partial = path.with_name(f".{path.name}.partial")
    partial.unlink(missing_ok=True)
    partial.symlink_to(target.name)
    partial.replace(path)


def remove_torn_files(experiment: Experiment) -> None:
    """What a killed trainer was writing."""
    own_files = (experiment.config_file, experiment.history_file, experiment.provenance_file)
    for ending in (".pth", *(path.name for path in own_files)):
        for path in experiment.folder.glob(f".*{ending}.partial"):
            path.unlink()


def read_checkpoint(experiment: Experiment) -> Config:
    path = experiment.checkpoint
    state = load_tensors(path, formats.CHECKPOINT.advice)
    if "format" not in state:
        raise UserError(f"{path} was not written by this trainer; start a new run from its weights with --init_param")
    return formats.CHECKPOINT.upgraded(state, path)


def ranked_epochs(stats: EpochStats, criterion: Criterion) -> list[int]:
    """Epochs from best to worst, the later first in a tie. One whose loss or figure is not finite has no rank."""
    phase, figure, mode = criterion
    values = {
        epoch: figures[phase][figure]
        for epoch, figures in stats.items()
        if math.isfinite(figures[phase].get(figure, math.nan)) and math.isfinite(figures["valid"]["loss"])
    }
    return sorted(values, key=lambda epoch: (values[epoch] if mode == "min" else -values[epoch], -epoch))


def kept_epochs(stats: EpochStats, criteria: Sequence[Criterion], nbest: int) -> set[int]:
    """The last one, and those that an average may need."""
    return {max(stats), *(epoch for criterion in criteria for epoch in ranked_epochs(stats, criterion)[:nbest])}


def check_kept_epochs(experiment: Experiment, state: Config) -> None:
    """Refuse now, rather than after training, a checkpoint whose best epochs could not be averaged."""
    stats, settings = state["reporter"]["stats"], state["settings"]
    if not stats:
        return
    needed = kept_epochs(stats, settings["best_model_criterion"], max(settings["keep_nbest_models"]))
    if not state["unfinished_epoch"]:  # the checkpoint itself has the last one's weights
        needed.remove(max(stats))
    for epoch in sorted(needed):
        if not zipfile.is_zipfile(path := experiment.epoch_file(epoch)):
            raise UserError(
                f"{path.absolute()} is missing or damaged, and the average of the best epochs needs it; "
                "restore it, or train again in another folder"
            )


def copy_progress(source: Experiment, target: Experiment, config: Config) -> None:
    """Make `target`, whose settings are `config`, go on from where `source` is."""
    state = read_checkpoint(source)
    check_kept_epochs(source, state)
    data_paths = [key for key in config if key.endswith(("_shape_file", "_data_path_and_name_and_type"))]
    if any(state["settings"][key] != config[key] for key in data_paths):
        raise UserError(f"{source.folder} was prepared with other options")
    if state["reporter"]["epoch"] > int(config["max_epoch"]):
        raise UserError(f"{source.folder} has trained for longer")
    for path in [*source.folder.glob("[0-9]*epoch.pth"), *source.folder.glob(source.provenance_file.name)]:
        copy_file(path, target.folder / path.name)
    # Each experiment has its own copies of the vocabulary and the statistics, which its settings name.
    old, new = (json.dumps(f"exp/{each.folder.name}/").removesuffix('"') for each in (source, target))
    renamed = {key: json.loads(json.dumps(state.get(key, {})).replace(old, new)) for key in ("settings", "data")}
    save(formats.CHECKPOINT.marked(state | renamed), target.checkpoint)  # last, since it makes the copy count


def link_and_prune(experiment: Experiment, stats: EpochStats, criteria: Sequence[Criterion], nbest: int) -> None:
    """Point `latest.pth` and `*.best.pth` at their epochs, and delete the epochs that no criterion keeps."""
    _link(experiment.folder / "latest.pth", experiment.epoch_file(max(stats)))
    for criterion in criteria:
        if ranked := ranked_epochs(stats, criterion):
            phase, figure, _ = criterion
            _link(experiment.folder / f"{phase}.{figure}.best.pth", experiment.epoch_file(ranked[0]))
    for epoch in set(stats) - kept_epochs(stats, criteria, nbest):
        experiment.epoch_file(epoch).unlink(missing_ok=True)


def average(paths: Sequence[Path]) -> dict[str, torch.Tensor]:
    """The mean of the weights. Integer buffers, such as counters, are the first file's."""
    first = load_tensors(paths[0])
    sums = {name: value.double() for name, value in first.items() if value.is_floating_point()}
    for path in paths[1:]:
        state = load_tensors(path)
        sums = {name: total + state[name] for name, total in sums.items()}
    return {name: (sums[name] / len(paths)).to(value.dtype) if name in sums else value for name, value in first.items()}


def write_averages(
    experiment: Experiment, stats: EpochStats, criteria: Sequence[Criterion], nbests: Sequence[int]
) -> None:
    """Write `<phase>.<figure>.ave_<n>best.pth`, and link `<phase>.<figure>.ave.pth` to the widest."""
    rankings = {".".join(criterion[:2]): ranked_epochs(stats, criterion) for criterion in criteria}
    if not any(rankings.values()):
        raise UserError(
            f"training failed: no epoch has a finite validation loss and a finite {' or '.join(rankings)}. "
            "Check the validation data and best_model_criterion, or lower the learning rate"
        )
    for name, ranked in rankings.items():
        for count in sorted({min(nbest, len(ranked)) for nbest in nbests} - {0}):
            path = experiment.folder / f"{name}.ave_{count}best.pth"
            save(average([experiment.epoch_file(epoch) for epoch in ranked[:count]]), path)
            _link(experiment.folder / f"{name}.ave.pth", path)
