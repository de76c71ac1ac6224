"""Rewrites the tables and figures of docs/results.md from the records in results/.

A table stands between `<!-- STUDY: TITLE -->` and `<!-- end -->`, and a figure is docs/images/STUDY.FIGURE.png.
"""

import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]


def report(study: str, workdir: Path) -> Path:
    if not (folder := workdir / "reports" / study).exists():
        words = ["study", study, "--report", "--records", str(ROOT / "results"), "--workdir", str(workdir)]
        subprocess.run([sys.executable, "-m", "espnet_dropdim", *words], check=True, stdout=subprocess.DEVNULL)
    return folder


def refreshed(text: str, workdir: Path) -> str:
    def table(match: re.Match[str]) -> str:
        _, found, section = (report(match[2], workdir) / "report.md").read_text().partition(f"\n## {match[3]}\n\n")
        if not found:
            raise SystemExit(f"the report of {match[2]} has no table titled {match[3]!r}")
        body = re.split(r"\n\n(?:## |!\[)", section)[0].strip()
        return f"{match[1]}\n\n{body}\n\n<!-- end -->"

    return re.sub(r"(<!-- (\w+): (.*) -->)(?:(?!<!--)[\s\S])*<!-- end -->", table, text)


def main() -> None:
    page = ROOT / "docs/results.md"
    with tempfile.TemporaryDirectory() as scratch:
        page.write_text(text := refreshed(page.read_text(), Path(scratch)))
        for image, study, figure in re.findall(r"\((images/(\w+)\.(\w+\.png))\)", text):
            shutil.copyfile(report(study, Path(scratch)) / figure, page.parent / image)


if __name__ == "__main__":
    main()
