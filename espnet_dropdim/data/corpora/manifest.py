"""A manifest, with a row per utterance: a user's own, Common Voice's, fairseq's or NeMo's."""

import itertools
import re
from collections import Counter
from pathlib import Path

from espnet_dropdim.data.corpora.columns import Columns, is_header, read_header
from espnet_dropdim.data.corpora.names import words
from espnet_dropdim.data.corpora.records import Source, Utterance, find_audio, seconds
from espnet_dropdim.data.corpora.tables import Rows, find_header, is_json_lines, json_rows, separated_rows
from espnet_dropdim.data.languages import base_language
from espnet_dropdim.support.errors import UserError

_FAIRSEQ_SLICE = re.compile(r"(.+):(\d+):(\d+)")


def is_manifest(path: Path, source: Source) -> bool:
    """Spreadsheets save tables as .txt too, and NeMo's manifests are .json, so for those the content decides."""
    suffix = path.suffix.lower()
    if suffix in (".txt", ".json") and path.is_file():
        with path.open(encoding="utf-8-sig", errors="replace") as file:
            start = file.read(2**16).split("\n")
        if is_json_lines(start):
            return start[0].rstrip().endswith("}") and is_header(re.findall(r'"(\w+)"\s*:', start[0]), _langs(source))
        return find_header(start[:5], lambda cells: len(cells) > 1 and is_header(cells, _langs(source))) is not None
    return suffix in (".tsv", ".csv", ".jsonl") and path.is_file()


def _langs(source: Source) -> tuple[str, str]:
    return source.src_lang, source.tgt_lang


def _rows(path: Path, lines: list[str], source: Source) -> Rows:
    if is_json_lines(lines) or path.suffix.lower() in (".json", ".jsonl"):
        return json_rows(path, lines, source.problems)
    if header := find_header(lines, lambda cells: is_header(cells, _langs(source))):
        return separated_rows(path, lines, *header)
    raise UserError(
        f"{path}: found no header row; separated by tabs, commas or semicolons, "
        "it names some of: id, audio, start, end, speaker, transcript, translation"
    )


def _find_file(entry: str, manifest: Path) -> Path:
    """A relative path starts at the manifest's folder, at Common Voice's clips/ in it, or at the folder above."""
    folder = manifest.parent
    if (folder / entry).exists():
        return folder / entry
    entry = entry.replace("\\", "/")
    candidates = [base / entry for base in (folder, folder / "clips", folder.parent)]
    for path in itertools.chain(candidates, map(find_audio, candidates)):
        if path.exists():
            return path
    return candidates[1] if (folder / "clips").is_dir() and "/" not in entry else candidates[0]


def _set_slice(utterance: Utterance, first: int, length: int, source: Source) -> None:
    """fairseq's `file:first:length` counts the samples of an audio file, or the bytes of a zip archive."""
    assert utterance.audio is not None
    if utterance.audio.suffix == ".zip":
        source.audio_problems.add(utterance.origin, "points into one of fairseq's zip archives; give the audio files")
        utterance.audio = None
    elif not isinstance(info := source.measure(utterance.audio), UserError):
        utterance.start, utterance.end = first / info.rate, (first + length) / info.rate


def _set_audio(utterance: Utterance, row: dict[str, str], columns: Columns, manifest: Path, source: Source) -> None:
    if not row["audio"].strip("./\\"):
        source.problems.add(utterance.origin, "the audio cell is empty")
        return
    if sliced := _FAIRSEQ_SLICE.fullmatch(row["audio"]):
        utterance.audio = _find_file(sliced[1], manifest)
        _set_slice(utterance, int(sliced[2]), int(sliced[3]), source)
        return
    utterance.audio = _find_file(row["audio"], manifest)
    times = {
        name: unit * seconds(row[name], name, utterance.origin, source.problems)
        for name, unit in columns.units.items()
        if row[name]
    }
    utterance.start = times.get("start", 0.0)
    utterance.end = utterance.start + times["duration"] if "duration" in times else times.get("end")


