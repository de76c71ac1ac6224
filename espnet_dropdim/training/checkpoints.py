"""An experiment's weight files, under ESPnet's names: writing, ranking, pruning and averaging."""

import argparse
import io
import json
import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch

from espnet_dropdim.espnet.training_flags import FREE_ON_RESUME, fixed_settings
from espnet_dropdim.experiment.weights import load_tensors
from espnet_dropdim.support.config import differences
from espnet_dropdim.support.errors import UserError
from espnet_dropdim.support.files import atomic, check_format


def save(state: Any, path: Path) -> None:
    content = io.BytesIO()  # torch's own writer reports a full disk as an internal error
    torch.save(state, content)
    with atomic(path) as partial:
        partial.write_bytes(content.getbuffer())


def _link(path: Path, target: str) -> None:
    partial = path.with_name(f".{path.name}.partial")
    partial.unlink(missing_ok=True)
    partial.symlink_to(target)
    partial.replace(path)


def resumable_state(args: argparse.Namespace, data: dict[str, str]) -> Any:
    """The checkpoint to go on from, or None. Refuses to overwrite a run, or to continue it with other settings."""
    path = Path(args.output_dir, "checkpoint.pth")
    if not path.exists():
        return None
    if not args.resume:
        raise UserError(f"{path} exists; give --resume true to continue it, or another --output_dir")
    state = load_tensors(path)
    if "format" not in state:
        raise UserError(f"{path} was not written by this trainer; start a new run from its weights with --init_param")
    check_format(state, path)
    settings = {key: value for key, value in state["settings"].items() if key not in FREE_ON_RESUME}
    changed = differences(settings, fixed_settings(args))
    changed = {key: pair for key, pair in changed.items() if not key.startswith("model_conf.report_")}
    if state["reporter"]["epoch"] > args.max_epoch:
        changed["max_epoch"] = (f"{state['reporter']['epoch']} done", args.max_epoch)
    lines = [f"{key}: {old!s:.60} -> {new!s:.60}" for key, (old, new) in changed.items()]
    lines += [
        f"{name}: its content changed" for name, old in state.get("data", {}).items() if data.get(name, old) != old
    ]
    if lines:
        listed = "".join(f"\n  {line}" for line in lines)
        raise UserError(f"{path.parent} was trained with other settings; restore them, or use another tag:{listed}")
    return state


def moved_checkpoint(source: Path, folder: Path) -> Any:
    """As it would be in another experiment, which has its own copies of the vocabulary and statistics that it names."""
    state = load_tensors(source / "checkpoint.pth")
    old, new = (json.dumps(f"{path}/")[:-1] for path in (source, folder))
    return state | {key: json.loads(json.dumps(state.get(key, {})).replace(old, new)) for key in ("settings", "data")}


def ranked_epochs(reporter: Any, phase: str, key: str, mode: str) -> list[int]:
    """Epochs from best to worst, the later first in a tie. One whose loss or figure is not finite has no rank."""
    values = {
        epoch: stats[phase][key]
        for epoch, stats in reporter.stats.items()
        if math.isfinite(stats[phase].get(key, math.nan)) and math.isfinite(stats["valid"]["loss"])
    }
    return sorted(values, key=lambda epoch: (values[epoch] if mode == "min" else -values[epoch], -epoch))


def link_and_prune(folder: Path, reporter: Any, criteria: Sequence[Sequence[str]], nbest: int) -> None:
    """Point `latest.pth` and `*.best.pth` at their epochs, and delete the epochs that no criterion keeps."""
    last = reporter.get_epoch()
    _link(folder / "latest.pth", f"{last}epoch.pth")
    keep = {last}
    for phase, key, mode in criteria:
        if best := ranked_epochs(reporter, phase, key, mode)[:nbest]:
            _link(folder / f"{phase}.{key}.best.pth", f"{best[0]}epoch.pth")
            keep.update(best)
    for epoch in set(range(1, last)) - keep:
        (folder / f"{epoch}epoch.pth").unlink(missing_ok=True)


def average(paths: Sequence[Path]) -> dict[str, torch.Tensor]:
    """The mean of the weights. Integer buffers, such as counters, are the first file's."""
    first = load_tensors(paths[0])
    sums = {name: value.double() for name, value in first.items() if value.is_floating_point()}
    for path in paths[1:]:
        state = load_tensors(path)
        sums = {name: total + state[name] for name, total in sums.items()}
    return {name: (sums[name] / len(paths)).to(value.dtype) if name in sums else value for name, value in first.items()}


def write_averages(folder: Path, reporter: Any, criteria: Sequence[Sequence[str]], nbests: Sequence[int]) -> None:
    """Write `<phase>.<key>.ave_<n>best.pth`, and link `<phase>.<key>.ave.pth` to the widest."""
    rankings = {f"{phase}.{key}": ranked_epochs(reporter, phase, key, mode) for phase, key, mode in criteria}
    if not any(rankings.values()):
        raise UserError(
            f"training failed: no epoch has a finite validation loss and a finite {' or '.join(rankings)}. "
            "Check the validation data and best_model_criterion, or lower the learning rate"
        )
    for name, ranked in rankings.items():
        for count in sorted({min(nbest, len(ranked)) for nbest in nbests} - {0}):
            path = folder / f"{name}.ave_{count}best.pth"
            save(average([folder / f"{epoch}epoch.pth" for epoch in ranked[:count]]), path)
            _link(folder / f"{name}.ave.pth", path.name)
