"""Checking what a reader gave, and splitting off a validation set."""

import zlib
from dataclasses import dataclass, field
from pathlib import Path

from espnet_dropdim.data.corpora.check_audio import check_times, leave_out_broken_clips, measure_all
from espnet_dropdim.data.corpora.records import Corpus, Sets, Source, Utterance
from espnet_dropdim.support.errors import Problems, UserError

VALID_SHARE, MAX_VALID = 0.05, 1000


def contents(utterances: list[Utterance]) -> list[str]:
    """Which of audio, transcript and translation a set has."""
    parts = ("audio", "transcript", "translation")
    return [part for part in parts if utterances and getattr(utterances[0], part) is not None]


@dataclass
class Checked:
    sets: Sets  # training, validation, then the test sets
    problems: Problems  # these stop every task
    audio_problems: Problems = field(default_factory=Problems)  # these stop only the tasks that use speech
    clipped: dict[str, list[str]] = field(default_factory=dict)  # per set, the ids that overran their audio
    split_off: str | None = None  # the validation set's name, where it was split off train
    ignored: list[Path] = field(default_factory=list)
    broken: list[Path] = field(default_factory=list)  # clips that were left out
    streams: bool = False  # whether it is a language model's text

    @property
    def has_audio(self) -> bool:
        return "audio" in self.contents

    @property
    def contents(self) -> list[str]:
        """What a model can learn from: the parts that the training set and the validation set both have."""
        train, *valid = map(contents, list(self.sets.values())[:2])
        shared = [part for part in train if all(part in parts for parts in valid)]
        return [part for part in shared if not (part == "audio" and self.audio_problems)]

    def report(self, suffix: str = "") -> str:
        lines = [f"  {name}{suffix}: {self._describe(name)}" for name in self.sets]
        if self.ignored:
            lines.append(f"  not used: {', '.join(path.name for path in self.ignored)}")
        if self.broken:
            lines.append(f"  left out, since they cannot be played: {', '.join(path.name for path in self.broken)}")
        return "\n".join(lines)

    def _describe(self, name: str) -> str:
        utterances = self.sets[name]
        if self.streams:
            tokens = sum(len((u.transcript or "").split()) + 1 for u in utterances)
            return f"{len(utterances):,} lines, {tokens:,} tokens with their ends"
        text = f"{len(utterances):,} utterances"
        if seconds := sum(u.end - u.start for u in utterances if u.end is not None):
            text += f", {seconds / 3600:.2f} hours"
        if self.clipped.get(name):
            text += f", {len(self.clipped[name])} clipped at the end of their audio"
        if silent := sum(u.end == u.start for u in utterances):
            text += f", {silent} with no audio at all"
        lacking = [part for part in contents(self.sets.get("train", [])) if part not in contents(utterances)]
        if lacking and utterances:
            text += f", with no {' or '.join(lacking)}"
        return text + (" (split off train)" if name == self.split_off else "")


def check_ids(utterances: list[Utterance], problems: Problems) -> None:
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


def _check_trainable(checked: Checked, source: Source) -> None:
    """Any two of audio, transcripts and translations serve one of the tasks."""
    train, valid = map(contents, list(checked.sets.values())[:2])
    if len(set(train) & set(valid)) < 2:
        found = f"the training set has {' and '.join(train)}, and the validation set has {' and '.join(valid)}"
        advice = f"--src_lang and --tgt_lang are {source.src_lang} and {source.tgt_lang}"
        unused = (
            f", and these were not used: {', '.join(path.name for path in source.ignored)}" if source.ignored else ""
        )
        checked.problems.add(source.root, f"{found}, which no task can train on; {advice}{unused}")


def read_and_check(corpus: Corpus, source: Source, jobs: int = 1) -> Checked:
    """Everything that is wrong is collected, not raised. The sets come as train, validation, then the tests."""
    sets = corpus.read(source)
    checked = Checked(sets, source.problems, source.audio_problems, ignored=source.ignored, streams=corpus.streams)
    measure_all([utterance for utterances in sets.values() for utterance in utterances], source, jobs)
    if source.is_common_voice:
        checked.broken = leave_out_broken_clips(sets, source)
    for name, utterances in sets.items():
        check_ids(utterances, checked.problems)
        if source.src_lang == source.tgt_lang:  # this is ASR, and its text files must not hold the translations
            for utterance in utterances:
                utterance.translation = None
        if not utterances and not checked.problems:
            checked.problems.add(source.root, f"the set {name!r} is empty")
    if corpus.valid not in sets and not checked.problems:
        sets["train"], sets[corpus.valid] = split_validation(sets["train"])
        checked.split_off = corpus.valid
    checked.sets = {name: sets[name] for name in ("train", corpus.valid) if name in sets} | sets
    checked.clipped = check_times(checked.sets, source)
    if not (checked.problems or checked.audio_problems or corpus.streams):
        _check_trainable(checked, source)
    return checked
