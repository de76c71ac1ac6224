"""Puts a study's report together, and writes it in every format."""

import io
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import matplotlib

from espnet_dropdim.recipe.steps import replacing
from espnet_dropdim.study import analyses
from espnet_dropdim.study.report import figures, formats, tables
from espnet_dropdim.study.report.plots import STYLE, Plot
from espnet_dropdim.study.report.tables import Table
from espnet_dropdim.study.results import Result
from espnet_dropdim.study.spec import Spec
from espnet_dropdim.support.files import locked, write_lines


def _parts(spec: Spec, results: Sequence[Result]) -> list[Table | Plot]:
    parts: list[Table | Plot] = [tables.overview(results, "Results"), *tables.choices(results)]
    parts += [*figures.method_sweeps(results), *figures.condition_sweep(results)]
    for name, settings in spec.analysis.items() if any(result.finished for result in results) else ():
        parts += analyses.SECTIONS[name](results, settings)
    if any(result.cell.baseline for result in results):
        parts += [*figures.differences(results), *tables.details(results)]
    return [*parts, *analyses.learnt_rates(results), *tables.costs(results)]


def write_report(spec: Spec, results: Sequence[Result], folder: Path, options: str) -> str:
    """Returns the tables for the terminal. The first is also in <name>.md, beside reports/."""
    if options:
        spec = replace(spec, description=f"{spec.description} Run with {options}.".strip())
    markdown, page = [f"# {formats.markdown_text(spec.title)}", formats.markdown_text(spec.description)], []
    with locked(folder.with_name(".lock")), replacing(folder, None) as partial, matplotlib.rc_context(STYLE):
        parts = _parts(spec, results)
        for part in parts:
            if isinstance(part, Table):
                markdown += [f"## {formats.markdown_text(part.title)}", formats.markdown(part)]
                page.append(formats.html_table(part))
                continue
            png = io.BytesIO()
            part.figure.savefig(png, format="png")
            (partial / f"{part.name}.png").write_bytes(png.getvalue())
            part.figure.savefig(partial / f"{part.name}.pdf", metadata={"CreationDate": None})
            markdown += [f"![{part.name}]({part.name}.png)", formats.markdown_text(part.caption)]
            page.append(formats.html_figure(png.getvalue(), part.caption, part.figure.get_figwidth()))
        first, *others = (part for part in parts if isinstance(part, Table))
        write_lines(partial / "report.md", ["\n\n".join(filter(None, markdown))])
        write_lines(partial / "report.html", [formats.html_page(spec.title, spec.description, page)])
        write_lines(partial / "tables.tex", ["\n\n".join(map(formats.latex, [first, *others]))])
        write_lines(partial / "results.csv", [formats.spreadsheet(tables.records(results))])
        texts = [spec.description, formats.markdown(first, False)]
        write_lines(folder.parents[1] / f"{spec.name}.md", ["\n\n".join(filter(None, texts))])
    texts += [f"{table.title}\n\n{formats.markdown(table, False)}" for table in others]
    return "\n\n".join([*filter(None, texts), f"The report is {folder / 'report.html'}"])
