"""A language model's loss on a text: in all, and by the step of a window."""

from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from espnet_dropdim.espnet.tasks import espnet_task
from espnet_dropdim.experiment.folder import Experiment
from espnet_dropdim.inference.model import load_network
from espnet_dropdim.nets.rnn.stream_model import NO_TARGET, token_losses
from espnet_dropdim.support.devices import prepare_device
from espnet_dropdim.training.streams import cut, read_stream

TOKENS_AT_ONCE = 512
STREAMS = 64


def _load(weights: Path, text: Path, ngpu: int) -> tuple[Any, Tensor, list[int]]:
    network, args = load_network("lm", Experiment(weights.parent).config_file, weights)
    device, preprocess = prepare_device(min(ngpu, 1)), espnet_task("lm").build_preprocess_fn(args, False)
    stream, counts = read_stream([(str(text), "text", "text")], preprocess, network.eos)
    return network.lm.to(device), stream.to(device), counts


@torch.no_grad()
def line_losses(weights: Path, text: Path, ngpu: int) -> list[tuple[float, int]]:
    """Each line's (loss in nats, tokens with its end), where the whole text is read as one stream."""
    lm, stream, counts = _load(weights, text, ngpu)
    state, losses = None, []
    for inputs, targets in zip(*(x.split(TOKENS_AT_ONCE, 1) for x in cut(stream, 1)), strict=True):
        logits, state = lm(inputs, state)
        losses.append(token_losses(logits, targets)[0])
    lines = torch.cat(losses).cpu().double().split(counts)
    return [(line.sum().item(), len(line)) for line in lines]


def _bands(losses: Tensor) -> dict[str, list[float]]:
    """Of losses (windows, steps): each step's mean, and the mean distance of those below and above it."""
    gaps = losses - losses.mean(0)
    sides = {"below": (-gaps).relu(), "above": gaps.relu()}
    distances = {name: (side.sum(0) / (side > 0).sum(0).clamp(min=1)).tolist() for name, side in sides.items()}
    return {"mean": losses.mean(0).tolist(), **distances}


@torch.no_grad()
def losses_by_step(weights: Path, text: Path, ngpu: int, window: int) -> dict[str, Any]:
    """The loss of the true token at each step of a window, with the model fed the true tokens or its own samples.

    Both start each window from the state that the true text gives, so they agree at the first step.
    """
    lm, stream, _ = _load(weights, text, ngpu)
    generator = torch.Generator(stream.device).manual_seed(0)
    rows = max(1, min(STREAMS, len(stream) // (20 * window)))
    state, found = None, {"teacher_forced": [], "free_running": []}  # type: ignore[var-annotated]
    for inputs, targets in zip(*(x.split(window, 1) for x in cut(stream, rows)), strict=True):
        if inputs.size(1) < window:
            break
        fed, own_state, steps = inputs[:, :1], state, []
        for step in range(window):
            logits, own_state = lm(fed, own_state)
            steps.append(token_losses(logits[:, 0], targets[:, step]))
            totals = logits[:, 0].softmax(-1).cumsum(-1)
            draws = torch.rand(rows, 1, generator=generator, device=stream.device) * totals[:, -1:]
            fed = torch.searchsorted(totals, draws)
        logits, state = lm(inputs, state)
        whole = (targets != NO_TARGET).all(1)
        found["teacher_forced"].append(token_losses(logits, targets)[whole])
        found["free_running"].append(torch.stack(steps, 1)[whole])
    return {mode: _bands(torch.cat(losses)) for mode, losses in found.items()}
