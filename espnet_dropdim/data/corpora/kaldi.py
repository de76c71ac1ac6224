"""A Kaldi data folder: a user's own, or one that a stock egs2 recipe made."""

import filecmp
import re
from pathlib import Path

from espnet_dropdim.data.corpora.names import in_languages
from espnet_dropdim.data.corpora.records import Source, Utterance, seconds
from espnet_dropdim.data.text import undo_moses
from espnet_dropdim.support.files import is_command, table_rows

Table = dict[str, tuple[str, str]]  # id -> (file:line, value)

_PLAIN_TEXT = ("text.raw", "text")
_TOKENISED_TEXT = ("text.tc", "text.lc", "text.lc.rm")  # the one that has lost least comes first


def _table(path: Path, source: Source) -> Table | None:
    if path.is_file():
        source.touched.add(path)
        with source.problems.collecting():
            return {key: (f"{path}:{number}", value) for number, key, value in table_rows(path, source.problems)}
    return None


def _audio(folder: Path, origin: str, entry: str, source: Source) -> Path | None:
    """A relative path may start at the folder or, as is usual with data/train, at one of the two above it."""
    if is_command(entry):
        source.audio_problems.add(origin, "is a command, and commands are never run; give the path of an audio file")
        return None
    candidates = [base / entry for base in (folder, folder.parent, folder.parent.parent)]
    return next((path for path in candidates if path.exists()), candidates[0])


def _read_segment(clip: Utterance, start: str, end: str, channel: str | None, source: Source) -> None:
    """As Kaldi's extract-segments has it: an end of -1 is the end of the file, and channels count from 0."""
    clip.start = seconds(start, "start", clip.origin, source.problems)
    if not re.fullmatch(r"-1([.,]0*)?", end):
        clip.end = seconds(end, "end", clip.origin, source.problems)
    if channel is not None and channel.isdecimal():
        clip.channel = int(channel)
    elif channel is not None:
        source.problems.add(clip.origin, f"the channel must be a number, counted from 0, not {channel!r}")


def _clips(folder: Path, recordings: Table, source: Source) -> dict[str, Utterance]:
    audio = {name: _audio(folder, origin, entry, source) for name, (origin, entry) in recordings.items()}
    segments = _table(folder / "segments", source)
    if segments is None:
        return {key: Utterance(key, origin, audio=audio[key]) for key, (origin, _) in recordings.items()}
    clips = {}
    for key, (origin, segment) in segments.items():
        clips[key] = clip = Utterance(key, origin)
        fields = segment.split()
        if len(fields) not in (3, 4):
            source.problems.add(origin, "expected `utterance recording start end`, and optionally a channel")
        elif fields[0] not in audio:
            source.problems.add(origin, f"the recording {fields[0]!r} is not in wav.scp")
        else:
            clip.audio = audio[fields[0]]
            _read_segment(clip, fields[1], fields[2], fields[3] if len(fields) == 4 else None, source)
    return clips


def is_kaldi_folder(folder: Path) -> bool:
    return (folder / "wav.scp").exists() or any(folder.glob("text.*")) or (folder / "text").is_file()


def _text_files(folder: Path, source: Source) -> dict[str, Path]:
    """The transcript's file and the translation's, where the folder has them."""
    labelled = [path for form in (*_PLAIN_TEXT, *_TOKENISED_TEXT) for path in _with_a_language(folder, form)]
    candidates = in_languages(labelled, source)
    files = {side: paths[0] for side, paths in candidates.items()}
    plain = folder / "text"
    if plain.is_file() and "transcript" not in files:
        # ESPnet's ST recipes make `text` a link to the translation, or a copy of it.
        is_translation = any(filecmp.cmp(plain, path, shallow=False) for path in candidates.get("translation", []))
        if not is_translation:
            twin = next((path for path in labelled if filecmp.cmp(plain, path, shallow=False)), plain)
            files["transcript"] = twin  # whose name tells whether it is tokenised
    return files


def _with_a_language(folder: Path, form: str) -> list[Path]:
    return sorted(path for path in folder.glob(f"{form}.*") if path.stem == form and path.is_file())


def _text(path: Path, source: Source) -> Table | None:
    table = _table(path, source)
    if table is None or path.stem not in _TOKENISED_TEXT:
        return table
    return {key: (origin, undo_moses(line, path.suffix[1:])) for key, (origin, line) in table.items()}


def read_kaldi(folder: Path, source: Source) -> list[Utterance]:
    source.touched.add(folder)
    files = _text_files(folder, source)
    texts = {side: table for side, path in files.items() if (table := _text(path, source)) is not None}
    recordings = _table(folder / "wav.scp", source)
    if recordings is not None:
        utterances = _clips(folder, recordings, source)
    elif texts:
        utterances = {key: Utterance(key, origin) for key, (origin, _) in next(iter(texts.values())).items()}
    else:
        source.problems.add(folder, f"has no wav.scp, `text`, text.{source.src_lang} or text.{source.tgt_lang}")
        return []
    for side, table in texts.items():
        for key, (origin, _) in table.items():
            if key not in utterances:
                source.problems.add(origin, f"the id {key!r} has no {'transcript' if recordings is None else 'audio'}")
        for key, utterance in utterances.items():
            if key not in table:
                source.problems.add(utterance.origin, f"the id {key!r} has no {side}")
            setattr(utterance, side, table.get(key, ("", ""))[1])
    for key, (_, speaker) in (_table(folder / "utt2spk", source) or {}).items():
        if key in utterances:
            utterances[key].speaker = speaker
    return list(utterances.values())
