"""Short labels for a study's settings and rows, which say only what tells them apart."""

import json
import re
from collections.abc import Mapping, Sequence
from pathlib import PurePath

from espnet_dropdim.recipe.options import as_text
from espnet_dropdim.support.config import Config, flatten


def show(value: object) -> str:
    return json.dumps(value, ensure_ascii=False) if value is None or isinstance(value, dict) else as_text(value)


def show_setting(key: str, value: object) -> str:
    """In full. A name speaks for itself, and a number needs its key."""
    return value if isinstance(value, str) and value.isidentifier() else f"{key.rpartition('.')[2]} {show(value)}"


def _short_key(key: str, others: Sequence[str]) -> str:
    """As few of a dotted key's last parts as tell it from the others."""
    parts = key.split(".")
    for count in range(1, len(parts)):
        if all(other == key or other.split(".")[-count:] != parts[-count:] for other in others):
            return ".".join(parts[-count:])
    return key


def _flags(text: str) -> list[str]:
    """`--beam_size 4 --penalty=1` holds `beam_size 4` and `penalty=1`."""
    return [" ".join(flag.split()) for flag in re.split(r"(?:^|\s)--", text) if flag.strip()]


def _parts(key: str, value: object) -> list[str]:
    """What a value says, piece by piece: its flags, its entries, its file's name or itself."""
    if key == "cascade":
        return ["cascade" if value else "end to end"]
    if key.endswith("_args") and isinstance(value, str):
        return _flags(value)
    if isinstance(value, dict):
        return [item if name == "type" else f"{name} {show(item)}" for name, item in flatten(value).items()]
    if isinstance(value, str) and ("/" in value or value.endswith(".yaml")):
        return [PurePath(value).name.removesuffix(".yaml")]
    return [value if isinstance(value, str) and value.isidentifier() else f"{key} {show(value)}"]


def _value_labels(key: str, values: Sequence[object]) -> list[str]:
    """Each leaves out the parts that all the values share."""
    parts = [_parts(key, value) for value in values]
    shared = set.intersection(*map(set, parts))
    distinct = [[part for part in own if part not in shared] or own for own in parts]
    labels = [", ".join(map(str, own)) for own in distinct]
    if all(labels) and len(set(labels)) == len(labels):
        return labels
    return [f"{key} {show(value)}" for value in values]


class Labeller:
    """`keys` are all the settings that the study's rows and sweeps name."""

    def __init__(self, keys: Sequence[str]) -> None:
        self.keys = keys

    def settings(self, settings: Config, sweep: Mapping[str, list]) -> dict[str, str]:
        """A label for each setting. `sweep` has the other values of those that are swept."""
        labels = {}
        for key, value in settings.items():
            values, short = sweep.get(key, [value]), _short_key(key, self.keys)
            label = _value_labels(short, values)[values.index(value)]
            needs_its_key = "." in short and not label.startswith(short)  # as the encoder's noise beside the decoder's
            labels[key] = f"{short} {label}" if needs_its_key else label
        return labels


def added_to(method: str, baseline: str) -> str:
    """`ls+dropdim_span=4` is `+dropdim_span=4` under a first row of `ls`."""
    return method.removeprefix(baseline) if method.startswith(f"{baseline}+") else method
