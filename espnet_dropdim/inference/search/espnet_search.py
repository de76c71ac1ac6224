"""ESPnet's own search, for CTC alone, a language model or another decoder, under our stopping rules."""

from typing import Any

import torch
from torch import Tensor

from espnet_dropdim.espnet import versions
from espnet_dropdim.inference.search.rules import Hypothesis, SearchSettings


@torch.no_grad()
def espnet_search(
    network: Any, scorers: dict[str, Any], weights: dict[str, float], encoded: Tensor, settings: SearchSettings
) -> list[Hypothesis]:
    """The n best hypotheses for one encoder output (time, dim)."""
    vocabulary = len(network.token_list)
    batched = all(isinstance(scorer, versions.BatchScorerInterface) for scorer in scorers.values())
    search = (versions.BatchBeamSearch if batched else versions.BeamSearch)(
        scorers=scorers | {"length_bonus": versions.LengthBonus(vocabulary)},
        weights=weights | {"length_bonus": settings.penalty},
        beam_size=min(settings.beam_size, vocabulary),
        vocab_size=vocabulary,
        sos=network.sos,
        eos=network.eos,
        pre_beam_score_key="full" if "decoder" in scorers else None,
    )
    shortest, longest = settings.min_length(len(encoded)), settings.max_length(len(encoded), "ctc" in scorers)
    running, ended = search.init_hyp(encoded), []
    for step in range(longest):
        finished: list[Any] = []
        # The ratio of 1 keeps ESPnet's end detection off: `is_over` decides that.
        running = search.post_process(step, longest, shortest, 1.0, search.search(running, encoded), finished)
        ended += [Hypothesis(found.yseq[1:-1].tolist(), float(found.score), step == longest - 1) for found in finished]
        if len(running) == 0 or settings.is_over(ended, step):
            break
    return settings.best(ended)
