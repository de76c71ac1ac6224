"""ESPnet's ASR, MT and ST models, built with our layers and kept from computing padding."""

import argparse
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor

from espnet_dropdim.espnet import versions
from espnet_dropdim.nets.loss import SmoothedLoss
from espnet_dropdim.nets.transformer.decoder import DropDimTransformerDecoder

_EXTRAS = ("preencoder", "postencoder", "hier_encoder", "md_encoder")


def encoder_ignores_padding(model: Any) -> bool:
    """Whether nothing from the encoder's input on carries padding into a real position."""
    plain = all(getattr(model, name, None) is None for name in _EXTRAS)
    return plain and getattr(model.encoder, "ignores_padding", False)


def _with_start(tokens: Tensor, start: int, padding: int, filler: int) -> Tensor:
    return torch.nn.functional.pad(tokens.masked_fill(tokens == padding, filler), (1, 0), value=start)


def _attention_loss(
    model: Any,
    criterion: SmoothedLoss,
    memory: Tensor,
    frames: Tensor,
    text: Tensor,
    lengths: Tensor,
    *_: Any,
    **__: Any,
) -> tuple[Tensor | None, ...]:
    """The loss and the accuracy, then None for each error rate that the model's own method would give."""
    padding = criterion.padding_idx
    logits, packing = model.decoder.packed_logits(
        memory, frames, _with_start(text, model.sos, padding, model.eos), lengths + 1
    )
    target = torch.nn.functional.pad(text, (0, 1), value=padding).scatter_(1, lengths.unsqueeze(1), model.eos)
    target = packing.pack(target)
    accuracy = (logits.detach().max(-1).indices == target).sum() / (target != padding).sum()
    rates = 2 if hasattr(model, "criterion_att") else 1
    return criterion(logits, target, len(text)), accuracy, *[None] * rates


def _embedded_source(model: Any, text: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
    """ESPnet's own method waits for the device once per sentence."""
    text = _with_start(text[:, : lengths.max()], model.src_sos, model.ignore_id, model.src_eos)
    return model.frontend(text, lengths + 1)


def _skip_padding(model: Any) -> None:
    if encoder_ignores_padding(model):
        model.encoder.skip_padding()
    if hasattr(model, "criterion_mt") and model.frontend is not None and getattr(model, "patch_size", 1) == 1:
        model._extract_feats = partial(_embedded_source, model)
    extras = ("error_calculator", "mt_error_calculator", "lang_token_id", "extra_mt_decoder")
    if isinstance(getattr(model, "decoder", None), DropDimTransformerDecoder) and all(
        getattr(model, n, None) is None for n in extras
    ):
        for name in ("att", "mt", "st"):
            if isinstance(criterion := getattr(model, f"criterion_{name}", None), SmoothedLoss):
                method = "_calc_att_loss" if name == "att" else "_calc_mt_att_loss"
                setattr(model, method, partial(_attention_loss, model, criterion))


def build_model(build: Callable[[argparse.Namespace], Any], args: argparse.Namespace) -> Any:
    """A task's model. Our Transformer stands in for ESPnet's, whose weights and results it shares."""
    given: dict[str, Any] = {}
    for side in ("encoder", "decoder"):
        if getattr(args, side, None) == "transformer":
            options = getattr(args, f"{side}_conf")
            given |= {side: "transformer", f"{side}_conf": options}
            setattr(args, side, "dropdim_transformer")
            setattr(args, f"{side}_conf", {key: value for key, value in options.items() if key != "layer_drop_rate"})
    try:
        model = build(args)
    finally:
        vars(args).update(given)  # ESPnet writes them to config.yaml, with what `build` has added
    for name, child in model.named_children():
        if type(child) is versions.LabelSmoothingLoss:
            setattr(model, name, SmoothedLoss(child))
    if type(model).__name__ in ("ESPnetASRModel", "ESPnetMTModel", "ESPnetSTModel"):
        _skip_padding(model)
    return model
