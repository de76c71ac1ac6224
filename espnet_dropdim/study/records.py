"""All that a report needs of a finished run. As a small file, it outlasts the run's work folder."""

import gzip
import json
import zlib
from dataclasses import asdict, dataclass, fields, replace
from functools import cached_property
from pathlib import Path

import numpy as np

from espnet_dropdim.experiment import formats
from espnet_dropdim.experiment.identity import plain_settings
from espnet_dropdim.recipe.layout import Layout
from espnet_dropdim.recipe.run import Run
from espnet_dropdim.recipe.stages.analysis import result_file
from espnet_dropdim.recipe.stages.language import read_losses
from espnet_dropdim.recipe.stages.score import read_decoded, read_results
from espnet_dropdim.scoring.outputs import ON_READABLE_TEXT
from espnet_dropdim.support.config import Config
from espnet_dropdim.support.errors import DamagedFile
from espnet_dropdim.support.files import atomic, digest_files, read_table
from espnet_dropdim.support.progress import log

UNRECORDED = "unrecorded"  # the corpus of a record in format 1


@dataclass(frozen=True)
class RunRecord:
    settings: Config  # these two are the training's identity
    sources: Config
    inference: Config
    method: str
    corpus: list[str]  # a fingerprint of the training and validation data; also UNRECORDED if format 1 has this result
    basis: str  # a fingerprint of the references. Scores compare only where it is the same
    sets: list[str]  # the validation set and the reported one
    scores: list[float]  # on those two
    statistics: list  # of each sentence of the reported set
    history: Config | None
    hardware: list[Config]
    versions: list[Config]
    hours: float
    analyses: dict[str, Config]

    @property
    def valid(self) -> float:
        return self.scores[0]

    @property
    def test(self) -> float:
        return self.scores[1]

    @cached_property
    def sentences(self) -> np.ndarray:
        return np.array(self.statistics)

    def is_of(self, run: Run) -> bool:
        ours = self.settings, self.sources, plain_settings(self.inference)
        return ours == (run.identity.settings, run.identity.sources, plain_settings(run.inference))

    def analysis(self, name: str, settings: Config) -> Config:
        """Empty where it has not been measured."""
        return self.analyses.get(_analysis_key(name, settings)) or {}


def _analysis_key(name: str, settings: Config) -> str:
    return f"{name} {json.dumps(settings, sort_keys=True)}"


def _hours(layout: Layout) -> float:
    """Of the speech that a run trains on, before speed perturbation; 0 without any."""
    path = layout.data(layout.base_set) / "segments"
    rows = [row.split() for row in read_table(path).values()] if path.exists() else []
    return sum(float(row[2]) - float(row[1]) for row in rows) / 3600


def _corpus_fingerprint(layout: Layout) -> str:
    """Of the training and validation data as it was given, so that it is the same under any settings and machine."""
    data, task = layout.run.data, layout.run.task
    tables = ["text", f"text.raw.{data.src_lang}"]
    if task.translates:
        tables.append(f"text.raw.{data.tgt_lang}")
    if task.speech:
        tables.append("segments")
    paths = [layout.data(name) / table for name in layout.sets[:2] for table in tables]
    return digest_files(path for path in paths if path.exists())


def measure(run: Run) -> RunRecord:
    """From the work folder, where the run's every stage is up to date."""
    layout, figures, starts = Layout(run), read_results(run), run.experiment.starts()
    name = layout.reported_set
    basis = [layout.raw_references(name) if run.metric in ON_READABLE_TEXT else layout.references(name)]
    statistics: list
    if run.task.streams:
        statistics = read_losses(run.decode_folder / name)
        basis.append(run.experiment.tokens)
    else:
        statistics = read_decoded(layout, name, run.decode_folder / name).statistics(run.metric)
    sets = [layout.shown(layout.valid_set), layout.shown(name)]
    return RunRecord(
        settings=run.identity.settings,
        sources=run.identity.sources,
        inference=run.inference,
        method=run.method,
        corpus=[_corpus_fingerprint(layout)],
        basis=digest_files(basis),
        sets=sets,
        scores=[figures[each][run.metric] for each in sets],
        statistics=statistics,
        history=run.experiment.history(),
        hardware=[start["hardware"] for start in starts],
        versions=[start["versions"] for start in starts],
        hours=_hours(layout),
        analyses={
            _analysis_key(each.name, each.settings): formats.ANALYSIS.read(result_file(run, each)) or {}
            for each in run.measurements
        },
    )


def _read(path: Path) -> RunRecord:
    try:
        stored = formats.RUN_RECORD.upgraded(json.loads(gzip.decompress(path.read_bytes())), path)
        stored["corpus"] = stored["corpus"] or [UNRECORDED]
        return RunRecord(**{field.name: stored[field.name] for field in fields(RunRecord)})
    except (gzip.BadGzipFile, EOFError, zlib.error, json.JSONDecodeError, KeyError, TypeError):
        raise DamagedFile(path, formats.RUN_RECORD.advice) from None


class RecordFolder:
    """`--records DIR`. A record is found by the identity that it holds, whatever its file is called."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._read: dict[Path, RunRecord] = {}

    def _stem(self, run: Run) -> Path:
        """The corpus is named as the study names its work folder, before any link is followed."""
        corpus = (run.options.workdir or run.workdir).name
        return self.folder / corpus / f"{run.task.name}_seed{run.seed}"

    def _find(self, run: Run) -> Path | None:
        stem = self._stem(run)
        for path in sorted(stem.parent.glob(f"{stem.name}_*.json.gz")):
            if path not in self._read:
                self._read[path] = _read(path)
            if self._read[path].is_of(run):
                return path
        return None

    def load(self, run: Run) -> RunRecord | None:
        """None where there is no record of this run, or one without the analyses that are asked for."""
        if not (path := self._find(run)):
            return None
        record = self._read[path]
        if lacking := {each.name for each in run.measurements if not record.analysis(each.name, each.settings)}:
            log.info("%s lacks the analysis %s, so it does not count", path, ", ".join(sorted(lacking)))
            return None
        return record

    def keep(self, run: Run, record: RunRecord) -> RunRecord:
        """A record that is there only ever gains analyses. Returns `record` with what that one adds to it."""
        path, kept = self._find(run), record
        if path:
            old = self._read[path]
            if (old.basis, old.scores, old.statistics) != (record.basis, record.scores, record.statistics):
                log.info("%s has another result than %s; remove it to record this one", path, run.exp)
                return record
            if UNRECORDED in old.corpus:  # so that corpus was this one
                record = replace(record, corpus=[*record.corpus, UNRECORDED])
            if record.analyses.keys() <= old.analyses.keys():
                return record
            kept = replace(old, analyses=record.analyses | old.analyses)
        path = path or Path(f"{self._stem(run)}_{run.fingerprint[:12]}.json.gz")
        content = json.dumps(formats.RUN_RECORD.marked(asdict(kept)), separators=(",", ":"), default=str)
        with atomic(path) as partial:
            partial.write_bytes(gzip.compress(content.encode(), mtime=0))
        self._read[path] = kept
        return record
