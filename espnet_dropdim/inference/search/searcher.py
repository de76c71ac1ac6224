"""From a model's inputs to its hypotheses, by whichever search the weights call for."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from torch import Tensor

from espnet_dropdim.espnet import versions
from espnet_dropdim.inference.model import Model
from espnet_dropdim.inference.search.beam import beam_search
from espnet_dropdim.inference.search.ctc import JointCtc
from espnet_dropdim.inference.search.espnet_search import espnet_search
from espnet_dropdim.inference.search.rules import Hypothesis, SearchSettings
from espnet_dropdim.nets.transformer.decoder import DropDimTransformerDecoder
from espnet_dropdim.support.errors import Unsupported, UserError


class Searcher:
    def __init__(
        self,
        model: Model,
        settings: SearchSettings,
        ctc_weight: float = 0.0,
        lm: Any = None,
        lm_weight: float = 0.0,
        **ctc_options: Any,
    ) -> None:
        network = model.network
        decoder = getattr(network, "decoder", None)
        if not 0 <= ctc_weight <= 1:
            raise UserError(f"ctc_weight must be from 0 to 1, not {ctc_weight}")
        if ctc_weight and model.ctc is None:
            raise UserError(f"ctc_weight is {ctc_weight}, but this model was trained without CTC; use 0")
        if getattr(network, "use_multidecoder", False) or any("joint_network" in name for name in network._modules):
            raise Unsupported(
                f"decode a transducer or multi-decoder model with espnet2.bin.{model.task.name}_inference"
            )
        scorers = {
            "decoder": decoder,
            "ctc": model.ctc and versions.CTCPrefixScorer(model.ctc, network.eos, **ctc_options),
        }
        self.weights = {"decoder": 1 - ctc_weight, "ctc": ctc_weight, "lm": lm_weight}
        self.scorers = {name: s for name, s in (scorers | {"lm": lm}).items() if s is not None and self.weights[name]}
        if not {"decoder", "ctc"} & set(self.scorers):
            raise UserError("this model has no attention decoder, so ctc_weight must be above 0")
        self.model, self.settings = model, settings
        self.batched = isinstance(self.scorers.get("decoder"), DropDimTransformerDecoder) and "lm" not in self.scorers
        self.ctc = JointCtc(model.ctc, ctc_weight, **ctc_options) if ctc_weight else None

    def __call__(self, inputs: Sequence[Tensor]) -> list[list[Hypothesis]]:
        """The n best hypotheses for each input: features, samples or source token ids."""
        with self.model.computing():
            return self._search(self.model.encode(inputs), self.settings)

    def _search(self, encoded: list[Tensor], settings: SearchSettings) -> list[list[Hypothesis]]:
        network = self.model.network
        if self.batched:
            found = beam_search(network.decoder, encoded, network.sos, network.eos, settings, self.ctc)
        else:
            found = [espnet_search(network, self.scorers, self.weights, x, settings) for x in encoded]
        if settings.minlenratio >= 0.1:  # as in ESPnet, a minimum length that nothing reached is lowered
            shorter = replace(settings, minlenratio=settings.minlenratio - 0.1)
            found = [nbest or self._search([x], shorter)[0] for nbest, x in zip(found, encoded, strict=True)]
        return found
