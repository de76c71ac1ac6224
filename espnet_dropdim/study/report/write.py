"""Puts a study's report together, and writes it in every format."""

import io
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import matplotlib

from espnet_dropdim.experiment.migrations import is_format_1_summary
from espnet_dropdim.recipe.steps import replacing
from espnet_dropdim.study.analyses.base import Parts
from espnet_dropdim.study.analyses.learnt_rates import learnt_rates
from espnet_dropdim.study.report import figures, formats, tables
from espnet_dropdim.study.report.plots import STYLE
from espnet_dropdim.study.report.tables import Table
from espnet_dropdim.study.results import Result
from espnet_dropdim.study.spec import Spec
from espnet_dropdim.support.files import digest, locked, write_lines
from espnet_dropdim.support.progress import log


def _parts(spec: Spec, results: Sequence[Result]) -> Parts:
    parts: Parts = [tables.overview(results, "Results"), *tables.choices(results)]
    parts += [*figures.method_sweeps(results), *figures.condition_sweep(results)]
    if any(result.finished for result in results):
        for analysis in spec.analyses:
            parts += analysis.report(results)
    if any(result.cell.baseline for result in results):
        parts += [*figures.differences(results), *tables.details(results)]
    return [*parts, *learnt_rates(results), *tables.costs(results)]


def _signed(text: str) -> str:
    return f"{text}\n\n<!-- espnet-dropdim {digest(text)[:12]} -->"


def _write_summary(path: Path, text: str) -> None:
    """Its last line shows that it is still as we wrote it. A user's own file of that name is left alone."""
    if path.exists():
        old = path.read_text(encoding="utf-8", errors="replace")
        if old != _signed(old.rpartition("\n\n")[0]) + "\n" and not is_format_1_summary(old):
            log.info("%s is not ours, so it is left as it is", path)
            return
    write_lines(path, [_signed(text)])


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
        _write_summary(folder.parents[1] / f"{spec.name}.md", "\n\n".join(filter(None, texts)))
    texts += [f"{table.title}\n\n{formats.markdown(table, False)}" for table in others]
    return "\n\n".join([*filter(None, texts), f"The report is {folder / 'report.html'}"])
