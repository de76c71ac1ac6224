"""What to ask Slurm for: conf/slurm.yaml, with its gaps filled from what the partition has."""

import re
import shutil
import subprocess
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from espnet_dropdim.support.config import SHARE, Config, read_yaml
from espnet_dropdim.support.errors import UserError, check_names

NAMES = ("partition", "account", "constraint", "qos")
KEYS = (*NAMES, "time", "memory", "cpus", "setup", "sbatch")
DEFAULT_MINUTES, CPUS_PER_GPU, DATA_CPUS, MB_PER_GPU = 24 * 60, 4, 8, 16 * 1024


def call(*command: str) -> str:
    if not shutil.which(command[0]):
        raise UserError(f"there is no {command[0]} here; run on a Slurm login node, or with --launcher local")
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    if done.returncode:
        raise UserError(f"{command[0]} failed: {done.stderr.strip()}")
    return done.stdout


def minutes(value: object) -> int:
    """From one of Slurm's ways to write a time, or a number with m, h or d."""
    text = str(value).strip().lower()
    if match := re.fullmatch(r"(\d+\.?\d*) ?(m|min|minutes?|h|hours?|d|days?|)", text):
        return round(float(match[1]) * {"h": 60, "d": 1440}.get(match[2][:1], 1))
    if match := re.fullmatch(r"(\d+)-(\d+)(?::(\d+)(?::\d+)?)?|(\d+):(\d+):\d+", text):
        days, hours, mins, plain_hours, plain_minutes = (int(part or 0) for part in match.groups())
        return 1440 * days + 60 * (hours + plain_hours) + mins + plain_minutes
    raise UserError(f"time: write hours:minutes:seconds, days-hours, or a number with m, h or d, not {value!r}")


def megabytes(value: object) -> int:
    if not (match := re.fullmatch(r"(\d+\.?\d*) ?([mgt])i?b?", str(value).strip().lower())):
        raise UserError(f"memory: write a number with its unit, such as 32G, not {value!r}")
    return round(float(match[1]) * 1024 ** "mgt".index(match[2]))


@dataclass(frozen=True)
class Partition:
    cpus: int
    megabytes: int
    minutes: int
    has_gpus: bool


@cache
def describe(partition: str | None) -> Partition:
    """The most that one node of it has. Without a name, the default partition."""
    rows = [line.split("|") for line in call("sinfo", "--noheader", "--exact", "--format=%P|%c|%m|%l|%G").splitlines()]
    wanted = partition.split(",") if partition else [name.rstrip("*") for name, *_ in rows if name.endswith("*")]
    if not wanted:
        raise UserError("this cluster has no default partition; name one in conf/slurm.yaml")
    check_names(wanted, {name.rstrip("*") for name, *_ in rows}, "partition")
    _, cpus, memory, limits, resources = zip(*(row for row in rows if row[0].rstrip("*") in wanted), strict=True)
    longest = [minutes(f"0:{t}" if t.count(":") == 1 else t) if t[0].isdigit() else 10**9 for t in limits]
    sizes = (max(int(size.rstrip("+")) for size in column) for column in (cpus, memory))
    return Partition(next(sizes), next(sizes), min(longest), any("gpu" in text for text in resources))


def _checked(section: Any, keys: tuple[str, ...]) -> Config:
    if not isinstance(section, dict):
        raise UserError(f"expected indented `key: value` lines, not {section!r}")
    section = {str(key).lower(): value for key, value in section.items()}
    check_names(section, keys, "key")
    section = {key: value for key, value in section.items() if value not in (None, "")}
    section |= {
        key: convert(section[key]) for key, convert in (("time", minutes), ("memory", megabytes)) if key in section
    }
    section |= {
        key: ",".join(map(str, v)) if isinstance(v := section[key], list) else str(v) for key in NAMES if key in section
    }
    if section.get("time", 2) < 2:
        raise UserError("time: a job needs 2 minutes or more")
    if not str(section.get("cpus", 1)).isdecimal() or section.get("cpus") == 0:
        raise UserError(f"cpus: expected a whole number, 1 or more, not {section['cpus']!r}")
    if not isinstance(section.get("sbatch", {}), dict):
        raise UserError("sbatch: expected a mapping of sbatch's options, such as {exclude: node7}")
    if isinstance(section.get("setup"), str):
        section["setup"] = section["setup"].splitlines()
    return section


class Cluster:
    def __init__(self, path: Path | None) -> None:
        own = Path("conf/slurm.yaml")
        self.path = path or (own if own.exists() else SHARE / own)
        given = read_yaml(self.path)
        try:
            self.settings = _checked(given, (*KEYS, "data"))
            # A job without a GPU has no use for a constraint on one.
            self.data = self.settings | {"constraint": None} | _checked(self.settings.get("data", {}), KEYS)
        except UserError as error:
            raise UserError(f"{self.path}: {error}") from None

    def default_gpus(self) -> int:
        return int(describe(self.settings.get("partition")).has_gpus)

    def parameters(self, uses_model: bool, gpus: int, nodes: int) -> Config:
        """For submitit's SlurmExecutor."""
        settings: Any = self.settings if uses_model else self.data
        has = describe(settings.get("partition"))
        cpus = (CPUS_PER_GPU * gpus or 1) if uses_model else DATA_CPUS
        time = settings.get("time", min(DEFAULT_MINUTES, has.minutes))
        # No memory is asked for where the nodes have too little on record to share it out.
        memory = settings.get("memory", wanted if (wanted := MB_PER_GPU * max(gpus, 1)) * 2 <= has.megabytes else None)
        return {key: settings.get(key) for key in NAMES} | {
            "time": time,
            "signal_delay_s": 90 if time > 10 else 35,
            "mem": memory and f"{memory}M",
            "cpus_per_task": int(settings.get("cpus", min(cpus, has.cpus))),
            "nodes": nodes,
            "ntasks_per_node": 1,
            "gres": f"gpu:{gpus}" if gpus else None,
            "setup": [str(line) for line in settings.get("setup", [])],
            "additional_parameters": {str(key).lstrip("-"): value for key, value in settings.get("sbatch", {}).items()},
        }
