"""`encoder: dropdim_conformer` and `dropdim_e_branchformer`: ESPnet's own, with a noise after each residual sum.

In their layers each sum goes straight into a norm. A hook on that norm changes the sum in place, so the residual
path sees the noise too, and the layers stay ESPnet's with all their options.
"""

import inspect
from functools import partial
from typing import Any

from espnet2.asr.encoder.conformer_encoder import ConformerEncoder
from espnet2.asr.encoder.e_branchformer_encoder import EBranchformerEncoder
from torch import Tensor, nn

from espnet_dropdim.dropout import KINDS, build_noise
from espnet_dropdim.support.errors import check_names

_NORMS = ("norm_ff_macaron", "norm_mha", "norm_conv", "norm_ff", "norm_final")  # in the order that they run


def _noise_in_place(layer: nn.Module, _: Any, inputs: tuple[Tensor]) -> None:
    if layer.training:
        inputs[0].copy_(layer.after_residual(inputs[0].clone()))  # type: ignore[operator]


def _note_that_it_ran(layer: nn.Module, _: Any, __: Any, output: Tensor) -> None:
    layer.ran = True  # type: ignore[assignment]


def _noise_at_end(layer: Any, _: Any, outputs: tuple) -> None:
    if vars(layer).pop("ran", False):  # stochastic depth may have skipped the layer
        _noise_in_place(layer, None, (outputs[0][0] if isinstance(outputs[0], tuple) else outputs[0],))


def _add_noise(layer: Any, spec: Any) -> None:
    layer.after_residual = build_noise(spec, KINDS, "after_residual", layer.size)
    norms = [getattr(layer, name) for name in _NORMS if hasattr(layer, name)]
    final = hasattr(layer, "norm_final")
    pre_norm = getattr(layer, "normalize_before", True)
    for norm in norms[1:] if pre_norm else norms[: len(norms) - final]:
        norm.register_forward_pre_hook(partial(_noise_in_place, layer))
    if pre_norm and not final:  # a Conformer without convolutions ends on its last sum
        layer.feed_forward.register_forward_hook(partial(_note_that_it_ran, layer))
        layer.register_forward_hook(_noise_at_end)


class _WithNoise:
    encoders: Any

    def __init__(self, input_size: int, after_residual: Any = None, **options: Any) -> None:
        stock = type(self).__bases__[1]
        check_names(options, {*inspect.signature(stock).parameters, "after_residual"}, "encoder_conf key")
        super().__init__(input_size, **options)  # type: ignore[call-arg]
        for layer in self.encoders if after_residual is not None else ():
            _add_noise(layer, after_residual)


class DropDimConformerEncoder(_WithNoise, ConformerEncoder):
    pass


class DropDimEBranchformerEncoder(_WithNoise, EBranchformerEncoder):
    pass
