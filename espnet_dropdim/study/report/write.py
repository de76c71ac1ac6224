"""Puts a study's report together, and writes it in every format."""

from collections.abc import Collection, Sequence
from pathlib import Path

import matplotlib

from espnet_dropdim.experiment.migrations import is_format_1_summary
from espnet_dropdim.recipe.steps import replacing
from espnet_dropdim.study.analyses.base import Parts
from espnet_dropdim.study.analyses.learnt_rates import learnt_rates
from espnet_dropdim.study.report import exports, figures, latex, markdown, page, provenance, sentences, tables
from espnet_dropdim.study.report.plots import Plot, style
from espnet_dropdim.study.report.spreadsheet import spreadsheet
from espnet_dropdim.study.report.table import Facts, Table
from espnet_dropdim.study.results import Result
from espnet_dropdim.study.spec import Spec
from espnet_dropdim.support.files import digest, locked, write_lines
from espnet_dropdim.support.progress import log


def _analyses(spec: Spec, results: Sequence[Result]) -> Parts:
    if not any(result.finished for result in results):
        return []
    return [part for analysis in spec.analyses for part in analysis.report(results)]


def _further_parts(results: Sequence[Result]) -> Parts:
    """The figures of the scores, and the sets and metrics that do not lead."""
    others = tables.on_other_sets(results)
    return [
        *figures.differences(results),
        *figures.method_sweeps(results),
        *figures.condition_sweep(results),
        *tables.side_by_side(results),
        *tables.other_sets(others),
        *tables.every_metric(results, others),
    ]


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


def _render(part: Table | Facts | Plot, folder: Path) -> tuple[str, str]:
    """As Markdown and as HTML. A figure is also saved in the folder."""
    if isinstance(part, Table):
        return markdown.section(part), page.table(part)
    if isinstance(part, Facts):
        return markdown.section(part), page.facts(part)
    png = part.save(folder)
    image = f"![{part.name}]({png.name})\n\n{markdown.text(part.caption)}"
    return image, page.figure(png.read_bytes(), part.caption, part.figure.get_figwidth())


def write_report(spec: Spec, results: Sequence[Result], folder: Path, command: str, here: Collection[Path]) -> str:
    """Returns what the terminal shows. `here` has the decoding folders of the runs that are not read from records.

    The finding and the first table are also in <name>.md, beside reports/.
    """
    findings, leading, choices = tables.findings(results), tables.leading(results), tables.choices(results)
    setup = provenance.setup(results, command)
    if spec.description:
        setup.entries.insert(0, ("Study", spec.description))

    with locked(folder.with_name(".lock")), replacing(folder, None) as partial, matplotlib.rc_context(style()):
        analyses = _analyses(spec, results)
        parts: list[Table | Facts | Plot] = [leading, *choices, setup, *_further_parts(results), *analyses]
        parts += [*learnt_rates(results), *provenance.costs(results)]
        sections, elements = zip(*(_render(part, partial) for part in parts), strict=True)
        opening = list(map(markdown.text, findings))
        files = {
            "report.md": "\n\n".join([f"# {markdown.text(spec.title)}", *opening, *sections]),
            "report.html": page.page(spec.title, findings, [*elements, *sentences.sections(results, here)]),
            "tables.tex": latex.document([part for part in parts if isinstance(part, Table)]),
            "results.csv": spreadsheet(exports.by_cell(results)),
            "scores.csv": spreadsheet(exports.by_run(results)),
        }
        for name, content in files.items():
            write_lines(partial / name, [content])
        summary = [*opening, markdown.table(leading), markdown.facts(setup)]
        _write_summary(folder.parents[1] / f"{spec.name}.md", "\n\n".join(summary))

    optional = ["length", "bonus"] if spec.is_tuning else ["validation", "length", "bonus"]
    shown = ["\n".join(map(markdown.wrapped, findings)), markdown.for_terminal(leading, optional)]
    shown.append(markdown.wrapped(spec.description))
    for part in [*choices, *analyses]:
        if isinstance(part, Table):
            shown += [part.title, markdown.for_terminal(part)]
    return "\n\n".join([*filter(None, shown), f"The report is {folder / 'report.html'}"])
