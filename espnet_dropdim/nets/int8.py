"""Linear layers in 8-bit integers, for decoding on a CPU.

Each output unit and each input row has its own scale, so no row depends on its batch.
"""

from functools import partial

import torch
from torch import Tensor, nn

from espnet_dropdim.nets.faster import use_faster_modules
from espnet_dropdim.nets.frozen import FrozenLinear, Product, replace_modules
from espnet_dropdim.nets.linear import JoinedLinear, Linear
from espnet_dropdim.nets.transformer.feed_forward import FeedForward
from espnet_dropdim.support.errors import UserError

_CPU = torch.cpu.get_capabilities()
# Without VNNI, two products are summed in 16 bits, which holds them only if the weights have 7.
WEIGHT_LEVELS = 127 if _CPU.get("avx512_vnni") or _CPU.get("avx_vnni") else 63
INPUT_LEVELS, ZERO = 127, 128  # an input is a byte from 1 to 255
ROUNDER = 2.0**23  # adding this to a float32 leaves it rounded, in its lowest bits
TINY = 1e-12


class _Quantiser:
    """Gives rows of this width as bytes, and each row's peak: row ≈ peak × (byte − ZERO) / INPUT_LEVELS."""

    def __init__(self, width: int) -> None:
        self.offset = torch.full((width,), ROUNDER + ZERO)

    def __call__(self, rows: Tensor, least_peaks: Tensor | float = TINY) -> tuple[Tensor, Tensor]:
        peaks = rows.abs().amax(1, keepdim=True).clamp_(min=least_peaks)
        rounded = torch.addcmul(self.offset, rows, peaks.reciprocal(), value=INPUT_LEVELS)
        return rounded.view(torch.int32).to(torch.uint8), peaks


class _ByteProduct:
    """(bytes − zero) × weightᵀ. With `relu` the result is bytes too, cut off at 0 and 255, and otherwise float32."""

    def __init__(self, weight: Tensor, zero: int, relu: bool = False) -> None:
        self.scales = weight.abs().amax(1).clamp_(min=TINY) / WEIGHT_LEVELS
        levels = (weight * self.scales.reciprocal().unsqueeze(1)).round_()
        self.packed = torch.ops.onednn.qlinear_prepack(levels.to(torch.int8), None)
        self.zero_points = torch.zeros(len(weight), dtype=torch.long)
        self.shift = -zero * levels.sum(1) * self.scales
        self.output = (None, "relu") if relu else (torch.float32, "none")

    def __call__(self, x: Tensor) -> Tensor:
        weights = self.packed, self.scales, self.zero_points, self.shift
        return torch.ops.onednn.qlinear_pointwise(x, 1.0, 0, *weights, 1.0, 0, *self.output, [], "")


def _int8_product(weight: Tensor, bias: Tensor | None) -> Product:
    quantise_rows, product = _Quantiser(weight.size(1)), _ByteProduct(weight / INPUT_LEVELS, ZERO)
    offsets = torch.zeros(len(weight)) if bias is None else bias

    def linear(x: Tensor) -> Tensor:
        levels, peaks = quantise_rows(x.reshape(-1, x.size(-1)).float())
        y = product(levels)
        return torch.addcmul(offsets, y, peaks, out=y).view(*x.shape[:-1], -1)

    return linear


class Int8FeedForward(nn.Module):
    """The hidden units stay bytes from the first product to the second, which saves most passes over memory.

    A row's scale commutes with the ReLU, so it is applied once, at the end. For that the first bias has to be scaled
    with the row, so it becomes the weights of a few constant inputs.
    """

    CONSTANTS, CONSTANT = 8, 0.5
    PEAK_OVER_RMS = 3  # what is usual for a row, and the least that its peak is taken to be

    def __init__(self, block: FeedForward) -> None:
        super().__init__()
        first, second = block.w_1, block.w_2
        bias_weights = first.bias.detach().unsqueeze(1).expand(-1, self.CONSTANTS) / (self.CONSTANTS * self.CONSTANT)
        weight = torch.cat([first.weight.detach(), bias_weights], 1)
        self.norm_over_peak = weight.size(1) ** 0.5 / self.PEAK_OVER_RMS
        # A hidden unit is at most the norm of its weights times that of the row, so it never passes 255 of these steps.
        steps = weight.norm(dim=1).clamp_(min=TINY) * self.norm_over_peak / 255
        self.quantise_rows = _Quantiser(weight.size(1))
        self.first = _ByteProduct(weight / (steps.unsqueeze(1) * INPUT_LEVELS), ZERO, relu=True)
        self.second = _ByteProduct(second.weight.detach() * steps, 0)
        self.bias = second.bias.detach()

    def forward(self, x: Tensor) -> Tensor:
        rows = nn.functional.pad(x.flatten(0, -2).float(), (0, self.CONSTANTS), value=self.CONSTANT)
        norms = torch.linalg.vector_norm(rows, dim=1, keepdim=True)
        levels, peaks = self.quantise_rows(rows, norms / self.norm_over_peak)
        y = self.second(self.first(levels))
        return torch.addcmul(self.bias, y, peaks, out=y).view(x.shape)


def quantise(network: nn.Module) -> None:
    if _CPU.get("architecture") != "x86_64" or not all(weight.is_cpu for weight in network.parameters()):
        raise UserError("precision int8 needs an x86-64 CPU and --ngpu 0")
    use_faster_modules(network)
    replace_modules(network, FeedForward, Int8FeedForward)
    for kind in (Linear, JoinedLinear):
        replace_modules(network, kind, partial(FrozenLinear, prepare=_int8_product))
