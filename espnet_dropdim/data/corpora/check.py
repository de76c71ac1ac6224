"""Checking what a reader gave, and splitting off a validation set."""

import zlib
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path

from espnet_dropdim.data import audio
from espnet_dropdim.data.corpora.records import Corpus, Sets, Source, Utterance
from espnet_dropdim.support.errors import Problems, UserError
from espnet_dropdim.support.progress import progress_bar

MAX_SECONDS = 600
VALID_SHARE, MAX_VALID = 0.05, 1000


@dataclass
class Checked:
    sets: Sets
    problems: Problems  # these stop every task
    audio_problems: Problems = field(default_factory=Problems)  # these stop only the tasks that use speech
    clipped: dict[str, list[str]] = field(default_factory=dict)  # per set, the ids that overran their audio
    split_off: str | None = None  # the validation set's name, where it was split off train
    ignored: list[Path] = field(default_factory=list)
    streams: bool = False  # whether it is a language model's text

    @property
    def has_audio(self) -> bool:
        return not self.audio_problems and all(u.audio for utterances in self.sets.values() for u in utterances)

    def report(self, suffix: str = "") -> str:
        lines = [f"  {name}{suffix}: {self._describe(name)}" for name in self.sets]
        if self.ignored:
            lines.append(f"  not used, since no set is named so: {', '.join(path.name for path in self.ignored)}")
        return "\n".join(lines)

    def _describe(self, name: str) -> str:
        text = f"{len(self.sets[name]):,} utterances"
        if self.streams:
            tokens = sum(len((u.transcript or "").split()) + 1 for u in self.sets[name])
            return f"{len(self.sets[name]):,} lines, {tokens:,} tokens with their ends"
        if seconds := sum(u.end - u.start for u in self.sets[name] if u.end is not None):
            text += f", {seconds / 3600:.2f} hours"
        if self.clipped.get(name):
            text += f", {len(self.clipped[name])} clipped at the end of their audio"
        if silent := sum(u.end == u.start for u in self.sets[name]):
            text += f", {silent} with no audio at all"
        return text + (" (split off train)" if name == self.split_off else "")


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
        for path, duration in zip(origins, pool.map(audio.duration, origins), strict=True):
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
    checked = Checked(corpus.read(source), source.problems, ignored=source.ignored, streams=corpus.streams)
    sets = checked.sets
    for name, utterances in sets.items():
        _check_ids(utterances, checked.problems)
        if source.src_lang == source.tgt_lang:  # this is ASR, and its text files must not hold the translations
            for utterance in utterances:
                utterance.translation = None
        if not utterances and not checked.problems:
            checked.problems.add(source.root, f"the set {name!r} is empty")
    if corpus.valid not in sets and not checked.problems:
        sets["train"], sets[corpus.valid] = split_validation(sets["train"])
        checked.split_off = corpus.valid
    checked.sets = {name: sets[name] for name in ("train", corpus.valid) if name in sets} | sets
    _check_audio(checked, source)
    return checked
