"""Checking what a reader gave, and splitting off a validation set."""

import re
import zlib
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path

from espnet_dropdim.corpora.records import Corpus, Sets, Source, Utterance
from espnet_dropdim.errors import Problems, UserError
from espnet_dropdim.progress import progress_bar

MAX_SECONDS = 600
VALID_SHARE, MAX_VALID = 0.05, 1000


@dataclass
class Checked:
    sets: Sets
    problems: Problems  # these stop every task
    audio_problems: Problems = field(default_factory=Problems)  # these stop only the tasks that use speech
    clipped: dict[str, list[str]] = field(default_factory=dict)  # per set, the ids that overran their audio
    split_off: bool = False

    @property
    def has_audio(self) -> bool:
        return not self.audio_problems and all(u.audio for utterances in self.sets.values() for u in utterances)

    def describe(self, name: str) -> str:
        text = f"{len(self.sets[name]):,} utterances"
        if seconds := sum(u.end - u.start for u in self.sets[name] if u.end is not None):
            text += f", {seconds / 3600:.2f} hours"
        if self.clipped.get(name):
            text += f", {len(self.clipped[name])} clipped at the end of their audio"
        return text


def _duration(path: Path) -> float | str:
    """An audio file's length in seconds, or what is wrong with it."""
    import soundfile

    if not path.is_file():
        return "is missing"
    try:
        with soundfile.SoundFile(path) as audio:
            # libsndfile shortens a cut WAV file silently and only logs it. Piped files claim 2 or 4 GB.
            sizes = re.findall(r"^\s*(?:data|SSND|Data Size)\s*: (\d+) \(should be (\d+)\)", audio.extra_info, re.M)
            cut = any(int(real) < int(claimed) < 0x7FFF0000 for claimed, real in sizes)
            try:
                if audio.frames and audio.format != "MP3":
                    audio.seek(audio.frames - 1)
                    cut = cut or len(audio.read(1)) == 0 or "lacks an end-of-stream" in audio.extra_info
            except soundfile.SoundFileError:
                cut = True
            return "is shorter than its header says" if cut else audio.frames / audio.samplerate
    except soundfile.SoundFileError as error:
        return f"cannot be read as audio ({getattr(error, 'error_string', error)})"


def _check_audio(checked: Checked, source: Source) -> None:
    """Also gives each utterance its end, clipped to the end of its file."""
    origins: dict[Path, str] = {}
    for utterances in checked.sets.values():
        for utterance in utterances:
            if utterance.audio is not None:
                origins.setdefault(utterance.audio, utterance.origin)
    source.touched.update(origins)
    durations = {}
    with ThreadPoolExecutor(4) as pool, progress_bar("checking audio", len(origins), "file") as bar:
        for path, duration in zip(origins, pool.map(_duration, origins), strict=True):
            if isinstance(duration, str):
                checked.audio_problems.add(origins[path], f"the audio file {path} {duration}")
            else:
                durations[path] = duration
            bar.update()
    for name, utterances in checked.sets.items():
        for u in utterances:
            if u.audio in durations:
                duration = durations[u.audio]
                end = duration if u.end is None else u.end
                if u.end is not None and u.end < u.start:
                    checked.audio_problems.add(u.origin, f"the end, {u.end:g} s, is before the start, {u.start:g} s")
                elif end - u.start > MAX_SECONDS:
                    length = f"the utterance lasts {end - u.start:.0f} s and the limit is {MAX_SECONDS} s"
                    checked.audio_problems.add(u.origin, f"{length}; give segments, with times in seconds")
                elif max(end, u.start) > duration + 0.001:
                    checked.clipped.setdefault(name, []).append(u.id)
                u.start, u.end = min(u.start, duration), min(end, duration)


def _check_ids(utterances: list[Utterance], problems: Problems) -> None:
    seen: dict[str, Utterance] = {}
    for utterance in utterances:
        if utterance.id.split() != [utterance.id]:
            problems.add(utterance.origin, f"the id {utterance.id!r} is empty or holds a space")
        elif seen.setdefault(utterance.id, utterance) is not utterance:
            problems.add(utterance.origin, f"duplicate id {utterance.id!r}, first seen at {seen[utterance.id].origin}")


def split_validation(train: list[Utterance]) -> tuple[list[Utterance], list[Utterance]]:
    """(train, validation): about 5%, at most 1,000, chosen by a hash, so the order of the rows does not matter.

    A group stays on one side. By default that is all the utterances with one text.
    """
    groups: dict[str, list[Utterance]] = {}
    for utterance in train:
        text = " ".join((utterance.transcript or utterance.translation or "").lower().split())
        groups.setdefault(utterance.group or text, []).append(utterance)
    if len(groups) < 20:  # so few texts, as in a corpus of commands, that each must be on both sides
        groups = {utterance.id: [utterance] for utterance in train}
    if len(groups) < 2:
        raise UserError("there are too few utterances to split a validation set off")
    wanted = max(1, min(round(VALID_SHARE * len(train)), MAX_VALID))
    chosen: set[str] = set()
    for key in sorted(groups, key=lambda key: (len(groups[key]) > wanted, zlib.crc32(key.encode()), key))[:-1]:
        if len(chosen) < wanted:
            chosen.update(utterance.id for utterance in groups[key])
    return [u for u in train if u.id not in chosen], [u for u in train if u.id in chosen]


def read_and_check(corpus: Corpus, source: Source) -> Checked:
    """Everything that is wrong is collected, not raised. The sets come as train, validation, then the tests."""
    checked = Checked(corpus.read(source), source.problems)
    sets = checked.sets
    for name, utterances in sets.items():
        _check_ids(utterances, checked.problems)
        if not utterances and not checked.problems:
            checked.problems.add(source.root, f"the set {name!r} is empty")
    if corpus.valid not in sets and not checked.problems:
        sets["train"], sets[corpus.valid] = split_validation(sets["train"])
        checked.split_off = True
    checked.sets = {name: sets[name] for name in ("train", corpus.valid) if name in sets} | sets
    _check_audio(checked, source)
    return checked
