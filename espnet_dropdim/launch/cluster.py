"""What to ask Slurm for: conf/slurm.yaml, with its gaps filled from what the partition has."""

import re
import shutil
import subprocess
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path

from espnet_dropdim.support.config import SHARE, Config, read_yaml
from espnet_dropdim.support.errors import UserError, check_names

NAMES = ("partition", "account", "constraint", "qos")
KEYS = (*NAMES, "time", "memory", "cpus", "setup", "sbatch")
GPU_FLAGS = ("gres", "gpus", "gpus-per-node", "gpus-per-task")
MEMORY_FLAGS = ("mem", "mem-per-cpu", "mem-per-gpu")
NO_MEMORY = 0  # `memory: none`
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
    if str(value).strip().lower() == "none":
        return NO_MEMORY
    if not (match := re.fullmatch(r"(\d+\.?\d*) ?([mgt])i?b?", str(value).strip().lower())):
        raise UserError(f"memory: write a number with its unit, such as 32G, or none, not {value!r}")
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


def _count(value: object, key: str) -> int:
    if not str(value).isdecimal() or not int(str(value)):
        raise UserError(f"{key}: expected a whole number, 1 or more, not {value!r}")
    return int(str(value))


@dataclass(frozen=True)
class Resources:
    """What one kind of job asks for. None leaves the choice to us, or for a name to the cluster."""

    partition: str | None = None
    account: str | None = None
    constraint: str | None = None
    qos: str | None = None
    time: int | None = None  # minutes
    memory: int | None = None  # megabytes
    cpus: int | None = None
    setup: tuple[str, ...] = ()
    sbatch: Config = field(default_factory=dict)


@dataclass(frozen=True)
class GpuRequest:
    """How this site wants GPUs asked for."""

    flag: str = "gres"
    type: str | None = None
    count: int | None = None  # where the user's own flag gives one


def _given(section: object, keys: tuple[str, ...]) -> Config:
    if not isinstance(section, dict):
        raise UserError(f"expected indented `key: value` lines, not {section!r}")
    lowered = {str(key).lower(): value for key, value in section.items()}
    check_names(lowered, keys, "key")
    return {key: value for key, value in lowered.items() if value not in (None, "")}


def _with_section(base: Resources, given: Config) -> Resources:
    """An option of sbatch that has a key of its own counts as that key."""
    changes: Config = {}
    if "sbatch" in given:
        if not isinstance(given["sbatch"], dict):
            raise UserError("sbatch: expected a mapping of sbatch's options, such as {exclude: node7}")
        flags = {str(key).lstrip("-").replace("_", "-"): value for key, value in given["sbatch"].items()}
        own_keys = {name: name for name in (*NAMES, "time")} | {"cpus-per-task": "cpus"}
        given = given | {key: flags.pop(flag) for flag, key in own_keys.items() if flag in flags}
        changes["sbatch"] = flags
    for key in NAMES:
        if key in given:
            changes[key] = ",".join(map(str, given[key])) if isinstance(given[key], list) else str(given[key])
    if "time" in given:
        changes["time"] = minutes(given["time"])
        if changes["time"] < 2:
            raise UserError("time: a job needs 2 minutes or more")
    if "memory" in given:
        changes["memory"] = megabytes(given["memory"])
    if "cpus" in given:
        changes["cpus"] = _count(given["cpus"], "cpus")
    if "setup" in given:
        lines = given["setup"] if isinstance(given["setup"], list) else str(given["setup"]).splitlines()
        changes["setup"] = tuple(map(str, lines))
    return replace(base, **changes)


def _split_gpus(resources: Resources) -> tuple[Resources, GpuRequest]:
    """Takes a flag such as `gres: gpu:v100:4` out of `sbatch`, so that only the jobs that use GPUs ask for them."""
    flags, request = dict(resources.sbatch), GpuRequest()
    for flag in GPU_FLAGS:
        others = []
        for part in filter(None, str(flags.pop(flag, None) or "").split(",")):
            words = part.strip().split(":")
            if flag == "gres" and words.pop(0) != "gpu":
                others.append(part)
                continue
            count = int(words.pop()) if words and words[-1].isdecimal() else None
            request = GpuRequest(flag, ":".join(words) or None, count)
        if others:
            flags[flag] = ",".join(others)
    return replace(resources, sbatch=flags), request


