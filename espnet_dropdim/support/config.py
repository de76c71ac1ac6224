"""YAML settings: where the shipped ones are, and how they are read, overlaid and compared."""

import copy
import functools
import re
import shlex
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import yaml

from espnet_dropdim.support.errors import UserError
from espnet_dropdim.support.files import read_lines

Config = dict[str, Any]

_PACKAGE = Path(__file__).resolve().parents[1]
SHARE = _PACKAGE / "share" if (_PACKAGE / "share").is_dir() else _PACKAGE.parent
"""The folder that holds conf/ and egs2/: inside the package when installed, else the checkout."""


class _Loader(yaml.SafeLoader):
    """Reads `1e-3` as a number, and refuses a repeated key, whose first value would be lost."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> Any:
        keys = [key.value for key, _ in node.value]
        for position, (key, _) in enumerate(node.value):
            if key.value in keys[:position]:
                raise yaml.MarkedYAMLError(problem=f"the key {key.value!r} is given twice", problem_mark=key.start_mark)
        return super().construct_mapping(node, deep)

    def _whole_number(self, node: yaml.ScalarNode) -> Any:
        """YAML would read the time 12:00:00 in base 60, and the account 0123 in base 8."""
        return node.value if re.search(r":|^0\d", node.value) else self.construct_yaml_int(node)


_Loader.add_constructor("tag:yaml.org,2002:int", _Loader._whole_number)
_Loader.add_implicit_resolver("tag:yaml.org,2002:float", re.compile(r"[-+]?\d+\.?\d*[eE][-+]?\d+$"), "-+0123456789")


@functools.lru_cache(64)  # the runs of a study read the same few files
def _parsed(text: str, where: object, loader: Any = _Loader) -> Any:
    try:
        return yaml.load(text, loader)
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise UserError(f"{where}:{line}: not valid YAML: {error.problem}") from None
    except yaml.YAMLError as error:
        raise UserError(f"{where}: not valid YAML: {error}") from None


def _parse(text: str, where: object) -> Any:
    return copy.deepcopy(_parsed(text, where))


def read_yaml(path: Path) -> Config:
    # YAML would end a line, and so a comment, at some of these characters. A no-break space comes with pasted text.
    lines = (re.sub("[\r\x85\xa0\u2028\u2029]", " ", line) for line in read_lines(path))
    config = _parse("\n".join(lines), path)
    if not isinstance(config, dict):
        raise UserError(f"{path}: expected `key: value` lines")
    return config


def read_written_config(path: Path) -> Config:
    """A config.yaml that ESPnet wrote. Its token 1e5 is a word, not a number."""
    config = _parsed.__wrapped__(path.read_bytes().decode(), path, yaml.CSafeLoader)
    if not isinstance(config, dict):
        raise UserError(f"{path}: expected `key: value` lines")
    return config


def read_espnet_config(path: Path) -> Config:
    """An empty `*_conf` section is left out, and one that holds a bare value is refused."""
    config = read_yaml(path)
    for key, value in list(config.items()):
        if str(key).endswith("_conf") and not isinstance(value, dict):
            if value is not None:
                raise UserError(f"{path}: {key} must hold indented `key: value` lines, not {value!r}")
            del config[key]
    return config


def merge(base: Mapping[str, Any], overlay: Mapping[str, Any]) -> Config:
    """Overlay nested settings. A noise of another `type` replaces the old one whole."""
    merged = dict(base)
    for key, value in overlay.items():
        old = merged.get(key)
        if isinstance(old, dict) and isinstance(value, dict) and value.get("type") in (None, old.get("type")):
            value = merge(old, value)
        merged[key] = value
    return merged


def flatten(config: Mapping[str, Any], prefix: str = "") -> Config:
    """Nested settings as `a.b.c: value`."""
    flat: Config = {}
    for key, value in config.items():
        flat |= flatten(value, f"{prefix}{key}.") if isinstance(value, dict) else {f"{prefix}{key}": value}
    return flat


def nested(dotted_key: str, value: object) -> Config:
    """`a.b.c` and its value as nested settings."""
    outer, _, inner = dotted_key.partition(".")
    return {outer: nested(inner, value) if inner else value}


def parse_flags(flags: str, option: str) -> Config:
    """ESPnet's command-line spelling, `--max_epoch 3 --optim_conf lr=1e-3`, as an overlay."""
    try:
        words = shlex.split(flags)
    except ValueError as error:
        raise UserError(f"{option}: {error}") from None
    groups: list[list[str]] = []
    for word in words:
        if word.startswith("--"):
            groups.append(word[2:].split("=", 1))
        elif groups:
            groups[-1].append(word)
        else:
            raise UserError(f"{option}: expected flags such as '--max_epoch 3', but it starts with {word!r}")
    overlay: Config = {}
    for name, *values in groups:
        if not values:
            raise UserError(f"{option}: --{name} needs a value")
        key = name.replace("-", "_")
        if name.endswith("conf") and "=" in values[0]:
            inner_key, values[0] = values[0].split("=", 1)
            key = f"{key}.{inner_key}"
        parsed = [_parse(value, option) for value in values]
        value = parsed[0] if len(parsed) == 1 else parsed
        if "." not in key and key.endswith("_conf") and not isinstance(value, dict):
            raise UserError(f"{option}: expected --{name} KEY=VALUE, not {' '.join(values)!r}")
        overlay = merge(overlay, nested(key, value))
    return overlay
