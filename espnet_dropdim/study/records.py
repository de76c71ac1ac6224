"""All that a report needs of a finished run. As a small file, it outlasts the run's work folder."""

import gzip
import json
import zlib
from collections.abc import Collection, Sequence
from dataclasses import asdict, dataclass, fields, replace
from pathlib import Path

import numpy as np

from espnet_dropdim.experiment import formats
from espnet_dropdim.experiment.identity import plain_settings
from espnet_dropdim.recipe.layout import Layout
from espnet_dropdim.recipe.length_bonus import is_auto
from espnet_dropdim.recipe.run import Run
from espnet_dropdim.recipe.stages.analysis import result_file
from espnet_dropdim.recipe.stages.language import read_losses
from espnet_dropdim.recipe.stages.score import read_decoded, read_results
from espnet_dropdim.scoring.metrics import METRICS
from espnet_dropdim.scoring.outputs import ON_READABLE_TEXT
from espnet_dropdim.scoring.significance import from_sums
from espnet_dropdim.study.cells import TEST, VALIDATION
from espnet_dropdim.study.sizes import segment_seconds
from espnet_dropdim.support.config import Config
from espnet_dropdim.support.errors import DamagedFile
from espnet_dropdim.support.files import atomic, digest_files
from espnet_dropdim.support.progress import log

UNRECORDED = "unrecorded"  # the corpus of a record in format 1


@dataclass(frozen=True)
class SetScores:
    """A run's results on its validation set or on one test set."""

    name: str
    size: int | None  # in sentences; format 1 does not have the validation set's
    basis: str  # a fingerprint of the references. Scores compare only where it is the same
    scores: dict[str, float]  # by metric
    signatures: dict[str, str]  # sacreBLEU's, by metric
    penalty: float | None  # the length bonus that it was decoded with, after `auto` was resolved
    length_ratio: float | None  # of a translation: the output's tokens over the references'
    statistics: dict[str, list]  # each sentence's counts, for the recipe's metric and any that a study led with

    def agrees_with(self, other: "SetScores") -> bool:
        """In all that both hold. Format 1 has a basis only where it has statistics."""
        if self.statistics and other.statistics and self.basis != other.basis:
            return False
        pairs: list[tuple[dict, dict]] = [(self.scores, other.scores), (self.statistics, other.statistics)]
        return all(ours[metric] == theirs[metric] for ours, theirs in pairs for metric in ours.keys() & theirs.keys())


@dataclass(frozen=True)
class RunRecord:
    settings: Config  # these two are the training's identity
    sources: Config
    inference: Config
    method: str
    corpus: list[str]  # a fingerprint of the training and validation data; also UNRECORDED if format 1 has this result
    training_size: int | None  # in sentences, before filtering and speed perturbation; format 1 does not have it
    sets: list[SetScores]  # the validation set, then the test sets
    history: Config | None
    hardware: list[Config]
    versions: list[Config]
    hours: float
    analyses: dict[str, Config]

    @property
    def valid(self) -> SetScores:
        return self.sets[0]

    @property
    def first_test(self) -> SetScores:
        """The set that the analyses are measured on. It is the validation set where there is no other."""
        return self.sets[1] if len(self.sets) > 1 else self.valid

    def find_set(self, names: Sequence[str]) -> SetScores | None:
        """The first of a study's `scored_on` that this run has. A name may leave out the language pair."""
        for name in names:
            if name == VALIDATION:
                return self.valid
            for each in self.sets:
                if name in (each.name, each.name.partition(".")[0]):
                    return each
            if name == TEST:
                return self.first_test
        return None

    def is_of(self, run: Run) -> bool:
        ours = self.settings, self.sources, plain_settings(self.inference)
        return ours == (run.identity.settings, _sources(run), plain_settings(run.inference))

    def analysis(self, name: str, settings: Config) -> Config:
        """Empty where it has not been measured."""
        return self.analyses.get(_analysis_key(name, settings)) or {}


def _sources(run: Run) -> Config:
    """A cascade's result rests on its ASR run too."""
    return run.identity.sources | ({"transcriber": run.transcriber.fingerprint} if run.transcriber else {})


def _analysis_key(name: str, settings: Config) -> str:
    return f"{name} {json.dumps(settings, sort_keys=True)}"


def _hours(layout: Layout) -> float:
    """Of the speech that a run trains on, before speed perturbation; 0 without any."""
    folder = layout.data(layout.base_set)
    return sum(segment_seconds(folder).values()) / 3600 if (folder / "segments").exists() else 0.0


