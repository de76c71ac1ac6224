"""The report of `compare`: a study's finding, table and page for anyone's output files."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from functools import cached_property
from pathlib import Path

from espnet_dropdim.scoring.comparison import System, SystemResult, compare_systems
from espnet_dropdim.scoring.examples import largest_differences
from espnet_dropdim.scoring.metrics import Lines, Metric
from espnet_dropdim.scoring.significance import Comparison
from espnet_dropdim.study.report import latex, markdown, page
from espnet_dropdim.study.report.finding import Contrast, finding
from espnet_dropdim.study.report.spreadsheet import spreadsheet
from espnet_dropdim.study.report.table import (
    COMPARISON,
    Bold,
    Facts,
    Table,
    are_best,
    comparison_cells,
    mean_and_deviation,
    metric_heading,
    metric_title,
)
from espnet_dropdim.support.errors import UserError
from espnet_dropdim.support.files import digest_files, read_json, write_json, write_lines

EXAMPLES = 20  # for each system
WRITTEN = ".compare.json"  # a fingerprint of each file that we wrote
_BESIDE_THE_SIGNATURE = {
    "bleu": "multi-bleu on the lower-cased lines, split at their spaces",
    "wer": "on lower-cased words, split at their spaces",
    "cer": "on lower-cased characters and spaces",
}


def _comparison(result: SystemResult) -> Comparison | None:
    if result.difference is None or result.high is None:
        return None
    return Comparison(result.difference, result.high - result.difference, result.p, len(result.scores))


@dataclass(frozen=True)
class SystemsReport:
    metric: Metric
    references: Sequence[Lines]
    systems: Sequence[System]  # the first is the baseline
    command: str

    @cached_property
    def results(self) -> list[SystemResult]:
        return compare_systems(self.metric, self.systems)

    @property
    def ignores_training(self) -> list[str]:
        """The systems whose test is over the sentences alone."""
        return [result.name for result in self.results[1:] if not result.counts_seeds]

    @property
    def caveat(self) -> str | None:
        if not self.ignores_training:
            return None
        which = (
            "" if len(self.ignores_training) == len(self.results) - 1 else f" for {', '.join(self.ignores_training)}"
        )
        return (
            f"With one file a system, the test{which} is over sentences only. It says whether these outputs differ, "
            "and leaves out how much training varies from seed to seed, which can be more."
        )

    def finding(self) -> str:
        baseline, *others = self.results
        contrasts = [
            Contrast(result.name, baseline.name, self.metric.name, found.difference, found)
            for result in others
            if (found := _comparison(result))
        ]
        opening = f"On {len(self.references[0]):,} sentences"
        if len(self.ignores_training) == len(others):
            opening += ", testing one output of each system"
        return f"{opening}, {finding(contrasts, 'system')}."

    def _length_ratio(self, system: System) -> str:
        if self.metric.name not in ("bleu", "sacrebleu"):
            return ""
        output_length, reference_length = system.statistics.sum(1).T[:2]
        return f"{(output_length / reference_length).mean():.3f}"

    def table(self) -> Table:
        several_seeds = any(len(result.scores) > 1 for result in self.results)
        best = are_best(self.metric.name, [result.score for result in self.results])
        rows = []
        for system, result, is_best in zip(self.systems, self.results, best, strict=True):
            score = mean_and_deviation(result.scores)
            seeds = str(len(result.scores)) if several_seeds else ""
            compared = comparison_cells(_comparison(result))
            rows.append([result.name, seeds, Bold(score) if is_best else score, *compared, self._length_ratio(system)])
        table = Table("Results", ["system", "seeds", metric_heading(self.metric.name), *COMPARISON, "length"], rows)

        summary = [f"Differences are from {self.results[0].name}, and * marks p < 0.05."]
        if len(self.results) > 2:
            summary.append("Each p is corrected for the number of systems (Holm).")
        if "length" in table.header:
            summary.append("Length is the output's over the references'.")
        table.notes.append(" ".join(summary))
        if several_seeds:
            table.notes.append(
                "Scores are the mean ± standard deviation over the seeds, "
                "and intervals and p-values account for variation over both seeds and sentences."
            )
        if self.caveat:
            table.notes.append(self.caveat)
        return table

    def _signature(self) -> tuple[str, str]:
        signature = self.metric.signature(len(self.references)) or _BESIDE_THE_SIGNATURE[self.metric.name]
        return metric_title(self.metric.name), signature

    def for_terminal(self) -> str:
        lines = [markdown.wrapped(self.finding()), "", markdown.for_terminal(self.table())]
        if self.caveat:
            lines.append("To compare methods, give each system one file for each seed: NAME=FILE,FILE,FILE.")
        return "\n".join([*lines, ": ".join(self._signature())])

    def _examples(self) -> list[str]:
        baseline, *others = self.systems
        sections: list[str] = []
        for system in others:
            found = largest_differences(self.metric, self.references, baseline, system, EXAMPLES)
            sections.append(page.examples(found, baseline.name, system.name, self.metric.name, "", not sections))
        return page.examples_section(sections)

    def _files(self) -> dict[str, str]:
        title, sentence, table = f"{len(self.systems)} systems compared", self.finding(), self.table()
        size = f"{len(self.references[0]):,} sentences"
        if len(self.references) > 1:
            size += f", each with {len(self.references)} references"
        setup = Facts("Setup", [("Set", size), self._signature(), ("Command", self.command)])
        sections = [markdown.text(sentence), markdown.section(table), markdown.section(setup)]
        rows = [{key: value for key, value in asdict(each).items() if key != "scores"} for each in self.results]
        return {
            "report.html": page.page(title, [sentence], [page.table(table), page.facts(setup), *self._examples()]),
            "report.md": "\n\n".join([f"# {title}", *sections]),
            "tables.tex": latex.document([table]),
            "results.csv": spreadsheet(rows),
        }

    def write(self, folder: Path) -> None:
        """The folder may hold other files, so only those that are still as we wrote them are replaced."""
        if folder.exists() and not folder.is_dir():
            raise UserError(f"--out {folder} is a file; give a folder")
        files, written = self._files(), read_json(folder / WRITTEN) or {}
        for name in files:
            if (folder / name).exists() and written.get(name) != digest_files([folder / name]):
                raise UserError(
                    f"{folder / name} was not written by compare, or has been edited; move it, or give another --out"
                )
        for name, content in files.items():
            write_lines(folder / name, [content])
            written[name] = digest_files([folder / name])
            write_json(folder / WRITTEN, written)
