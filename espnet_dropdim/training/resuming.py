"""Whether a training may go on from the checkpoint in its folder."""

import argparse
import hashlib
import json
from pathlib import Path

import kaldiio

from espnet_dropdim.espnet.arguments import parts_of
from espnet_dropdim.experiment.folder import Experiment
from espnet_dropdim.experiment.identity import STOPPING, Identity, deciding_settings, named_files, refuse_changes
from espnet_dropdim.experiment.user_code import content_of_user_code
from espnet_dropdim.support.config import Config
from espnet_dropdim.support.errors import UserError
from espnet_dropdim.support.files import digest, digest_files, read_table
from espnet_dropdim.training.checkpoints import check_kept_epochs, read_checkpoint

SAMPLED = 16


def plain_arguments(args: argparse.Namespace) -> Config:
    return json.loads(json.dumps(vars(args), default=str))


def _entry_content(entry: str, kind: str) -> bytes:
    if kind == "sound":
        return Path(entry).read_bytes()
    loaded = kaldiio.load_mat(entry)
    return (loaded[1] if isinstance(loaded, tuple) else loaded).tobytes()  # audio comes with its rate


def _sampled_content(table: Path, kind: str) -> list[str]:
    """Of a few of the features or audio files that a table points to. Reading them all would take an epoch."""
    if kind not in ("kaldi_ark", "sound"):
        return []
    entries = list(read_table(table).values())
    return [
        hashlib.sha256(_entry_content(entry, kind)).hexdigest() for entry in entries[:: len(entries) // SAMPLED + 1]
    ]


def input_fingerprints(settings: Config) -> dict[str, str]:
    """By path, for each file that training reads."""
    triples = [*settings["train_data_path_and_name_and_type"], *settings["valid_data_path_and_name_and_type"]]
    kinds = {path: kind for path, _, kind in triples}
    shape_files = [*settings["train_shape_file"], *settings["valid_shape_file"]]
    fingerprints = content_of_user_code(settings, [Path.cwd()])
    for name in dict.fromkeys([*named_files(settings, Path()), *shape_files, *kinds]):
        if Path(name).exists():
            parts = parts_of(Path(name))
            fingerprints[name] = digest([digest_files(parts), _sampled_content(parts[0], kinds.get(name, ""))])
    return fingerprints


def resumable_state(
    experiment: Experiment, settings: Config, inputs: dict[str, str], defaults: Config
) -> Config | None:
    """The checkpoint to go on from, or None. Refuses to overwrite a run, or to continue it as another."""
    if not experiment.checkpoint.exists():
        return None
    if not settings["resume"]:
        raise UserError(f"{experiment.checkpoint} exists; give --resume true to continue it, or another --output_dir")
    state = read_checkpoint(experiment)
    still_flags = {key: value for key, value in state["settings"].items() if key in settings}
    old = Identity(deciding_settings(still_flags, defaults), inputs=state.get("data", {}))
    changes = Identity(deciding_settings(settings, defaults), inputs=inputs).changes_from(old, ignored=STOPPING)
    if (done := state["reporter"]["epoch"]) > settings["max_epoch"]:
        changes.append(f"max_epoch: {done} done -> {settings['max_epoch']}")
    refuse_changes(experiment.folder, changes, "use another tag")
    check_kept_epochs(experiment, state)
    return state
