"""Checks on `encoder_conf` and `decoder_conf`, made before anything is built."""

import inspect
from collections.abc import Mapping
from typing import Any

from espnet_dropdim.dropout.base import checked_count, checked_rate
from espnet_dropdim.support.errors import UserError, check_names
from espnet_dropdim.tasks import OUR_KEYS


def stock_options(stock: type, options: Mapping[str, Any], section: str, width: int) -> dict[str, Any]:
    """The options to hand to ESPnet's class `stock`, whose vectors have the size `width`."""
    parameters = inspect.signature(stock).parameters
    check_names(options, {*parameters, *OUR_KEYS}, f"{section} key")
    for key, value in options.items():
        if key.endswith("_rate"):
            checked_rate(value, f"{section}.{key}")
        elif key in ("output_size", "attention_heads", "linear_units", "num_blocks"):
            checked_count(value, f"{section}.{key}", 1)
    heads = options.get("attention_heads", parameters["attention_heads"].default)
    if width % heads:
        raise UserError(f"{section}.attention_heads must divide the model's width, {width}, and {heads} does not")
    if options.get("layer_drop_rate"):
        raise UserError(f"{section}.layer_drop_rate must be 0: ESPnet's Transformer takes it but never drops a layer")
    # `use_sdpa` and `use_flash_attn` choose a kernel, and we always call torch's fused one.
    return {key: value for key, value in options.items() if key not in OUR_KEYS} | {"use_flash_attn": False}
