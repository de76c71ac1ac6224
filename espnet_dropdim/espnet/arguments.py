"""Checks on the settings and data files that ESPnet is about to be given."""

import argparse
import struct
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import kaldiio

from espnet_dropdim.support.config import read_espnet_config
from espnet_dropdim.support.errors import Problems, UserError, check_names
from espnet_dropdim.support.files import is_command, table_rows


def _typed(action: argparse.Action, value: Any) -> Any:
    """A YAML value as the flag would have given it: ESPnet itself takes such values unchecked."""

    def one(item: Any) -> Any:
        if callable(action.type) and isinstance(item, str | int | float):
            try:
                item = action.type(str(item))
            except (ValueError, TypeError, argparse.ArgumentTypeError):
                kind = {int: "a whole number", float: "a number"}.get(action.type, "valid")  # type: ignore[call-overload]
                raise UserError(f"{action.dest}: {item!r} is not {kind}") from None
        if action.choices is not None and item not in (*action.choices, action.default):
            check_names([item], map(str, action.choices), action.dest)
        return item

    if action.nargs in (None, 0) and not isinstance(action.default, list):
        return one(value)
    return [one(item) for item in (value if isinstance(value, list) else [value])]


def parse_args(parser: Any, cmd: Sequence[str] | None, config: Mapping[str, Any] | None = None) -> argparse.Namespace:
    """Parse flags over the settings in `config` or in `--config FILE`, with one of ESPnet's parsers."""
    finder = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    finder.add_argument("--config")
    found, rest = finder.parse_known_args(cmd)
    config = read_espnet_config(Path(found.config)) if found.config else config or {}
    actions = {action.dest: action for action in parser._actions}
    check_names(config, actions, "setting")
    for key, value in config.items():
        parser.set_defaults(**{key: _typed(actions[key], value)})
        actions[key].required = False
    args = parser.parse_args(rest)
    args.config = found.config
    return args


def parts_of(table: Path) -> list[Path]:
    """A folder holds one table in parts."""
    return sorted(table.glob("split.*")) or [table]


def _check_ark_ends(entries: Sequence[str], problems: Problems) -> None:
    """Read the last matrix of each ark. kaldiio would fail on a cut one in the middle of an epoch, with no message."""
    last_offsets: dict[str, int] = {}
    for ark, _, offset in (entry.rpartition(":") for entry in entries):
        if offset.isdecimal():
            last_offsets[ark] = max(int(offset), last_offsets.get(ark, 0))
    for ark, last in last_offsets.items():
        try:
            kaldiio.load_mat(f"{ark}:{last}")
        except (AssertionError, ValueError, RuntimeError, struct.error):
            problems.add(ark, "is cut short or damaged; compute these features again")


def check_data_files(triples: Iterable[Sequence[str]]) -> None:
    """Refuse repeated ids, arks that are cut short, and scp entries that ESPnet would run as commands."""
    problems = Problems()
    for name, _, kind in triples:
        if kind != "kaldi_ark" and "sound" not in kind:
            continue
        for path in parts_of(Path(name)):
            entries = []
            for number, _, entry in table_rows(path, problems):
                if is_command(entry) or is_command(entry.rpartition(":")[0].strip()):
                    problems.add(
                        f"{path}:{number}", "is a command, and commands are never run; write its output to a file"
                    )
                else:
                    entries.append(entry)
            if kind == "kaldi_ark":
                _check_ark_ends(entries, problems)
    problems.raise_any()
