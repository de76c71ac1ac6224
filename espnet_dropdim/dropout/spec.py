"""From a YAML entry such as `{type: dropdim_span, max_span: 30}` to a module."""

import contextlib
import inspect
from collections.abc import Mapping
from typing import Any

from espnet_dropdim.dropout.attention import AttentionNoise, DropAttention, DropHead
from espnet_dropdim.dropout.base import Noise
from espnet_dropdim.dropout.concrete import Concrete
from espnet_dropdim.dropout.kinds import Bernoulli, DropDimRandom, DropDimSpan, Gaussian, Variational
from espnet_dropdim.dropout.second_pass import SecondPass
from espnet_dropdim.dropout.user import UserNoise
from espnet_dropdim.experiment.user_code import names_a_class
from espnet_dropdim.support.errors import UserError, check_names

KINDS: dict[str, type[Noise]] = {
    "dropdim_random": DropDimRandom,
    "dropdim_span": DropDimSpan,
    "bernoulli": Bernoulli,
    "gaussian": Gaussian,
    "variational": Variational,
    "concrete": Concrete,
}
ATTENTION_KINDS: dict[str, type[AttentionNoise]] = {"dropattention": DropAttention, "drophead": DropHead}


def _our_noise[N: Noise](name: str, options: dict[str, Any], kinds: Mapping[str, type[N]]) -> N:
    check_names([name], kinds, "type")
    parameters = inspect.signature(kinds[name]).parameters
    check_names(options, [*parameters, "passes"], f"{name} key")
    for key, parameter in parameters.items():
        if parameter.default is parameter.empty and key not in options:
            raise UserError(f"{name} needs the key {key!r}")
    for key in ("rate", "weight", "length_scale"):
        if isinstance(options.get(key), str):  # ESPnet's YAML reader leaves 1e-2 as text
            with contextlib.suppress(ValueError):
                options[key] = float(options[key])
    return kinds[name](**options)


def build_noise[N: Noise](spec: Any, kinds: Mapping[str, type[N]], site: str, width: int) -> N | UserNoise | SecondPass:
    """Build one of `kinds`, or a user's own, for vectors of size `width`. `site` is the YAML key, for messages."""
    try:
        if not isinstance(spec, Mapping) or "type" not in spec:
            raise UserError(f"expected {{type: KIND, …}} with a kind out of {', '.join(kinds)}, not {spec!r}")
        options = dict(spec)
        name, passes = options.pop("type"), options.pop("passes", "both")
        check_names([passes], ["both", "second"], "passes")
        noise: N | UserNoise = UserNoise(name, options) if names_a_class(name) else _our_noise(name, options, kinds)
        noise.check_width(width)
    except UserError as error:
        raise UserError(f"{site}: {error}") from None
    built = SecondPass(noise) if passes == "second" else noise
    noise.progress = built.progress = None
    return built
