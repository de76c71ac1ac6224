"""`espnet-dropdim compare`: a study's table and significance test for anyone's output files."""

# ruff: noqa: PTH110, PTH111, PTH113  (pathlib raises on a name that is too long, and on an unknown ~user)

import argparse
import json
import os
import sys
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path

from espnet_dropdim.cli.arguments import Once, add_option, add_scoring_options, metric_of
from espnet_dropdim.support.errors import UserError

SUMMARY = "test whether systems differ, from their output files"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_option(
        parser,
        "system",
        action="extend",
        nargs="+",
        required=True,
        metavar="NAME=HYP[,HYP…]",
        help="one file for each seed; the first system is the baseline",
    )
    add_scoring_options(parser)
    add_option(parser, "out", action=Once, type=Path, metavar="DIR", help="writes a page, LaTeX and CSV there")


def _paths(text: str) -> list[Path]:
    """A shell leaves ~ alone after a comma. A file's own name may hold a comma."""
    names = [text] if os.path.isfile(text) else [name.strip() for name in text.split(",")]
    return [Path(os.path.expanduser(name)) for name in names if name]


def _name_and_files(text: str) -> tuple[str, list[Path]]:
    """Both may hold an =, as in `rate=0.1=exp/rate=0.1/hyp`, so the name ends at the first that a file follows."""
    splits = [(text[:place].strip(), _paths(text[place + 1 :])) for place, c in enumerate(text) if c == "="]
    splits = [(name, paths) for name, paths in splits if name and paths]
    if not splits:
        raise UserError(f"--system {text}: expected NAME=FILE, or NAME=FILE,FILE,… with one file for each seed")
    return next(((name, paths) for name, paths in splits if os.path.exists(paths[0])), splits[0])


def _systems(given: Sequence[str]) -> dict[str, list[Path]]:
    systems: dict[str, list[Path]] = {}
    for name, paths in map(_name_and_files, given):
        if name in systems:
            raise UserError(f"two systems are called {name!r}; give one system's seeds together, as {name}=FILE,FILE")
        systems[name] = paths
    if len(systems) < 2:
        raise UserError("give --system twice or more, the baseline first; `score` scores a single file")
    return systems


def run(args: argparse.Namespace) -> None:
    from espnet_dropdim.scoring.comparison import read_systems
    from espnet_dropdim.study.report.systems import SystemsReport

    metric = metric_of(args)
    references, systems = read_systems(metric, args.ref, _systems(args.system), args.keyed)
    report = SystemsReport(metric, references, systems, os.environ["ESPNET_DROPDIM_COMMAND"])
    if args.out:
        report.write(args.out)
    if args.json:
        print(json.dumps([asdict(result) for result in report.results], indent=2))
        if report.caveat:
            print(report.caveat, file=sys.stderr)
        return
    print(report.for_terminal())
    if args.out:
        print(f"\nThe report is {args.out / 'report.html'}")
