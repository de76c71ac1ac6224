"""Kaldi data folders, as egs2 lays them out."""

import hashlib
import itertools
import shutil
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from espnet_dropdim.data.corpora.records import Utterance
from espnet_dropdim.data.text import CASES, all_forms
from espnet_dropdim.support.files import file_state, read_table, write_table
from espnet_dropdim.support.parallel import parallel_map
from espnet_dropdim.support.progress import progress_bar

_LINES_PER_JOB = 5000


def _in_kaldi_order(utt2spk: dict[str, str]) -> dict[str, str]:
    """Kaldi wants the speakers sorted wherever the ids are. Where they are not, each speaker's turn gets a number.

    The usual cure, a speaker's name before each id, would change the ids that users know their utterances by.
    """
    speakers = list(utt2spk.values())
    if speakers == sorted(speakers):
        return utt2spk
    turns = itertools.groupby(utt2spk, key=utt2spk.__getitem__)
    digits = len(str(len(speakers)))
    return {key: f"{turn:0{digits}d}-{speaker}" for turn, (speaker, keys) in enumerate(turns, 1) for key in keys}


def _write_speakers(folder: Path, utt2spk: dict[str, str]) -> None:
    """`utt2spk` is sorted by id."""
    utt2spk = _in_kaldi_order(utt2spk)
    spk2utt: dict[str, list[str]] = {}
    for key, speaker in utt2spk.items():
        spk2utt.setdefault(speaker, []).append(key)
    write_table(folder / "utt2spk", utt2spk)
    write_table(folder / "spk2utt", {speaker: " ".join(keys) for speaker, keys in spk2utt.items()})


def _write_text(folder: Path, lang: str, texts: dict[str, str], jobs: int) -> None:
    lines = list(texts.values())
    work = [(lang, lines[start : start + _LINES_PER_JOB]) for start in range(0, len(lines), _LINES_PER_JOB)]
    forms = []
    with progress_bar(f"tokenising {lang}", len(lines), "line") as bar:
        for chunk in parallel_map(all_forms, work, min(jobs, len(work) // 4)):
            forms += chunk
            bar.update(len(chunk))
    for column, case in enumerate(CASES):
        write_table(folder / f"text.{case}.{lang}", {key: row[column] for key, row in zip(texts, forms, strict=True)})


def _write_audio(folder: Path, utterances: Sequence[Utterance]) -> None:
    names: dict[Path, str] = {}
    taken: Counter[str] = Counter()
    segments = {}
    for utterance in utterances:
        assert utterance.audio is not None and utterance.end is not None
        if utterance.audio not in names:
            stem = "_".join(utterance.audio.stem.split())
            taken[stem] += 1
            names[utterance.audio] = stem if taken[stem] == 1 else f"{stem}#{taken[stem]}"
        end = max(utterance.end, utterance.start + 1e-6)  # Kaldi refuses a segment of no length
        segments[utterance.id] = f"{names[utterance.audio]} {utterance.start:.6f} {end:.6f}"
    paths = dict(sorted((name, path) for path, name in names.items()))
    write_table(folder / "wav.scp", paths)
    write_table(folder / "reco2stat", {name: file_state(path) for name, path in paths.items()})
    write_table(folder / "segments", segments)
    if channels := {utterance.id: utterance.channel for utterance in utterances if utterance.channel is not None}:
        write_table(folder / "utt2channel", channels)


def write_data_folder(
    folder: Path, utterances: Sequence[Utterance], langs: Sequence[str], audio: bool, jobs: int
) -> None:
    """`langs` are the languages of the transcripts and of the translations."""
    utterances = sorted(utterances, key=lambda utterance: utterance.id)
    _write_speakers(
        folder, {utterance.id: "_".join(utterance.speaker.split()) or utterance.id for utterance in utterances}
    )
    if audio and all(utterance.audio for utterance in utterances):
        _write_audio(folder, utterances)
    for lang, side in zip(langs, ("transcript", "translation"), strict=False):
        if getattr(utterances[0], side) is not None:
            _write_text(folder, lang, {utterance.id: getattr(utterance, side) for utterance in utterances}, jobs)
            if not (folder / "text").exists():  # Kaldi's tools want this name
                shutil.copyfile(folder / f"text.raw.{lang}", folder / "text")


def write_perturbed(source: Path, factors: Sequence[float], folder: Path) -> None:
    """Each utterance once per speed. utt2speed holds the factor, and the feature stage does the resampling."""
    prefixes = {"" if factor == 1 else f"sp{factor:g}-": factor for factor in factors}

    def copies(table: dict[str, str], value: str) -> dict[str, str]:
        rows = ((p + key, value.format(p, old, factor)) for p, factor in prefixes.items() for key, old in table.items())
        return dict(sorted(rows))

    for path in [source / "segments", *source.glob("text*"), *source.glob("utt2channel")]:
        write_table(folder / path.name, copies(read_table(path), "{1}"))
    speakers = read_table(source / "utt2spk")
    write_table(folder / "utt2speed", copies(speakers, "{2}"))
    _write_speakers(folder, copies(speakers, "{0}{1}"))
    for name in ("wav.scp", "reco2stat"):
        shutil.copyfile(source / name, folder / name)


def write_share(source: Path, share: float, folder: Path) -> None:
    """The first utterances in a fixed random order, up to that share of the speech, or of their number without any.

    So a smaller share lies within a larger one.
    """
    tables = {path.name: read_table(path) for path in source.glob("[a-z]*") if path.name not in ("spk2utt", "clipped")}
    sizes = dict.fromkeys(tables.get("utt2spk") or tables["text"], 1.0)
    sizes |= {key: float(row.split()[2]) - float(row.split()[1]) for key, row in tables.get("segments", {}).items()}
    kept, left = set(), share * sum(sizes.values())
    for key in sorted(sizes, key=lambda key: hashlib.sha256(key.encode()).digest()):
        if left > 1e-6:
            kept.add(key)
            left -= sizes[key]
    recordings = {row.split()[0] for key, row in tables.get("segments", {}).items() if key in kept}
    for name, table in tables.items():
        keys = recordings if name in ("wav.scp", "reco2stat") else kept
        write_table(folder / name, {key: value for key, value in table.items() if key in keys})
    if "utt2spk" in tables:
        _write_speakers(folder, read_table(folder / "utt2spk"))