def _without_gpus(resources: Resources) -> Resources:
    """A job without a GPU has no use for a constraint on one, or for flags such as --mem-per-gpu."""
    flags = {flag: value for flag, value in resources.sbatch.items() if "gpu" not in flag}
    return replace(resources, constraint=None, sbatch=flags)


class Cluster:
    def __init__(self, path: Path | None) -> None:
        own = Path("conf/slurm.yaml")
        self.path = path or (own if own.exists() else SHARE / own)
        content = read_yaml(self.path)
        try:
            given = _given(content, (*KEYS, "gpu_type", "max_jobs", "data"))
            self.training, self.gpus = _split_gpus(_with_section(Resources(), given))
            self.data = _with_section(_without_gpus(self.training), _given(given.get("data", {}), KEYS))
            self.max_jobs = _count(given["max_jobs"], "max_jobs") if "max_jobs" in given else None
        except UserError as error:
            raise UserError(f"{self.path}: {error}") from None
        if "gpu_type" in given:
            self.gpus = replace(self.gpus, type=str(given["gpu_type"]))

    def gpus_for(self, ngpu: int | None) -> int:
        """`--ngpu`, or by default one a run: a study's runs are independent, so each card then does the most."""
        if ngpu is not None:
            return ngpu
        if self.gpus.count is not None:
            return self.gpus.count
        return int(bool(self.gpus.type) or describe(self.training.partition).has_gpus)

    def _with_gpus(self, flags: Config, gpus: int, nodes: int) -> Config:
        flag, kind = self.gpus.flag, f"{self.gpus.type}:" if self.gpus.type else ""
        if flag == "gres":
            return flags | {flag: ",".join(filter(None, [f"gpu:{kind}{gpus}", flags.get(flag)]))}
        return flags | {flag: f"{kind}{gpus * nodes if flag == 'gpus' else gpus}"}

    def parameters(self, uses_model: bool, gpus: int, nodes: int) -> Config:
        """For submitit's SlurmExecutor. A flag under `sbatch` takes the place of ours, and `false` leaves it out."""
        resources = self.training if uses_model else self.data
        if uses_model and not gpus:
            resources = replace(_without_gpus(resources), constraint=resources.constraint)
        has = describe(resources.partition)
        flags = {"requeue": True, "kill-on-invalid-dep": "yes"} | resources.sbatch
        if gpus:
            flags = self._with_gpus(flags, gpus, nodes)

        cpus = resources.cpus or min((CPUS_PER_GPU * gpus or 1) if uses_model else DATA_CPUS, has.cpus)
        if cpus_per_gpu := flags.pop("cpus-per-gpu", None):  # sbatch refuses it beside --cpus-per-task
            cpus = _count(cpus_per_gpu, "cpus-per-gpu") * max(gpus, 1)

        memory = resources.memory
        if any(flag in flags for flag in MEMORY_FLAGS):
            memory = NO_MEMORY
        elif memory is None:  # none is asked for where the nodes have too little on record to share it out
            wanted = MB_PER_GPU * max(gpus, 1)
            memory = wanted if 2 * wanted <= has.megabytes else NO_MEMORY

        time = resources.time or min(DEFAULT_MINUTES, has.minutes)
        return {key: getattr(resources, key) for key in NAMES} | {
            "time": time,
            "signal_delay_s": 90 if time > 10 else 35,
            "mem": f"{memory}M" if memory else None,
            "cpus_per_task": cpus,
            "nodes": nodes,
            "ntasks_per_node": 1,
            "setup": list(resources.setup),
            "additional_parameters": {
                flag: value for flag, value in flags.items() if value is not None and value is not False
            },
        }
