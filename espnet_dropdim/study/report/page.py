"""A report as one self-contained HTML page. Names and sentences stay text."""

import base64
from collections.abc import Sequence
from html import escape

from espnet_dropdim.scoring.examples import Example, Span
from espnet_dropdim.study.report.table import Bold, Facts, Table, metric_title

_CSS = """
body { font: 15px/1.5 system-ui, sans-serif; color: #1a1a1a; background: #fff; max-width: 66rem; margin: 2rem auto;
  padding: 0 1rem; overflow-wrap: break-word; }
h1 { font-size: 1.6rem; line-height: 1.25; } h2 { font-size: 1.05rem; margin: 2rem 0 .5rem; }
.finding { font-size: 1.1rem; background: #f2f6fa; border-left: 4px solid #0072b2;
  padding: .6rem 1rem; margin: .5rem 0; }
.wide { overflow-x: auto; }
table { border-collapse: collapse; font-variant-numeric: tabular-nums; border-block: 2px solid; }
th { border-bottom: 1px solid; vertical-align: bottom; }
th, td { padding: .2rem .6rem; text-align: right; } td { white-space: nowrap; }
tbody tr:hover { background: #f2f6fa; } tr.first td { border-top: 1px solid #ccc; }
.name { text-align: left; } .paper { color: #666; font-style: italic; font-weight: normal; } .gap { color: #b3261e; }
.note, figcaption { color: #555; font-size: .87rem; margin: .4rem 0; }
figure { margin: 2rem 0; } img { max-width: 100%; }
dl { display: grid; grid-template-columns: fit-content(30%) minmax(0, 1fr); gap: .15rem 1rem; font-size: .93rem; }
dt { color: #555; } dd { margin: 0; }
summary { cursor: pointer; padding: .2rem 0; }
.examples { width: 100%; table-layout: fixed; margin: .5rem 0 1.5rem; }
.examples th, .examples td { text-align: start; vertical-align: top; white-space: normal; }
.examples th:first-child { width: 6.5rem; } .examples td { border-top: 1px solid #ccc; }
.better mark { background: #c9e8ff; } .worse mark { background: #ffdfc2; }
@media (max-width: 40rem) { .examples th:first-child { width: 3.2rem; } .examples { font-size: .8rem; } }
"""


def _cells(table: Table, row: Sequence[str], tag: str) -> str:
    cells = []
    for place, (heading, text) in enumerate(zip(table.header, row, strict=True)):
        kind = ""
        if place < table.labels:
            kind = "name"
        elif text in ("missing", "failed"):
            kind = "gap"
        elif heading == "paper's":
            kind = "paper"
        content = f"<strong>{escape(text)}</strong>" if isinstance(text, Bold) else escape(text)
        cells.append(f'<{tag} class="{kind}">{content}</{tag}>')
    return "".join(cells)


def heading(title: str) -> str:
    return f"<h2>{escape(title)}</h2>"


def note(text: str) -> str:
    return f'<p class="note">{escape(text)}</p>'


def table(table: Table) -> str:
    """Where the first column groups the rows, each group is named once."""
    body, previous = [], None
    for row in table.rows:
        repeats = table.is_grouped and row[0] == previous
        mark = ' class="first"' if table.is_grouped and previous is not None and not repeats else ""
        body.append(f"<tr{mark}>{_cells(table, ['', *row[1:]] if repeats else row, 'td')}</tr>")
        previous = row[0]
    whole = f"<table><thead><tr>{_cells(table, table.header, 'th')}</tr></thead><tbody>{''.join(body)}</tbody></table>"
    return f'{heading(table.title)}<div class="wide">{whole}</div>{"".join(map(note, table.notes))}'


def facts(facts: Facts) -> str:
    entries = "".join(f"<dt>{escape(name)}</dt><dd>{escape(text)}</dd>" for name, text in facts.entries)
    return f"{heading(facts.title)}<dl>{entries}</dl>"


def figure(png: bytes, caption: str, inches: float) -> str:
    source, text = f"data:image/png;base64,{base64.b64encode(png).decode()}", escape(caption)
    image = f'<img src="{source}" alt="{text}" width="{round(130 * inches)}">'
    return f"<figure>{image}<figcaption>{text}</figcaption></figure>"


def _output(spans: Sequence[Span], is_better: bool) -> str:
    marked = "".join(f"<mark>{escape(span.text)}</mark>" if span.differs else escape(span.text) for span in spans)
    return f'<td dir="auto" class="{"better" if is_better else "worse"}">{marked}</td>'


def examples(found: Sequence[Example], baseline: str, system: str, metric: str, where: str, is_open: bool) -> str:
    """Two systems' outputs side by side, in a section that folds. `where` names the recipe, if there are several."""
    rows = []
    for each in found:
        place = f'line {each.line}<br><span class="note">{each.effect:+.3f} {escape(metric_title(metric))}</span>'
        references = "<br>".join(map(escape, each.references))
        outputs = _output(each.baseline, not each.better) + _output(each.system, each.better)
        rows.append(f'<tr><td>{place}</td><td dir="auto">{references}</td>{outputs}</tr>')
    header = "".join(f"<th>{escape(name)}</th>" for name in ("sentence", "reference", baseline, system))
    body = f'<table class="examples"><thead><tr>{header}</tr></thead><tbody>{"".join(rows)}</tbody></table>'
    summary = escape(f"{system} against {baseline}" + (f", on {where}" if where else ""))
    content = body if found else note("No sentence makes a difference to the score.")
    return f"<details{' open' if is_open else ''}><summary>{summary}</summary>{content}</details>"


def examples_section(sections: Sequence[str]) -> list[str]:
    explanation = (
        "Each figure is how far the baseline's score would move if it had the other output for that sentence. "
        "The words that differ are blue in the better output, and orange in the worse. "
        "With several seeds, the figure is their mean, and the outputs are those of a typical seed."
    )
    return [heading("The sentences that differ most"), note(explanation), *sections] if sections else []


def page(title: str, findings: Sequence[str], parts: Sequence[str]) -> str:
    return "\n".join(
        [
            '<!DOCTYPE html><html lang="en"><head><meta charset="utf-8">',
            '<meta name="viewport" content="width=device-width, initial-scale=1">',
            f"<title>{escape(title)}</title><style>{_CSS}</style></head><body>",
            f"<h1>{escape(title)}</h1>",
            *(f'<p class="finding">{escape(finding)}</p>' for finding in findings),
            *parts,
            "</body></html>",
        ]
    )
