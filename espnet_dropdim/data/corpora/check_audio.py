"""Checking utterances against their audio files, none of which is decoded for it."""

from pathlib import Path
from typing import TYPE_CHECKING

from espnet_dropdim.data import MAX_SECONDS
from espnet_dropdim.data.corpora.records import Sets, Source, Utterance
from espnet_dropdim.support.errors import UserError
from espnet_dropdim.support.parallel import parallel_map
from espnet_dropdim.support.progress import progress_bar

if TYPE_CHECKING:
    from espnet_dropdim.data.decoder import AudioError, AudioInfo

_FILES_PER_JOB = 500
_MOST_BROKEN = 0.02  # a larger share of a corpus's clips is a bad download


def _measure_files(paths: list[Path]) -> "list[AudioInfo | AudioError]":
    from espnet_dropdim.data.audio import measure

    return [measure(path) for path in paths]


def measure_all(utterances: list[Utterance], source: Source, jobs: int) -> None:
    """Puts each of their files into `source.measured`."""
    paths = list(dict.fromkeys(utterance.audio for utterance in utterances if utterance.audio is not None))
    source.touched.update(paths)
    paths = [path for path in paths if path not in source.measured]
    if not paths:
        return
    chunks = [paths[start : start + _FILES_PER_JOB] for start in range(0, len(paths), _FILES_PER_JOB)]
    work = (([path.absolute() for path in chunk],) for chunk in chunks)
    with progress_bar("checking audio", len(paths), "file") as bar:
        for chunk, results in zip(chunks, parallel_map(_measure_files, work, min(jobs, len(chunks) // 4)), strict=True):
            source.measured.update(zip(chunk, results, strict=True))
            bar.update(len(chunk))


def leave_out_broken_clips(sets: Sets, source: Source) -> list[Path]:
    """Takes the few clips that are there but cannot be played out of the sets, and returns them."""
    broken = {path for path, info in source.measured.items() if isinstance(info, UserError) and path.exists()}
    if len(broken) > max(1, _MOST_BROKEN * len(source.measured)):
        return []
    for name, utterances in sets.items():
        sets[name] = [utterance for utterance in utterances if utterance.audio not in broken]
    return sorted(broken)


def _problem(utterance: Utterance, info: "AudioInfo") -> str | None:
    start, end = utterance.start, info.seconds if utterance.end is None else utterance.end
    if utterance.end is not None and end < start:
        return f"the end, {end:g} s, is before the start, {start:g} s"
    if end - start > MAX_SECONDS:
        length = f"the utterance lasts {end - start:.0f} s and the limit is {MAX_SECONDS} s"
        return f"{length}; give segments, with times in seconds"
    if utterance.channel is not None and utterance.channel >= info.channels:
        return f"there is no channel {utterance.channel}: they count from 0, and {utterance.audio} has {info.channels}"
    return None


def check_times(sets: Sets, source: Source) -> dict[str, list[str]]:
    """Notes the audio's problems, and gives each utterance an end within its file. Returns the ids that overran."""
    clipped: dict[str, list[str]] = {}
    reported = set()
    for name, utterances in sets.items():
        for utterance in utterances:
            if utterance.audio is None:
                continue
            info = source.measured[utterance.audio]
            if isinstance(info, UserError):
                if utterance.audio not in reported:
                    source.audio_problems.add(utterance.origin, str(info))
                    reported.add(utterance.audio)
                continue
            end = info.seconds if utterance.end is None else utterance.end
            if problem := _problem(utterance, info):
                source.audio_problems.add(utterance.origin, problem)
            elif max(end, utterance.start) > info.seconds + 0.001:
                clipped.setdefault(name, []).append(utterance.id)
            utterance.start, utterance.end = min(utterance.start, info.seconds), min(end, info.seconds)
    return clipped
