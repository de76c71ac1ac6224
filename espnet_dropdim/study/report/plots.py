"""The look that all figures share."""

import statistics
import textwrap
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from espnet_dropdim.support.progress import log

if TYPE_CHECKING:
    from matplotlib.figure import Figure

# Okabe and Ito's colours, with a marker and a dash of its own for each, so that they also part in grey.
COLOURS = ["#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000", "#8C6D31", "#7F7F7F"]
MARKERS, DASHES = "os^Dv<>PX", ["-", "--", "-.", ":"]
STYLE: Any = {
    "font.size": 8,
    "axes.titlesize": 8,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.formatter.useoffset": False,
    "axes.grid": True,
    "axes.axisbelow": True,
    "grid.color": "#e8e8e8",
    "legend.frameon": False,
    "lines.linewidth": 1.3,
    "lines.markersize": 3.5,
    "errorbar.capsize": 2,
    "text.parse_math": False,  # a label is text, whatever it holds
    "pdf.fonttype": 42,
    "savefig.dpi": 200,
}
CJK_FONTS = {"Droid Sans Fallback", "Noto Sans CJK JP", "Noto Sans CJK SC", "WenQuanYi Micro Hei", "WenQuanYi Zen Hei"}
PAGE_WIDTH = 7.0  # inches, across two columns


def style() -> Any:
    """With a font for Chinese, Japanese and Korean labels, where the machine has one."""
    from matplotlib.font_manager import get_font_names

    return STYLE | {"font.family": ["DejaVu Sans", *sorted(CJK_FONTS.intersection(get_font_names()))]}


@dataclass
class Plot:
    name: str
    caption: str
    figure: "Figure"

    def save(self, folder: Path) -> Path:
        """As PDF and as PNG, whose path it returns."""
        png = folder / f"{self.name}.png"
        with warnings.catch_warnings(record=True) as caught:  # matplotlib warns for each character and file
            self.figure.savefig(png)
            self.figure.savefig(png.with_suffix(".pdf"), metadata={"CreationDate": None})
        for message in dict.fromkeys(str(warning.message) for warning in caught):
            if "missing from font" in message:
                log.info("%s has characters that matplotlib finds no font for, such as Noto Sans CJK", png.name)
                break
            log.info("%s: %s", png.name, message)
        return png


def panels(
    rows: int, columns: int, height: float = 2.1, least_width: float = 4.2, **shared: Any
) -> tuple["Figure", Any]:
    from matplotlib.figure import Figure  # not before a figure is drawn, since planning a study imports its analyses

    width = max(least_width, min(PAGE_WIDTH, 3.2 * columns), 1.6 * columns)
    figure = Figure((width, height * rows + 0.45), layout="constrained")
    return figure, figure.subplots(rows, columns, squeeze=False, **shared)


def look(number: int) -> dict[str, Any]:
    return {"color": COLOURS[number % 9], "marker": MARKERS[number % 9], "linestyle": DASHES[number % 4]}


def heading(*parts: str) -> str:
    return "\n".join(textwrap.fill(part, 34) for part in parts if part)


def over_seeds(axes: Any, points: Sequence[tuple[Any, Sequence[float]]], label: str, **style: Any) -> None:
    """A line through the means of (x, each seed's value), with bars of one deviation."""
    points = [(x, values) for x, values in points if values]
    spread = [statistics.stdev(values) if len(values) > 1 else float("nan") for _, values in points]
    means = [statistics.mean(values) for _, values in points]
    axes.errorbar([x for x, _ in points], means, spread, label=label, elinewidth=0.8, **style)


def shared_legend(figure: "Figure") -> None:
    entries = {label: h for axes in figure.axes for h, label in zip(*axes.get_legend_handles_labels(), strict=True)}
    if entries:
        per_line = max(1, int(figure.get_figwidth() / (0.55 + 0.06 * max(map(len, entries)))))
        figure.legend(entries.values(), list(entries), loc="outside lower center", ncols=min(per_line, len(entries)))
