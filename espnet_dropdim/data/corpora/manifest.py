"""A user's TSV or CSV manifest: a header, then a row per utterance."""

import csv
import re
from collections.abc import Iterator
from pathlib import Path

from espnet_dropdim.data.corpora.records import Source, Utterance, seconds
from espnet_dropdim.support.errors import UserError

COLUMNS = ("id", "audio", "start", "end", "speaker", "transcript", "translation")
_QUOTED_OR_PLAIN = re.compile(r'(?:"(?:[^"\t]|"")*"|[^"\t\n]*)(?:[\t\n]|\Z)')


def _find_header(path: Path, lines: list[str]) -> tuple[int, str, list[str]]:
    """(line index, separator, column names) of the first row that names two columns. Titles above it are skipped."""
    for index, line in enumerate(lines[:100]):
        for separator in "\t,;|":
            names = [name.strip().strip('"').strip().lower() for name in line.split(separator)]
            if len(set(names) & set(COLUMNS)) >= 2:
                return index, separator, names
    raise UserError(
        f"{path}: found no header row; separated by tabs, commas or semicolons, it names some of: {', '.join(COLUMNS)}"
    )


def _rows(path: Path, lines: list[str], first: int, separator: str) -> Iterator[tuple[int, list[str]]]:
    """(line number, cells). In a TSV, quotation marks are text unless all of them are a spreadsheet's quoting."""
    lines = [line.replace("\r", " ") + "\n" for line in lines[first:]]
    literal = separator == "\t" and _QUOTED_OR_PLAIN.sub("", "".join(lines)) != ""
    quoting = csv.QUOTE_NONE if literal else csv.QUOTE_MINIMAL
    reader = csv.reader(lines, delimiter=separator, quoting=quoting, skipinitialspace=separator != "\t", strict=True)  # type: ignore[arg-type]
    number = first + 1
    try:
        for cells in reader:
            yield number, [cell.strip() for cell in cells]
            number = first + reader.line_num + 1
    except csv.Error as error:
        raise UserError(
            f'{path}:{number}: a quotation mark is out of place ({error}); inside "…", write it as ""'
        ) from None


def read_manifest(path: Path, source: Source) -> list[Utterance]:
    utterances: list[Utterance] = []
    problems, lines = source.problems, source.lines(path)
    if lines is None:
        return utterances
    with problems.collecting():
        header, separator, names = _find_header(path, lines)
        _check_header(names, f"{path}:{header + 1}")
        for number, cells in _rows(path, lines, header + 1, separator):
            origin = f"{path}:{number}"
            if not any(cells) or [cell.lower() for cell in cells] == names:
                continue
            if any(cells[len(names) :]) or any(names[len(cells) :]):
                hint = (
                    "; text may not hold a tab"
                    if separator == "\t"
                    else f"; put quotes around text that holds {separator!r}"
                )
                hint = hint if len(cells) > len(names) else ""
                problems.add(origin, f"the row has {len(cells)} cells, but the header has {len(names)}{hint}")
                continue
            row = dict(zip(names, cells, strict=False))
            utterance = Utterance(row["id"], origin, row.get("transcript"), row.get("translation"))
            utterance.speaker = row.get("speaker", "")
            if row.get("audio") == "":
                problems.add(origin, "the audio cell is empty")
            elif "audio" in row:
                utterance.audio = path.parent / row["audio"]
                utterance.start = seconds(row.get("start") or 0, "start", origin, problems)
                utterance.end = seconds(row["end"], "end", origin, problems) if row.get("end") else None
            utterances.append(utterance)
    for side in ("transcript", "translation"):  # a column with nothing in it is not there
        if not any(getattr(utterance, side) for utterance in utterances):
            for utterance in utterances:
                setattr(utterance, side, None)
    return utterances


def _check_header(names: list[str], origin: str) -> None:
    if repeated := [name for name in COLUMNS if names.count(name) > 1]:
        raise UserError(f"{origin}: the column {repeated[0]!r} is there twice")
    if "id" not in names:
        raise UserError(f"{origin}: there is no `id` column among: {', '.join(names)}")
    # Other columns are ignored, but ignoring times would give every row its whole recording.
    words = "(?<![a-z])(start|end|begin|stop|offset|onset|from|to)(time|sec)?(?![a-z])"
    times = [name for name in names if name not in COLUMNS and re.search(words, name)]
    times += ["duration"] if "start" in names and "duration" in names else []
    if times and "audio" in names and not {"start", "end"} <= set(names):
        raise UserError(f"{origin}: give times in columns named `start` and `end`, in seconds, not {times[0]!r}")
