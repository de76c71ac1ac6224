"""A report's parts as Markdown, and for the terminal. A name from a study file stays text."""

import re
import shutil
import sys
import textwrap
from collections.abc import Callable, Collection
from dataclasses import replace

from tabulate import tabulate

from espnet_dropdim.study.report.table import Bold, Facts, Table


def text(words: str) -> str:
    return re.sub(r"[\\|`]|<(?! )|\](?=[(\[])|\*(?=\S)|^\*|^#", r"\\\g<0>", " ".join(words.split()))


def _grid(table: Table, cell: Callable[[str], str], style: str) -> str:
    header, *rows = (list(map(cell, row)) for row in [table.header, *table.rows])
    return tabulate(rows, header, style, colalign=table.alignment, disable_numparse=True)


def _cell(words: str) -> str:
    return "**" + text(words).replace(" *", r" \*") + "**" if isinstance(words, Bold) else text(words)


def table(table: Table) -> str:
    return "\n\n".join([_grid(table, _cell, "pipe"), *map(text, table.notes)])


def facts(facts: Facts) -> str:
    return "\n".join(f"- {text(name)}: {text(words)}" for name, words in facts.entries)


def section(part: Table | Facts) -> str:
    return f"## {text(part.title)}\n\n{table(part) if isinstance(part, Table) else facts(part)}"


def wrapped(words: str) -> str:
    """To the width of the terminal, where there is one."""
    if not sys.stdout.isatty():
        return words
    return textwrap.fill(words, shutil.get_terminal_size().columns, break_long_words=False, break_on_hyphens=False)


def for_terminal(table: Table, optional: Collection[str] = ()) -> str:
    """A terminal gets bold, and loses the `optional` columns where the table is too wide for it. A pipe gets all."""
    if not sys.stdout.isatty():
        return "\n".join([_grid(table, str, "github"), "", *table.notes]).strip()
    left_out = [heading for heading in table.header if heading in optional]
    if left_out and _grid(table, str, "github").index("\n") > shutil.get_terminal_size().columns:
        rows = [
            [cell if heading not in left_out else "" for heading, cell in zip(table.header, row, strict=True)]
            for row in table.rows
        ]
        table = replace(table, rows=rows, notes=[*table.notes, f"The report also has: {', '.join(left_out)}."])
    grid = _grid(table, lambda cell: f"\033[1m{cell}\033[0m" if isinstance(cell, Bold) else cell, "github")
    return "\n".join([grid, "", *map(wrapped, table.notes)]).strip()
