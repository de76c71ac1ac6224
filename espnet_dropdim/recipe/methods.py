"""`--method`: a row of a paper's table, as an overlay on a task's config.

`dropdim_span=20@encoder` gives a row another rate or span, and keeps it to one site.
"""

import re
from dataclasses import dataclass, replace
from functools import cache

from espnet_dropdim.experiment.identity import plain_settings
from espnet_dropdim.support.config import SHARE, Config, flatten, merge, nested, read_yaml
from espnet_dropdim.support.errors import UserError, check_names
from espnet_dropdim.tasks import NOISE_KEYS, Task, can_host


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
        name, value, site = match.groups()
        check_names([name], _table(), "method")
        try:
            number = None if value is None else float(value)
        except ValueError:
            raise UserError(f"--method {text}: the value after = must be a number") from None
        return cls(name, number, None if site == "all" else site)

    def __str__(self) -> str:
        value = "" if self.value is None else f"={self.value:.10g}"
        site = f"@{self.site}" if self.site else ""
        return f"{self.name}{value}{site}"

    @property
    def _rows(self) -> list[Config]:
        return [_table()[name] for name in _table()[self.name].get("combines", [self.name])]

    @property
    def has_noise(self) -> bool:
        """Whether it adds a noise, as ordinary dropout's rate does not."""
        return any(key.endswith(".type") for row in self._rows for key in flatten(row))

    def _with_value(self, part: Config, value: float) -> Config:
        """The value replaces the part's first number, wherever that number stands in it."""
        numbers = {key: old for key, old in flatten(part).items() if not isinstance(old, str)}
        if not numbers:
            raise UserError(f"--method {self}: {self.name} has no value to set")
        first = next(iter(numbers.values()))
        for key, old in numbers.items():
            if old == first:
                part = merge(part, nested(key, int(value) if value.is_integer() and "span" in key else value))
        return part

    def parts(self, task: Task) -> list[Config]:
        """Its overlays for this task. Their `noise` has not yet gone to its sites."""
        parts = []
        for row in self._rows:
            for_all = {} if task.streams else row.get("all", {})
            part = merge(for_all, row.get(task.name, {}))
            if row and not part:
                raise UserError(f"--method {self.name} does not apply to {task.name}; set its noise in the config")
            parts.append(part)
        if self.site:
            check_names([self.site], ["all", *task.sites], "site")
            if not any("noise" in part for part in parts):
                raise UserError(f"--method {self}: {self.name} has no noise to place")
        if self.value is not None:
            parts[0] = self._with_value(parts[0], self.value)
        return parts


def parse_methods(text: str, task: Task) -> list[Method]:
    """A value that is the row's own is left out, so that both spellings name one experiment."""
    methods = []
    for method in map(Method.parse, text.split("+")):
        without_value = replace(method, value=None)
        methods.append(without_value if method.parts(task) == without_value.parts(task) else method)
    return methods


def _noise_at(site: str, noise: Config, config: Config, asked_by: str, task: Task) -> Config:
    if task.streams:
        if config.get("lm") != "dropdim_rnn":
            raise UserError(f"{asked_by} needs `lm: dropdim_rnn`, but the config has {config.get('lm')}")
        return {"lm_conf": {f"{site}_dropout": noise}}
    host = str(config.get(site)).removeprefix("dropdim_")
    if not can_host(host, noise):
        raise UserError(f"{asked_by} needs a Transformer {site}, but the config has {config.get(site)}")
    return {site: f"dropdim_{host}", f"{site}_conf": noise}


def method_overlay(config: Config, text: str, task: Task) -> Config:
    """What the method changes in this config. Its parts combine with `+`, unless two would set the same thing."""
    overlay: Config = {}
    for method in parse_methods(text, task):
        for part in method.parts(task):
            if method.site == "decoder":
                part.pop("frontend_conf", None)  # it feeds the encoder
            if noise := part.pop("noise", None):
                for site in [method.site] if method.site else task.sites:
                    part = merge(part, _noise_at(site, noise, config, f"--method {method}", task))
            if clashes := [key for key in flatten(part) if key in flatten(overlay) and key not in task.sites]:
                raise UserError(f"--method {text}: more than one part sets {clashes[0].removesuffix('.type')}")
            overlay = merge(overlay, part)
    return overlay


def with_noises_at_both_sides(settings: Config, config: Config, task: Task) -> Config:
    """`after_residual` by itself, or another site's key, stands for that key of the encoder and of the decoder."""
    if task.streams:
        return settings
    spread: Config = {}
    for key in NOISE_KEYS:
        if key in settings:
            for side in task.sites:
                spread = merge(spread, _noise_at(side, {key: settings[key]}, merge(config, settings), key, task))
    return merge(spread, {key: value for key, value in settings.items() if key not in NOISE_KEYS})


def apply_method(config: Config, text: str, task: Task) -> Config:
    return merge(config, method_overlay(config, text, task))


def regularisers(config: Config, task: Task) -> set[str]:
    """The settings that a method could add, and that this config switches on. `base` has none of them."""
    settings = plain_settings(config)
    noises = {noise for noise in task.noise_settings if settings.get(f"{noise}.type")}
    return noises | {key for key in ("model_conf.lsm_weight", "consistency") if settings.get(key)}
