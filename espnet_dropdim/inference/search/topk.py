"""Choosing the best few of a beam's many candidates."""

import math

import torch
from torch import Tensor

BLOCK = 64


def best_candidates(candidates: Tensor, scores: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """The highest of candidates (batch, beam, n) + scores (batch, beam), and their places among beam × n.

    They all lie in the `count` blocks with the highest maxima, and a CPU finds those far sooner than `topk` of all.
    """
    _, beam, width = candidates.shape
    if width < 4 * BLOCK or not candidates.is_cpu:
        return (candidates + scores.unsqueeze(2)).flatten(1).topk(min(count, beam * width))
    whole = width // BLOCK * BLOCK
    tops = candidates[..., :whole].unflatten(2, (-1, BLOCK)).amax(3)
    if whole < width:
        tops = torch.cat([tops, candidates[..., whole:].amax(2, keepdim=True)], 2)
    tops += scores.unsqueeze(2)
    blocks = tops.flatten(1).topk(min(count, tops[0].numel())).indices.unsqueeze(2)
    parents = blocks // tops.size(2)
    columns = blocks % tops.size(2) * BLOCK + torch.arange(BLOCK, device=blocks.device)
    places = (parents * width + columns.clamp(max=width - 1)).flatten(1)
    totals = candidates.flatten(1).gather(1, places) + scores.gather(1, places // width)
    best, chosen = totals.masked_fill_(columns.flatten(1) >= width, -math.inf).topk(min(count, beam * width))
    return best, places.gather(1, chosen)


def best_tokens(scores: Tensor, count: int) -> Tensor:
    """For each hypothesis, the places (batch, beam, count) of the highest of its scores (batch, beam, vocabulary)."""
    alone = scores.flatten(0, 1).unsqueeze(1)
    return best_candidates(alone, alone.new_zeros(len(alone), 1), count)[1].unflatten(0, scores.shape[:2])
