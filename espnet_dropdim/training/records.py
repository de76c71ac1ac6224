"""What an experiment says about itself beside its weights: how it was made, and how far it is."""

import argparse
import datetime
import hashlib
import importlib.metadata
import os
import platform
import shlex
import shutil
import subprocess
import sys
from pathlib import Path
from typing import Any

import kaldiio
import torch
from espnet2.utils.yaml_no_alias_safe_dump import yaml_no_alias_safe_dump

from espnet_dropdim.espnet.arguments import parts_of
from espnet_dropdim.support.config import SHARE
from espnet_dropdim.support.files import FORMAT, atomic, digest, digest_files, read_record, read_table, write_json

PACKAGES = ("espnet_dropdim", "espnet", "torch", "numpy", "sentencepiece")
SAMPLED = 16


def _sampled_content(table: Path, kind: str) -> list[str]:
    """Of a few of the features or audio files that a table points to. Reading them all would take an epoch."""
    if kind not in ("kaldi_ark", "sound"):
        return []
    entries = list(read_table(table).values())
    contents = (
        Path(entry).read_bytes() if kind == "sound" else _array_bytes(kaldiio.load_mat(entry))
        for entry in entries[:: len(entries) // SAMPLED + 1]
    )
    return [hashlib.sha256(content).hexdigest() for content in contents]


def _array_bytes(loaded: Any) -> bytes:
    return (loaded[1] if isinstance(loaded, tuple) else loaded).tobytes()  # audio comes with its rate


def data_fingerprints(args: argparse.Namespace) -> dict[str, str]:
    """By path, for each file that training reads."""
    tables = {path: kind for path, _, kind in args.train_data_path_and_name_and_type}
    tables |= {path: kind for path, _, kind in args.valid_data_path_and_name_and_type}
    others = [getattr(args, name, None) for name in ("bpemodel", "src_bpemodel")]
    others += [getattr(args, "normalize_conf", {}).get("stats_file"), *args.train_shape_file, *args.valid_shape_file]
    prints = {}
    for name, kind in (dict.fromkeys(filter(None, others), "") | tables).items():
        if Path(name).exists():
            parts = parts_of(Path(name))
            prints[str(name)] = digest([digest_files(parts), _sampled_content(parts[0], kind)])
    return prints


def _commit() -> str | None:
    """Of this package's own checkout, ending in -dirty where it has been edited."""
    if not ((SHARE / ".git").exists() and shutil.which("git")):
        return None
    command = ["git", "-C", str(SHARE), "describe", "--always", "--dirty", "--abbrev=40", "--exclude=*"]
    return subprocess.run(command, capture_output=True, text=True, check=False).stdout.strip() or None


def write_config(args: argparse.Namespace) -> None:
    with atomic(Path(args.output_dir, "config.yaml")) as partial, partial.open("w", encoding="utf-8") as file:
        yaml_no_alias_safe_dump(vars(args), file, indent=4, sort_keys=False)


def note_start(args: argparse.Namespace, data: dict[str, str], epoch: int, loop: Any) -> None:
    """Add to provenance.json, since a run may go on elsewhere or with other versions."""
    path = Path(args.output_dir, "provenance.json")
    start = {
        "time": datetime.datetime.now(datetime.timezone.utc).isoformat(timespec="seconds"),
        "first_epoch": epoch,
        "command": os.environ.get("ESPNET_DROPDIM_COMMAND") or shlex.join(sys.orig_argv),
        "versions": {"python": platform.python_version()} | {p: importlib.metadata.version(p) for p in PACKAGES},
        "git_commit": _commit(),
        "hardware": {
            "cpu": torch.cpu.get_capabilities().get("cpu_name"),
            "threads": torch.get_num_threads(),
            "gpu": torch.cuda.get_device_name(loop.device) if loop.device.type == "cuda" else None,
            "ranks": loop.place.world,
            "precision": str(loop.dtype).removeprefix("torch."),
        },
    }
    earlier = (read_record(path) or {"starts": []})["starts"]
    write_json(path, {"format": FORMAT, "seed": args.seed, "data": data, "starts": [*earlier, start]})


def write_history(args: argparse.Namespace, stats: dict[int, Any], loop: Any) -> None:
    """history.json: what a study's progress and curves need, readable without torch."""
    on_gpu = loop.device.type == "cuda"
    record = {
        "format": FORMAT,
        "max_epoch": args.max_epoch,
        "parameters": sum(parameter.numel() for parameter in loop.parameters),
        "gpu_share": torch.cuda.max_memory_reserved() / torch.cuda.mem_get_info()[1] if on_gpu else None,
        "epochs": list(stats.values()),
    }
    write_json(Path(args.output_dir, "history.json"), record)
