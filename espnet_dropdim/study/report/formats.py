"""Tables as Markdown, HTML, LaTeX and CSV. In each, a name from a study file stays text."""

import base64
import csv
import html
import io
import re
from collections.abc import Mapping, Sequence

from tabulate import tabulate

from espnet_dropdim.study.report.tables import Table

_LATEX = {c: f"\\{c}" for c in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": "$<$",
    ">": "$>$",
    "|": "$|$",
    "[": "{[}",
    "±": r"$\pm$",
    "×": r"$\times$",
    "↑": r"$\uparrow$",
    "↓": r"$\downarrow$",
    "†": r"$^\dagger$",
    "*": "$^*$",
}
_CSS = """
body { font: 15px/1.5 system-ui, sans-serif; color: #1a1a1a; background: #fff; max-width: 66rem; margin: 2rem auto;
  padding: 0 1rem; }
h1 { font-size: 1.6rem; line-height: 1.25; } h2 { font-size: 1.05rem; margin: 2rem 0 .5rem; }
.wide { overflow-x: auto; }
table { border-collapse: collapse; font-variant-numeric: tabular-nums; border-block: 2px solid; }
th { border-bottom: 1px solid; vertical-align: bottom; }
th, td { padding: .2rem .7rem; text-align: right; } td { white-space: nowrap; }
tbody tr:hover { background: #f2f6fa; } tr.first td { border-top: 1px solid #ccc; }
.name { text-align: left; } .paper { color: #666; font-style: italic; font-weight: normal; } .gap { color: #b3261e; }
.note, figcaption { color: #555; font-size: .87rem; margin: .4rem 0; }
figure { margin: 2rem 0; } img { max-width: 100%; }
"""


def _alignment(table: Table) -> list[str]:
    return ["left"] * table.labels + ["right"] * (len(table.header) - table.labels)


def markdown_text(text: str) -> str:
    return re.sub(r"[\\|`]|<(?! )|\](?=[(\[])|\*(?=\S)|^\*|^#", r"\\\g<0>", " ".join(text.split()))


def markdown(table: Table, escaped: bool = True) -> str:
    text = markdown_text if escaped else str
    header, *rows = ([text(cell) for cell in row] for row in [table.header, *table.rows])
    body = tabulate(rows, header, "pipe" if escaped else "github", colalign=_alignment(table), disable_numparse=True)
    return "\n\n".join([body, *map(text, table.notes)])


def latex(table: Table) -> str:
    """It needs the booktabs package."""

    def text(cell: str) -> str:
        return re.sub(r"-(?=\d+\.\d\d)", "$-$", "".join(_LATEX.get(c, c) for c in " ".join(cell.split())))

    header, *rows = (" & ".join(map(text, row)) + r" \\" for row in [table.header, *table.rows])
    caption = text(" ".join([f"{table.title.rstrip('.')}.", *table.notes]))
    lines = [r"\begin{table*}", r"\centering\footnotesize", rf"\caption{{{caption}}}"]
    lines += [
        rf"\begin{{tabular}}{{{''.join(side[0] for side in _alignment(table))}}}",
        r"\toprule",
        header,
        r"\midrule",
    ]
    return "\n".join([*lines, *rows, r"\bottomrule", r"\end{tabular}", r"\end{table*}"])


def html_table(table: Table) -> str:
    def cells(row: Sequence[str], tag: str) -> str:
        kinds = ["name" if n < table.labels else "paper" if h == "paper's" else "" for n, h in enumerate(table.header)]
        kinds = ["gap" if text in ("missing", "failed") else kind for text, kind in zip(row, kinds, strict=True)]
        return "".join(
            f'<{tag} class="{kind}">{html.escape(text)}</{tag}>' for text, kind in zip(row, kinds, strict=True)
        )

    body, previous = [], None
    for row in table.rows:  # where the first column groups the rows, it is given once
        grouped = table.labels > 1 and table.header[0] != "method"
        mark = ' class="first"' if grouped and previous not in (None, row[0]) else ""
        body.append(f"<tr{mark}>{cells(['', *row[1:]] if grouped and row[0] == previous else row, 'td')}</tr>")
        previous = row[0]
    notes = "".join(f'<p class="note">{html.escape(note)}</p>' for note in table.notes)
    head = f"<thead><tr>{cells(table.header, 'th')}</tr></thead>"
    whole = f"<table>{head}<tbody>{''.join(body)}</tbody></table>"
    return f'<h2>{html.escape(table.title)}</h2><div class="wide">{whole}</div>{notes}'


def html_figure(png: bytes, caption: str, inches: float) -> str:
    source, text = f"data:image/png;base64,{base64.b64encode(png).decode()}", html.escape(caption)
    image = f'<img src="{source}" alt="{text}" width="{round(130 * inches)}">'
    return f"<figure>{image}<figcaption>{text}</figcaption></figure>"


def html_page(title: str, description: str, parts: Sequence[str]) -> str:
    return "\n".join(
        [
            '<!DOCTYPE html><html lang="en"><head><meta charset="utf-8">',
            '<meta name="viewport" content="width=device-width, initial-scale=1">',
            f"<title>{html.escape(title)}</title><style>{_CSS}</style></head><body>",
            f"<h1>{html.escape(title)}</h1><p>{html.escape(description)}</p>",
            *parts,
            "</body></html>",
        ]
    )


def spreadsheet(rows: Sequence[Mapping[str, object]]) -> str:
    def safe(value: object) -> object:
        if isinstance(value, float):
            return f"{value:.6g}"
        return f"'{value}" if isinstance(value, str) and value.lstrip().startswith(tuple("=+-@")) else value

    file = io.StringIO()
    csv.writer(file, lineterminator="\n").writerows([list(rows[0]), *(map(safe, row.values()) for row in rows)])
    return file.getvalue().removesuffix("\n")
