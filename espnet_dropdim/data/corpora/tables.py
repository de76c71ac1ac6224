"""The header and the rows of a manifest's file: TSV, CSV, or a JSON object on each line."""

import csv
import json
import re
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from espnet_dropdim.support.errors import Problems, UserError

Rows = Iterator[tuple[int, list[str]]]  # (line number, cells). The header comes first

_QUOTED_OR_PLAIN = re.compile(r'(?:"(?:[^"\t]|"")*"|[^"\t\n]*)(?:[\t\n]|\Z)')
_LINES_ABOVE_A_HEADER = 100


def find_header(lines: Sequence[str], is_header: Callable[[list[str]], bool]) -> tuple[int, str] | None:
    """(line index, separator). Titles above the header are skipped, also one that could head a single column."""
    candidates = [(index, separator) for index in range(len(lines[:_LINES_ABOVE_A_HEADER])) for separator in "\t,;|"]
    headers = [(index, separator) for index, separator in candidates if is_header(lines[index].split(separator))]
    return min(headers, key=lambda header: header[1] not in lines[header[0]], default=None)


def separated_rows(path: Path, lines: list[str], header: int, separator: str) -> Rows:
    """In a TSV, quotation marks are text unless all of them are a spreadsheet's quoting."""
    lines = [line.replace("\r", " ") + "\n" for line in lines[header:]]
    literal = separator == "\t" and _QUOTED_OR_PLAIN.sub("", "".join(lines)) != ""
    quoting = csv.QUOTE_NONE if literal else csv.QUOTE_MINIMAL
    reader = csv.reader(lines, delimiter=separator, quoting=quoting, skipinitialspace=separator != "\t", strict=True)  # type: ignore[arg-type]
    number = header + 1
    try:
        for cells in reader:
            yield number, [cell.strip() for cell in cells]
            number = header + reader.line_num + 1
    except csv.Error as error:
        raise UserError(
            f'{path}:{number}: a quotation mark is out of place ({error}); inside "…", write it as ""'
        ) from None


def is_json_lines(lines: Sequence[str]) -> bool:
    return next((line for line in lines if line.strip()), "").lstrip().startswith("{")


def json_rows(path: Path, lines: list[str], problems: Problems) -> Rows:
    """The header is every key that any object has."""
    objects = {}
    for number, line in enumerate(lines, 1):
        if not line.strip():
            continue
        try:
            value = json.loads(line, parse_float=str, parse_int=str)
        except json.JSONDecodeError as error:
            raise UserError(f"{path}:{number}: expected one JSON object on each line ({error.msg})") from None
        if isinstance(value, dict):
            objects[number] = value
        else:
            problems.add(f"{path}:{number}", "expected one JSON object on each line")
    keys = list(dict.fromkeys(key for value in objects.values() for key in value))
    yield min(objects, default=1), keys
    for number, value in objects.items():
        yield number, ["" if value.get(key) is None else str(value[key]).strip() for key in keys]