def _name_after_files(utterances: list[Utterance], manifest: Path) -> None:
    """Ids for a manifest that has none: the audio file's stem, with a number where several rows have that stem."""
    stems = ["_".join((utterance.audio or manifest).stem.split()) for utterance in utterances]
    totals, seen = Counter(stems), Counter[str]()
    for utterance, stem in zip(utterances, stems, strict=True):
        seen[stem] += 1
        utterance.id = stem if totals[stem] == 1 else f"{stem}#{seen[stem]:06d}"


def _check_shared_files(utterances: list[Utterance], source: Source) -> None:
    """Two rows that both run to the end of one file cannot say different things: their times were not found."""
    open_ended: dict[Path, Utterance] = {}
    reported = set()
    for utterance in utterances:
        if utterance.audio is None or utterance.end is not None or utterance.audio in reported:
            continue
        first = open_ended.setdefault(utterance.audio, utterance)
        same_words = first.transcript and first.transcript == utterance.transcript
        is_another_translation = same_words and first.start == utterance.start
        if first is not utterance and not is_another_translation:
            reported.add(utterance.audio)
            source.audio_problems.add(
                utterance.origin,
                f"shares {utterance.audio.name} with {first.origin}, and neither has an end; "
                "give times in columns named `start` and `end`, in seconds",
            )


def _target_is_transcript(path: Path, columns: Columns, first_row: list[str], source: Source) -> bool:
    """fairseq's manifests for ASR have the transcript in `tgt_text`, where those for ST have the translation."""
    if "transcript" in columns.places or "tgt_text" not in columns.names:
        return False
    if "tgt_lang" in columns.names:
        return base_language(first_row[columns.names.index("tgt_lang")]) == base_language(source.src_lang)
    if tasks := {"asr", "st"} & set(words(path.name)):
        return tasks == {"asr"}
    return not source.translates


def _whole_rows(path: Path, rows: Rows, columns: Columns, source: Source) -> Rows:
    """Leaves out blank rows and repeated headers. A row with too many cells or too few is a problem."""
    width, all_rows = len(columns.names), list(rows)
    # An empty cell too many is harmless, unless it may be the last column's, pushed out by a separator in the text.
    last_may_be_empty = columns.names[-1] and any(len(c) == width and any(c) and not c[-1] for _, c in all_rows)
    for number, cells in all_rows:
        if not any(cells) or columns.is_repeated_in(cells):
            continue
        if any(cells[width:]) or (len(cells) > width and last_may_be_empty) or any(columns.names[len(cells) :]):
            hint = "; put quotes around text that holds the separator" if len(cells) > width else ""
            source.problems.add(f"{path}:{number}", f"the row has {len(cells)} cells, but the header has {width}{hint}")
        else:
            yield number, cells


def read_manifest(path: Path, source: Source) -> list[Utterance]:
    utterances: list[Utterance] = []
    lines = source.lines(path)
    if lines is None:
        return utterances
    with source.problems.collecting():
        rows = _rows(path, lines, source)
        number, header = next(rows)
        columns = read_header(header, _langs(source), f"{path}:{number}")
        source.is_common_voice |= {"client_id", "path", "sentence"} <= set(columns.names)
        for number, cells in _whole_rows(path, rows, columns, source):
            if not utterances and _target_is_transcript(path, columns, cells, source):
                columns.places["transcript"] = columns.places.pop("translation")
            row = columns.row(cells)
            utterance = Utterance(row.get("id", "?"), f"{path}:{number}", row.get("transcript"), row.get("translation"))
            utterance.speaker = row.get("speaker", "")
            if "audio" in row:
                _set_audio(utterance, row, columns, path, source)
            utterances.append(utterance)
        if "id" not in columns.places:
            _name_after_files(utterances, path)
        _check_shared_files(utterances, source)
    for side in ("transcript", "translation"):  # a column with nothing in it is not there
        if not any(getattr(utterance, side) for utterance in utterances):
            for utterance in utterances:
                setattr(utterance, side, None)
    return utterances
