"""All that a report needs of a finished run. As a small file, it outlasts the run's work folder."""

import gzip
import json
import zlib
from dataclasses import asdict
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from espnet_dropdim.recipe.layout import Layout
from espnet_dropdim.recipe.plan import Run
from espnet_dropdim.recipe.runner import working_in
from espnet_dropdim.recipe.stages.analysis import result_file, wanted
from espnet_dropdim.recipe.stages.language import read_losses
from espnet_dropdim.scoring.significance import sentence_statistics
from espnet_dropdim.support.config import Config
from espnet_dropdim.support.errors import UserError
from espnet_dropdim.support.files import (
    FORMAT,
    atomic,
    check_format,
    digest,
    digest_files,
    read_json,
    read_lines,
    read_record,
    read_table,
)
from espnet_dropdim.support.progress import log


class Finished:
    """A run's record."""

    def __init__(self, record: Config) -> None:
        self.record = record
        self.sets, (self.valid, self.test) = record["sets"], record["scores"]
        self.history, self.hardware, self.hours = record["history"], record["hardware"], record["hours"]
        self.basis: str = record["basis"]  # scores compare only where this is the same

    @cached_property
    def statistics(self) -> Any:
        """Of each sentence of the reported set."""
        return np.array(self.record["statistics"])

    def analysis(self, name: str, settings: Config) -> Any:
        """None where it has not been measured."""
        return (name == "curves" and self.history) or self.record["analyses"].get(_analysis_key(name, settings))


def _analysis_key(name: str, settings: Config) -> str:
    return f"{name} {json.dumps(settings, sort_keys=True)}"


def _corpus(run: Run) -> str:
    """The study's name for it: that of its work folder, before any link is followed."""
    return run.options.workdir.name


def _settings(run: Run) -> Config:
    """Whatever decides a run's result."""
    start = _settings(run.pretrained) if isinstance(run.pretrained, Run) else run.pretrained and digest(run.pretrained)
    settings = {"corpus": _corpus(run), "task": run.task.name, "seed": run.options.seed, "data": asdict(run.data)}
    return settings | {"train": run.config, "inference": run.inference, "pretrained_asr": start}


def _hours(layout: Layout) -> float:
    """Of the speech that a run trains on, before speed perturbation; 0 without any."""
    path = Path("data", layout.base_set, "segments")
    rows = [row.split() for row in read_table(path).values()] if path.exists() else []
    return sum(float(row[2]) - float(row[1]) for row in rows) / 3600


def measure(run: Run) -> Finished:
    """From the work folder, where the run's every stage is up to date."""
    with working_in(run.workdir):
        layout, scored = Layout(run), run.decode_folder / "score"
        name, figures = layout.reported_set, read_json(scored / "figures.json")
        basis = [Path("data", name, layout.output_text)]
        statistics: list
        if run.task.streams:
            statistics = read_losses(run.decode_folder / name)
            basis.append(run.exp / "tokens.txt")
        else:
            texts = (read_lines(scored / f"{name}.{kind}", max_chars=10**6) for kind in ("ref", "hyp"))
            statistics = sentence_statistics(run.task.metric, *texts)
        sets = [layout.shown(each) for each in (layout.scored_sets[0], name)]
        starts = (read_record(run.exp / "provenance.json") or {}).get("starts", [])
        record = {"format": FORMAT, "settings": _settings(run), "method": run.options.method, "sets": sets}
        record |= {"scores": [figures[each][run.task.metric] for each in sets], "basis": digest_files(basis)}
        record |= {key: [start[key] for start in starts] for key in ("hardware", "versions")}
        record |= {"hours": _hours(layout), "history": read_record(run.exp / "history.json"), "statistics": statistics}
        record["analyses"] = {_analysis_key(*each): read_record(result_file(layout, *each)) for each in wanted(run)}
    return Finished(record)


def _path(folder: Path, run: Run) -> Path:
    name = f"{run.task.name}_seed{run.options.seed}_{digest(_settings(run))[:12]}.json.gz"
    return folder / _corpus(run) / name


def _read(path: Path) -> Finished | None:
    if not path.exists():
        return None
    try:
        record = json.loads(gzip.decompress(path.read_bytes()))
        check_format(record, path)
        return Finished(record)
    except (gzip.BadGzipFile, EOFError, zlib.error, json.JSONDecodeError, KeyError, TypeError):
        raise UserError(f"{path} is damaged, or is not a run's record; restore it, or remove it") from None


def load(folder: Path, run: Run) -> Finished | None:
    """None where the folder has no record of this run, or one without the analyses that are asked for."""
    found = _read(path := _path(folder, run))
    if found and (lacking := {name for name, settings in run.analyses if not found.analysis(name, settings)}):
        log.info("%s lacks the analysis %s, so it does not count", path, ", ".join(sorted(lacking)))
        return None
    return found


def keep(folder: Path, run: Run, finished: Finished) -> None:
    """A record that is there only ever gains analyses."""
    path, record = _path(folder, run), finished.record
    if old := _read(path):
        if any(old.record[key] != record[key] for key in ("basis", "scores", "statistics")):
            log.info("%s has another result than %s, and is left as it is; remove it to record this one", path, run.exp)
            return
        if record["analyses"].keys() <= old.record["analyses"].keys():
            return
        record = old.record | {"analyses": record["analyses"] | old.record["analyses"]}
    with atomic(path) as partial:
        partial.write_bytes(gzip.compress(json.dumps(record, separators=(",", ":"), default=str).encode(), mtime=0))
