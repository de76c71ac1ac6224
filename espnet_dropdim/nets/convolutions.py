"""ESPnet's convolutions with the channels last, the layout that tensor cores and oneDNN compute in."""

import torch
from torch import Tensor, nn

from espnet_dropdim.nets.linear import linear

ALIGNMENT = 8  # tensor cores want sizes that are multiples of this


def _one_channel(conv: nn.Conv2d, x: Tensor) -> Tensor:
    """The convolution of x (batch, time, bins) and its ReLU, as (batch, time, bins, channels).

    Its output is a speech model's largest tensor by far. As a product of patches, with a column of ones
    for the bias, it is written once.
    """
    if torch.is_autocast_enabled(x.device.type):
        x = x.to(torch.get_autocast_dtype(x.device.type))
    (height, width), (down, across) = conv.kernel_size, conv.stride
    patches = x.unfold(1, height, down).unfold(2, width, across)
    size = height * width
    weight = torch.cat([conv.weight.flatten(1), conv.bias.unsqueeze(1)], 1)  # type: ignore[union-attr]
    weight = nn.functional.pad(weight, (0, -(size + 1) % ALIGNMENT))
    rows = x.new_ones(*patches.shape[:3], weight.size(1))
    rows[..., :size].unflatten(-1, (height, width)).copy_(patches)
    return linear(rows.flatten(0, 2), weight).relu_().view(*patches.shape[:3], -1)


class Conv1d(nn.Conv1d):
    """For a (batch, channels, time) view of a (batch, time, channels) tensor, which torch's own would copy."""

    def forward(self, x: Tensor) -> Tensor:
        if (self.kernel_size, self.stride, self.padding, self.groups) == ((1,), (1,), (0,), 1):
            return linear(x.mT, self.weight.squeeze(2), self.bias).mT
        if not x.is_cpu:
            return super().forward(x)
        image, weight = x.mT.contiguous().mT.unsqueeze(2), self.weight.unsqueeze(2)  # of height 1
        geometry = (1, *self.stride), (0, *self.padding), (1, *self.dilation)
        return nn.functional.conv2d(image, weight, self.bias, *geometry, self.groups).squeeze(2)


class SubsamplingConvolutions(nn.Sequential):
    """The `conv` of ESPnet's `Conv2dSubsampling` and its like: convolutions without padding, each with a ReLU."""

    def forward(self, x: Tensor) -> Tensor:
        """From (batch, 1, time, bins) to (batch, channels, time, bins)."""
        first, *between, last = list(self)[::2]
        x = _one_channel(first, x.squeeze(1)).permute(0, 3, 1, 2)  # type: ignore[arg-type]
        for conv in between:
            x = conv(x).relu_()
        # ESPnet reads the result by (time, channels, bins). A ReLU in that order too has a vectorised gradient.
        return last(x).transpose(1, 2).contiguous().relu_().transpose(1, 2)