def _corpus_fingerprint(layout: Layout) -> str:
    """Of the training and validation data as it was given, so that it is the same under any settings and machine."""
    data, task = layout.run.data, layout.run.task
    tables = ["text", f"text.raw.{data.src_lang}"]
    if task.translates:
        tables.append(f"text.raw.{data.tgt_lang}")
    if task.speech or layout.run.transcriber:
        tables.append("segments")
    paths = [layout.data(name) / table for name in layout.sets[:2] for table in tables]
    return digest_files(path for path in paths if path.exists())


def _measure_set(layout: Layout, name: str, figures: Config, metrics: Collection[str]) -> SetScores:
    run = layout.run
    basis = [layout.raw_references(name) if run.metric in ON_READABLE_TEXT else layout.references(name)]
    statistics: dict[str, list]
    if run.task.streams:
        statistics = {run.metric: read_losses(run.decode_folder / name)}
        basis.append(run.experiment.tokens)
    else:
        decoded = read_decoded(layout, name, run.decode_folder / name)
        statistics = {metric: decoded.statistics(metric) for metric in sorted({run.metric, *metrics})}
    sums = {metric: np.sum(counts, axis=0) for metric, counts in statistics.items()}

    scores = {metric: figures[metric] for metric in figures if metric in METRICS or metric == run.metric}
    for metric in sums.keys() - scores.keys():  # it was scored by a release that lacked this metric
        scores[metric] = float(from_sums(metric, sums[metric]))
    output_length, reference_length = sums[run.metric][:2]  # as BLEU counts them
    return SetScores(
        name=layout.shown(name),
        size=len(statistics[run.metric]),
        basis=digest_files(basis),
        scores=scores,
        signatures={metric: figures[f"{metric}_signature"] for metric in scores if f"{metric}_signature" in figures},
        penalty=figures.get("penalty") if is_auto(run.inference) else run.inference.get("penalty"),
        length_ratio=float(output_length / reference_length) if run.task.translates else None,
        statistics=statistics,
    )


def _training_size(layout: Layout) -> int | None:
    path = layout.references(layout.base_set)
    return path.read_bytes().count(b"\n") if path.exists() else None


def measure(run: Run, metrics: Collection[str] = ()) -> RunRecord:
    """From the work folder, where the run's every stage is up to date. `metrics` are tested beside the recipe's."""
    layout, figures, starts = Layout(run), read_results(run), run.experiment.starts()
    return RunRecord(
        settings=run.identity.settings,
        sources=_sources(run),
        inference=run.inference,
        method=run.method,
        corpus=[_corpus_fingerprint(layout)],
        training_size=_training_size(layout),
        sets=[_measure_set(layout, name, figures[layout.shown(name)], metrics) for name in layout.scored_sets],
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
        stored["sets"] = [SetScores(**each) for each in stored["sets"]]
        return RunRecord(**{field.name: stored[field.name] for field in fields(RunRecord)})
    except (gzip.BadGzipFile, EOFError, zlib.error, json.JSONDecodeError, KeyError, TypeError):
        raise DamagedFile(path, formats.RUN_RECORD.advice) from None


def _have_one_result(old: RunRecord, new: RunRecord) -> bool:
    """Either may have test sets or metrics that the other lacks."""
    pairs = [(ours, theirs) for ours in old.sets for theirs in new.sets if ours.name == theirs.name]
    return bool(pairs) and all(ours.agrees_with(theirs) for ours, theirs in pairs)


def _extended(old: RunRecord, new: RunRecord) -> RunRecord:
    """`old`, with what only `new` holds. Format 1 stays as it is, unless it gains an analysis."""
    sets = {each.name: each for each in old.sets}
    if UNRECORDED not in old.corpus:
        for each in new.sets:
            kept = sets.get(each.name, each)
            scores, statistics = each.scores | kept.scores, each.statistics | kept.statistics
            sets[each.name] = replace(kept, scores=scores, statistics=statistics)
    return replace(old, sets=list(sets.values()), analyses=new.analyses | old.analyses)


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
        """A record that is there only ever gains sets, metrics and analyses. Returns `record`, for the report."""
        path, kept = self._find(run), record
        if path:
            old = self._read[path]
            if not _have_one_result(old, record):
                log.info("%s has another result than %s; remove it to record this one", path, run.exp)
                return record
            if UNRECORDED in old.corpus:  # so that corpus was this one
                record = replace(record, corpus=[*record.corpus, UNRECORDED])
            kept = _extended(old, record)
            if kept == old:
                return record
        path = path or Path(f"{self._stem(run)}_{run.fingerprint[:12]}.json.gz")
        content = json.dumps(formats.RUN_RECORD.marked(asdict(kept)), separators=(",", ":"), default=str)
        with atomic(path) as partial:
            partial.write_bytes(gzip.compress(content.encode(), mtime=0))
        self._read[path] = kept
        return record
