"""`--method`: a row of a paper's table, as an overlay on a task's config.

`dropdim_span=20@encoder` gives a row another rate or span, and keeps it to one site.
"""

import re
from dataclasses import dataclass, replace
from functools import cache

from espnet_dropdim.support.config import SHARE, Config, flatten, merge, read_yaml
from espnet_dropdim.support.errors import UserError, check_names
from espnet_dropdim.tasks import Task, can_host


@cache
def _table() -> Config:
    return read_yaml(SHARE / "conf/methods.yaml")


@dataclass(frozen=True)
class Method:
    name: str
    value: float | None = None
    site: str | None = None

    @classmethod
    def parse(cls, text: str) -> "Method":
        match = re.fullmatch(r"([^=@]*)(?:=([^@]*))?(?:@([^=]*))?", text.strip().lower())
        if not match:
            raise UserError(f"--method {text}: expected NAME, NAME=VALUE, NAME@SITE or NAME=VALUE@SITE")
        check_names([match[1]], _table(), "method")
        try:
            value = None if match[2] is None else float(match[2])
        except ValueError:
            raise UserError(f"--method {text}: the value after = must be a number") from None
        return cls(match[1], value, None if match[3] == "all" else match[3])

    def __str__(self) -> str:
        return (
            self.name + ("" if self.value is None else f"={self.value:.10g}") + (f"@{self.site}" if self.site else "")
        )

    @property
    def has_noise(self) -> bool:
        """Whether it adds a noise, as ordinary dropout's rate does not."""
        names = _table()[self.name].get("combines", [self.name])
        return any(key.endswith(".type") for name in names for key in flatten(_table()[name]))

    def parts(self, task: Task) -> list[Config]:
        """Its overlays for this task. Their `noise` has not yet gone to its sites."""
        parts = []
        for name in _table()[self.name].get("combines", [self.name]):
            entry = _table()[name]
            if entry and task.name not in entry and (task.streams or "all" not in entry):
                raise UserError(f"--method {self.name} does not apply to {task.name}; set its noise in the config")
            parts.append(merge({} if task.streams else entry.get("all", {}), entry.get(task.name, {})))
        if self.site:
            check_names([self.site], ["all", *task.sites], "site")
            if not any("noise" in part for part in parts):
                raise UserError(f"--method {self}: {self.name} has no noise to place")
        if self.value is not None:
            numbers = {key: old for key, old in flatten(parts[0]).items() if not isinstance(old, str)}
            if not numbers:
                raise UserError(f"--method {self}: {self.name} has no value to set")
            first = next(iter(numbers.values()))
            for path in [key for key, old in numbers.items() if old == first]:
                change: object = int(self.value) if self.value.is_integer() and "span" in path else self.value
                for key in reversed(path.split(".")):
                    change = {key: change}
                parts[0] = merge(parts[0], change)  # type: ignore[arg-type]
        return parts


def parse_methods(text: str, task: Task) -> list[Method]:
    """A value that is the row's own is left out, so that both spellings name one experiment."""
    methods = [Method.parse(part) for part in text.split("+")]
    plain = [replace(method, value=None) for method in methods]
    return [p if m.parts(task) == p.parts(task) else m for m, p in zip(methods, plain, strict=True)]


def _placed(noise: Config, site: str, config: Config, method: Method, task: Task) -> Config:
    if task.streams:
        if config.get("lm") != "dropdim_rnn":
            raise UserError(f"--method {method} needs `lm: dropdim_rnn`, but the config has {config.get('lm')}")
        return {"lm_conf": {f"{site}_dropout": noise}}
    host = str(config.get(site)).removeprefix("dropdim_")
    if not can_host(host, noise):
        raise UserError(f"--method {method} needs a Transformer {site}, but the config has {config.get(site)}")
    return {site: f"dropdim_{host}", f"{site}_conf": noise}


def apply_method(config: Config, text: str, task: Task) -> Config:
    """Overlays combine with `+`, unless two of them would set the same thing."""
    overlay: Config = {}
    for method in parse_methods(text, task):
        for own in method.parts(task):
            noise = own.pop("noise", None)
            if method.site == "decoder":
                own.pop("frontend_conf", None)  # it feeds the encoder
            for site in () if noise is None else [method.site] if method.site else task.sites:
                own = merge(own, _placed(noise, site, config, method, task))
            if clashes := [key for key in flatten(own) if key in flatten(overlay) and key not in task.sites]:
                raise UserError(f"--method {text}: more than one part sets {clashes[0].removesuffix('.type')}")
            overlay = merge(overlay, own)
    return merge(config, overlay)
