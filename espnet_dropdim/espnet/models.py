"""ESPnet's ASR, MT and ST models, built with our layers. Each lists the branches that its loss is made of."""

import argparse
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from espnet_dropdim.espnet import versions
from espnet_dropdim.nets.faster import use_faster_modules
from espnet_dropdim.nets.loss import SmoothedLoss
from espnet_dropdim.nets.transformer.encoder import DropDimTransformerEncoder

# isort: split
from espnet2.asr.ctc import CTC
from espnet2.asr.encoder.conformer_encoder import ConformerEncoder
from espnet2.asr.encoder.e_branchformer_encoder import EBranchformerEncoder
from espnet2.asr.espnet_model import ESPnetASRModel
from espnet2.mt.espnet_model import ESPnetMTModel
from espnet2.st.espnet_model import ESPnetSTModel

_FAST_ENCODERS = (DropDimTransformerEncoder, ConformerEncoder, EBranchformerEncoder)
_EXTRA_ENCODERS = ("preencoder", "postencoder", "hier_encoder", "md_encoder")


@dataclass(frozen=True)
class Branch:
    """One output of a model, with its weight in the loss."""

    weight: float
    loss_names: tuple[str, ...]  # ESPnet's statistics that this branch's loss is part of
    text: str  # the name of its target in a batch


@dataclass(frozen=True)
class CtcBranch(Branch):
    ctc: CTC
    layer: int | None = None  # the encoder layer that an intermediate CTC reads


@dataclass(frozen=True)
class DecoderBranch(Branch):
    decoder: nn.Module
    criterion: SmoothedLoss
    sos: int
    eos: int
    accuracy_name: str = "acc"


def has_plain_encoder(model: object) -> bool:
    return all(getattr(model, name, None) is None for name in _EXTRA_ENCODERS)


def encoder_ignores_padding(model: nn.Module) -> bool:
    """Whether nothing from the encoder's input on carries padding into a real position."""
    return has_plain_encoder(model) and getattr(model.encoder, "ignores_padding", False)


def with_start(tokens: Tensor, start: int, filler: int) -> Tensor:
    """(batch, 1 + time), with `filler` in place of a batch's padding, which is negative."""
    return nn.functional.pad(tokens.masked_fill(tokens < 0, filler), (1, 0), value=start)


class EncoderDecoder:
    """What the three models share. ESPnet's tasks name their model's class, so ours takes over the one they built."""

    source = "speech"  # the name of the input in a batch
    encoder: Any
    frontend: Any

    def __init__(self, stock: nn.Module) -> None:
        vars(self).update(vars(stock))
        if encoder_ignores_padding(stock):
            self.encoder.skips_padding = True
        if isinstance(self.encoder, _FAST_ENCODERS):
            use_faster_modules(self.encoder)

    @property
    def takes_host_lengths(self) -> bool:
        """Whether `encode` is known to work with its lengths on the host, which saves waiting for a GPU."""
        front_end = self.frontend is None or type(self.frontend).__name__ in ("DefaultFrontend", "Embedding")
        return has_plain_encoder(self) and front_end and isinstance(self.encoder, _FAST_ENCODERS)

    def branches(self) -> list[Branch]:
        """None of them, where the model has a part whose loss only ESPnet's `forward` computes."""
        raise NotImplementedError

    @property
    def reports_error_rates(self) -> bool:
        """Whether validation computes CER, WER or BLEU, which only ESPnet's `forward` does."""
        raise NotImplementedError

    def _extract_feats(self, inputs: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        with torch.autocast("cpu", enabled=False):  # ESPnet keeps its front ends in float32 on a GPU only
            return super()._extract_feats(inputs, lengths)  # type: ignore[misc]


class ASRModel(EncoderDecoder, ESPnetASRModel):
    def branches(self) -> list[Branch]:
        if self.use_transducer_decoder or self.use_linear_decoder or self.lang_token_id is not None or self.aux_ctc:
            return []
        if self.encoder is None:
            return []
        branches: list[Branch] = []
        if self.ctc_weight:
            layers = getattr(self.encoder, "interctc_layer_idx", []) if self.interctc_weight else []
            intermediate = self.ctc_weight * self.interctc_weight if layers else 0.0
            branches.append(CtcBranch(self.ctc_weight - intermediate, ("loss_ctc",), "text", self.ctc))
            for layer in layers:
                names = (f"loss_interctc_layer{layer}",)
                branches.append(CtcBranch(intermediate / len(layers), names, "text", self.ctc, layer))
        if self.ctc_weight < 1:
            decoder = self.decoder, self.criterion_att, self.sos, self.eos
            branches.append(DecoderBranch(1 - self.ctc_weight, ("loss_att",), "text", *decoder))
        return branches

    @property
    def reports_error_rates(self) -> bool:
        return self.error_calculator is not None


class MTModel(EncoderDecoder, ESPnetMTModel):
    source = "src_text"

    def __init__(self, stock: nn.Module) -> None:
        super().__init__(stock)
        if self.frontend is not None:
            use_faster_modules(self.frontend)

    def branches(self) -> list[Branch]:
        return [DecoderBranch(1.0, (), "text", self.decoder, self.criterion_mt, self.sos, self.eos)]

    @property
    def reports_error_rates(self) -> bool:
        return self.mt_error_calculator is not None

    def _extract_feats(self, inputs: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        """ESPnet's own method waits for the device once per sentence."""
        if self.frontend is None or getattr(self, "patch_size", 1) != 1:
            return super()._extract_feats(inputs, lengths)
        return self.frontend(with_start(inputs[:, : lengths.max()], self.src_sos, self.src_eos), lengths + 1)


class STModel(EncoderDecoder, ESPnetSTModel):
    def branches(self) -> list[Branch]:
        extras = self.postencoder, self.hier_encoder, self.md_encoder, self.lang_token_id
        options = self.mt_weight, self.ctc_sample_rate, self.use_speech_attn, self.st_use_transducer_decoder
        if any(extra is not None for extra in extras) or any(options):
            return []
        branches: list[Branch] = []
        asr, st = self.asr_weight, 1 - self.asr_weight
        if weight := asr * self.mtlalpha:
            branches.append(CtcBranch(weight, ("loss_asr",), "src_text", self.ctc))
        if weight := st * self.st_mtlalpha:
            branches.append(CtcBranch(weight, ("loss_st_ctc", "loss_st"), "text", self.st_ctc))
        if weight := asr * (1 - self.mtlalpha):
            decoder = self.extra_asr_decoder, self.criterion_asr, self.src_sos, self.src_eos
            branches.append(DecoderBranch(weight, ("loss_asr",), "src_text", *decoder, "acc_asr"))
        if weight := st * (1 - self.st_mtlalpha):
            decoder = self.decoder, self.criterion_st, self.sos, self.eos
            branches.append(DecoderBranch(weight, ("loss_st_att", "loss_st"), "text", *decoder))
        return branches

    @property
    def reports_error_rates(self) -> bool:
        return self.mt_error_calculator is not None or self.asr_error_calculator is not None


_SUBCLASSES = {ESPnetASRModel: ASRModel, ESPnetMTModel: MTModel, ESPnetSTModel: STModel}


def build_model(build: Callable[[argparse.Namespace], nn.Module], args: argparse.Namespace) -> Any:
    """A task's model. Our Transformer stands in for ESPnet's, whose weights and results it shares."""
    given: dict[str, object] = {}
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
            model.add_module(name, SmoothedLoss(child))
    subclass = _SUBCLASSES.get(type(model))
    return model if subclass is None else subclass(model)
