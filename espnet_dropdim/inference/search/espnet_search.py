"""ESPnet's own search, for CTC alone or a network that ours lacks a cache for, under our stopping rules."""

import math

import torch
from torch import Tensor

from espnet_dropdim.espnet import versions
from espnet_dropdim.inference.search.rules import Hypothesis, NBest, Outcome, SearchSettings


@torch.no_grad()
def espnet_search(
    scorers: dict[str, object],
    weights: dict[str, float],
    encoded: Tensor,
    vocabulary: int,
    sos: int,
    eos: int,
    settings: SearchSettings,
) -> list[NBest]:
    """The n best hypotheses under each length bonus, for one encoder output (time, dim)."""
    batched = all(isinstance(scorer, versions.BatchScorerInterface) for scorer in scorers.values())
    search = (versions.BatchBeamSearch if batched else versions.BeamSearch)(
        scorers=scorers,
        weights=weights,
        beam_size=min(settings.beam_size, vocabulary),
        vocab_size=vocabulary,
        sos=sos,
        eos=eos,
        pre_beam_score_key="full" if "decoder" in scorers else None,
    )
    outcome = Outcome(settings, len(encoded), "ctc" in scorers)
    running = search.init_hyp(encoded)
    for step in range(outcome.max_length):
        finished: list = []
        # The ratio of 1 keeps ESPnet's end detection off: the outcome decides that.
        running = search.post_process(step, outcome.max_length, 0, 1.0, search.search(running, encoded), finished)
        capped = step == outcome.max_length - 1
        ended = [Hypothesis(found.yseq[1:-1].tolist(), float(found.score), capped) for found in finished]
        outcome.note_step(step, ended, math.inf if len(running) else -math.inf)
        if outcome.is_final:
            break
    return outcome.nbests
