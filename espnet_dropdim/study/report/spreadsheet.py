"""Results as CSV. A name that a spreadsheet would take for a formula stays text."""

import csv
import io
from collections.abc import Mapping, Sequence


def _cell(value: object) -> object:
    if isinstance(value, float):
        return f"{value:.6g}"
    return f"'{value}" if isinstance(value, str) and value.lstrip().startswith(tuple("=+-@")) else value


def spreadsheet(rows: Sequence[Mapping[str, object]]) -> str:
    """A row leaves empty the columns that only others have."""
    file = io.StringIO()
    writer = csv.DictWriter(file, list(dict.fromkeys(key for row in rows for key in row)), lineterminator="\n")
    writer.writeheader()
    writer.writerows({key: _cell(value) for key, value in row.items()} for row in rows)
    return file.getvalue().removesuffix("\n")
