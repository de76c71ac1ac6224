"""A user's Kaldi data folder."""

from pathlib import Path

from espnet_dropdim.data.corpora.records import Source, Utterance, seconds
from espnet_dropdim.support.files import is_command, table_rows

Table = dict[str, tuple[str, str]]  # id -> (file:line, value)


def _table(source: Source, *candidates: Path) -> Table | None:
    """The first of these files that exists."""
    for path in candidates:
        if path.is_file():
            source.touched.add(path)
            with source.problems.collecting():
                return {key: (f"{path}:{number}", value) for number, key, value in table_rows(path, source.problems)}
    return None


def _audio(folder: Path, origin: str, entry: str, source: Source) -> Path | None:
    """A relative path may start at the folder or, as is usual with data/train, at one of the two above it."""
    if is_command(entry):
        source.problems.add(origin, "is a command, and commands are never run; give the path of an audio file")
        return None
    candidates = [base / entry for base in (folder, folder.parent, folder.parent.parent)]
    return next((path for path in candidates if path.exists()), candidates[0])


def _clips(folder: Path, recordings: Table, source: Source) -> dict[str, Utterance]:
    audio = {name: _audio(folder, origin, entry, source) for name, (origin, entry) in recordings.items()}
    segments = _table(source, folder / "segments")
    if segments is None:
        return {key: Utterance(key, origin, audio=audio[key]) for key, (origin, _) in recordings.items()}
    clips = {}
    for key, (origin, segment) in segments.items():
        clips[key] = clip = Utterance(key, origin)
        name, *times = segment.split() or [""]
        if len(times) != 2:
            source.problems.add(origin, "expected `utterance recording start end`")
        elif name not in audio:
            source.problems.add(origin, f"the recording {name!r} is not in wav.scp")
        else:
            clip.audio, clip.start = audio[name], seconds(times[0], "start", origin, source.problems)
            clip.end = None if times[1] in ("-1", "-1.0") else seconds(times[1], "end", origin, source.problems)
    return clips


def is_kaldi_folder(folder: Path) -> bool:
    return (folder / "wav.scp").exists() or any(folder.glob("text.*")) or (folder / "text").is_file()


def read_kaldi(folder: Path, source: Source) -> list[Utterance]:
    source.touched.add(folder)
    src, tgt = (
        [folder / f"text.{case}{lang}" for case in ("raw.", "", "tc.")] for lang in (source.src_lang, source.tgt_lang)
    )
    sides = {"transcript": _table(source, *src, folder / "text"), "translation": _table(source, *tgt)}
    texts = {side: table for side, table in sides.items() if table is not None}
    if not texts:
        source.problems.add(folder, f"has no `text`, text.{source.src_lang} or text.{source.tgt_lang}")
        return []
    recordings = _table(source, folder / "wav.scp")
    if recordings is None:
        utterances = {key: Utterance(key, origin) for key, (origin, _) in next(iter(texts.values())).items()}
    else:
        utterances = _clips(folder, recordings, source)
    for side, table in texts.items():
        for key, (origin, _) in table.items():
            if key not in utterances:
                source.problems.add(origin, f"the id {key!r} has no {'transcript' if recordings is None else 'audio'}")
        for key, utterance in utterances.items():
            if key not in table:
                source.problems.add(utterance.origin, f"the id {key!r} has no {side}")
            setattr(utterance, side, table.get(key, ("", ""))[1])
    for key, (_, speaker) in (_table(source, folder / "utt2spk") or {}).items():
        if key in utterances:
            utterances[key].speaker = speaker
    return list(utterances.values())
