"""Recurrent layers whose state can be masked. Each takes (batch, time, dim), and a state (parts, batch, hidden).

A mask, (batch, time, hidden), multiplies the state where it enters the recurrent weights, never where it is carried on.
"""

import torch
from torch import Tensor, nn

Output = tuple[Tensor, Tensor]


def _lstm_step(from_input: Tensor, from_state: Tensor, c: Tensor) -> Output:
    """The next (h, c). The first two are the gates' sums."""
    if c.is_cuda:  # the same in one kernel, as in torch's LSTMCell
        return torch.ops.aten._thnn_fused_lstm_cell(from_input, from_state, c)[:2]
    enter, forget, new, leave = (from_input + from_state).chunk(4, 1)
    c = torch.addcmul(forget.sigmoid() * c, enter.sigmoid(), new.tanh())
    return leave.sigmoid() * c.tanh(), c


def _gru_step(from_input: Tensor, from_state: Tensor, h: Tensor) -> Tensor:
    if h.is_cuda:  # the same in one kernel, as in torch's GRUCell
        return torch.ops.aten._thnn_fused_gru_cell(from_input, from_state, h)[0]
    x_reset, x_stay, x_new = from_input.chunk(3, 1)
    h_reset, h_stay, h_new = from_state.chunk(3, 1)
    new = torch.addcmul(x_new, (x_reset + h_reset).sigmoid(), h_new).tanh()
    return new + (x_stay + h_stay).sigmoid() * (h - new)


class _Gated:
    """One layer of torch's, whose fused kernel runs where there is no mask."""

    weight_ih_l0: Tensor
    weight_hh_l0: Tensor
    bias_ih_l0: Tensor
    bias_hh_l0: Tensor

    def __init__(self, input_size: int, hidden_size: int) -> None:
        super().__init__(input_size, hidden_size, batch_first=True)  # type: ignore[call-arg]

    def readers(self) -> tuple[list[Tensor], list[Tensor]]:
        """The weights that read the input, and those that read the state."""
        return [self.weight_ih_l0], [self.weight_hh_l0]


class LSTM(_Gated, nn.LSTM):
    parts = 2

    def run(self, x: Tensor, state: Tensor, mask: Tensor | None) -> Output:
        if mask is None:
            y, (h, c) = self(x, (state[:1].contiguous(), state[1:].contiguous()))
            return y, torch.cat([h, c])
        (h, c), outputs = state, []
        inputs = nn.functional.linear(x, self.weight_ih_l0, self.bias_ih_l0 + self.bias_hh_l0)
        for gates, keep in zip(inputs.unbind(1), mask.unbind(1), strict=True):
            h, c = _lstm_step(gates, nn.functional.linear(h * keep, self.weight_hh_l0), c)
            outputs.append(h)
        return torch.stack(outputs, 1), torch.stack([h, c])


class GRU(_Gated, nn.GRU):
    parts = 1

    def run(self, x: Tensor, state: Tensor, mask: Tensor | None) -> Output:
        if mask is None:
            return self(x, state.contiguous())
        h, outputs = state[0], []
        inputs = nn.functional.linear(x, self.weight_ih_l0, self.bias_ih_l0)
        for gates, keep in zip(inputs.unbind(1), mask.unbind(1), strict=True):
            h = _gru_step(gates, nn.functional.linear(h * keep, self.weight_hh_l0, self.bias_hh_l0), h)
            outputs.append(h)
        return torch.stack(outputs, 1), h.unsqueeze(0)


class Highway(nn.Module):
    """Zilly et al. 2017, with coupled gates: `depth` micro-layers a step, and the input enters the first."""

    parts = 1

    def __init__(self, input_size: int, hidden_size: int, depth: int) -> None:
        super().__init__()
        self.input = nn.Linear(input_size, 2 * hidden_size, bias=False)
        self.micro_layers = nn.ModuleList(nn.Linear(hidden_size, 2 * hidden_size) for _ in range(depth))

    def close_gates(self) -> None:
        """So that at first a state is mostly carried on."""
        for layer in self.micro_layers:
            nn.init.constant_(layer.bias[layer.in_features :], -2.0)  # type: ignore[index]

    def readers(self) -> tuple[list[Tensor], list]:
        return [self.input.weight], [layer.weight for layer in self.micro_layers]

    def run(self, x: Tensor, state: Tensor, mask: Tensor | None) -> Output:
        s, outputs = state[0], []
        masks = [None] * x.size(1) if mask is None else mask.unbind(1)
        for inputs, keep in zip(self.input(x).unbind(1), masks, strict=True):
            for number, layer in enumerate(self.micro_layers):
                sums = layer(s if keep is None else s * keep)
                h, t = (sums if number else sums + inputs).chunk(2, 1)
                s = torch.addcmul(s, t.sigmoid(), h.tanh() - s)
            outputs.append(s)
        return torch.stack(outputs, 1), s.unsqueeze(0)
