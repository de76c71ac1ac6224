"""A loaded model with its decoding settings: it chooses the search, and runs it on batches of inputs."""

from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import replace

from torch import Tensor, nn

from espnet_dropdim.espnet import versions
from espnet_dropdim.espnet.decoding_flags import DecodingOptions
from espnet_dropdim.inference.model import Model
from espnet_dropdim.inference.search.beam import beam_search
from espnet_dropdim.inference.search.ctc import JointCtc
from espnet_dropdim.inference.search.espnet_search import espnet_search
from espnet_dropdim.inference.search.rules import NBest, SearchSettings
from espnet_dropdim.inference.search.scorers import has_scorer, use_our_layers
from espnet_dropdim.support.devices import advice_on_memory
from espnet_dropdim.support.errors import Unsupported, UserError
from espnet_dropdim.support.progress import progress_bar

BATCHES_SORTED_TOGETHER = 32
POSITIONS_PER_UTTERANCE = 500  # a batch of longer inputs holds fewer of them, which bounds its memory


def _ctc_weight(model: Model, options: DecodingOptions) -> float:
    if options.ctc_weight is None:  # ESPnet's default for ASR, 0.5, crashes on a model without CTC
        return 0.0 if model.ctc is None else options.stock_ctc_weight
    if options.ctc_weight and model.ctc is None:
        raise UserError(f"ctc_weight is {options.ctc_weight}, but this model was trained without CTC; use 0")
    return options.ctc_weight


class Searcher:
    def __init__(self, model: Model, options: DecodingOptions, penalties: Sequence[float] = ()) -> None:
        """`penalties` are length bonuses to serve at once, in place of the options' one."""
        if model.needs_another_search:
            raise Unsupported(f"decode a transducer or multi-decoder model with espnet2.bin.{options.task}_inference")
        self.model, self.batch_size = model, options.batch_size
        self.settings = SearchSettings(
            beam_size=options.beam_size,
            nbest=options.nbest,
            penalties=tuple(penalties) or (options.penalty,),
            maxlenratio=options.maxlenratio,
            minlenratio=options.minlenratio,
            normalize_length=options.normalize_length,
            maxlen_margin=options.maxlen_margin,
            end_detect=options.end_detect,
        )
        ctc_weight, self.window_margin = _ctc_weight(model, options), options.ctc_window_margin
        self.ctc = JointCtc(model.ctc.ctc_lo, ctc_weight, self.window_margin or 0) if ctc_weight else None
        self.networks: dict[str, tuple[nn.Module, float]] = {}  # with their weights
        if model.decoder is not None and ctc_weight < 1:
            self.networks["decoder"] = model.decoder, 1 - ctc_weight
        elif not ctc_weight:
            raise UserError("this model has no attention decoder, so ctc_weight must be above 0")
        lm = None
        if options.lm_train_config and options.lm_file and options.lm_weight:
            lm = model.load_lm(options.lm_train_config, options.lm_file)
            self.networks["lm"] = lm, options.lm_weight
        self.batched = "decoder" in self.networks and all(has_scorer(network) for network, _ in self.networks.values())
        if lm is not None and self.batched:
            use_our_layers(lm)
            model.freeze(lm)

    def _batched_search(self, encoded: list[Tensor], settings: SearchSettings) -> list[list[NBest]]:
        return beam_search(list(self.networks.values()), encoded, self.model.sos, self.model.eos, settings, self.ctc)

    def _espnet_search(self, encoded: list[Tensor], settings: SearchSettings) -> list[list[NBest]]:
        model = self.model
        scorers: dict[str, object] = {name: network for name, (network, _) in self.networks.items()}
        weights = {name: weight for name, (_, weight) in self.networks.items()}
        if self.ctc:
            window = {} if self.window_margin is None else {"window_margin": self.window_margin}
            scorers["ctc"], weights["ctc"] = versions.CTCPrefixScorer(self.ctc, model.eos, **window), self.ctc.weight
        return [espnet_search(scorers, weights, x, len(model.tokens), model.sos, model.eos, settings) for x in encoded]

    def _search(self, encoded: list[Tensor], settings: SearchSettings) -> list[list[NBest]]:
        found = (self._batched_search if self.batched else self._espnet_search)(encoded, settings)
        if settings.minlenratio >= 0.1:  # as in ESPnet, a minimum length that nothing reached is lowered
            shorter = replace(settings, minlenratio=settings.minlenratio - 0.1)
            for row, nbests in enumerate(found):
                if not any(nbests):
                    [found[row]] = self._search([encoded[row]], shorter)
        return found

    def _batches[Key: Hashable](
        self, keys: Sequence[Key], load: Callable[[Key], Tensor]
    ) -> Iterator[dict[Key, Tensor]]:
        """Batches of inputs of similar length."""
        budget = self.batch_size * POSITIONS_PER_UTTERANCE * self.model.hop_length
        window = self.batch_size * BATCHES_SORTED_TOGETHER
        for start in range(0, len(keys), window):
            inputs = {key: load(key) for key in keys[start : start + window]}
            waiting = sorted(inputs, key=lambda key: -len(inputs[key]))
            while waiting:
                longest = max(1, len(inputs[waiting[0]]))
                count = min(self.batch_size, max(1, budget // longest))
                yield {key: inputs[key] for key in waiting[:count]}
                waiting = waiting[count:]

    def search_by_penalty[Key: Hashable](
        self, keys: Sequence[Key], load: Callable[[Key], Tensor]
    ) -> dict[Key, list[NBest]]:
        """For each key, the n best hypotheses under each length bonus. `load` gives features, samples or token ids."""
        found: dict[Key, list[NBest]] = {key: [] for key in keys}
        advice = f"lower --batch_size (now {self.batch_size})"
        with progress_bar("decoding", len(keys), "utt") as bar, advice_on_memory(advice), self.model.computing():
            for batch in self._batches(keys, load):
                encoded = self.model.encode(list(batch.values()))
                found.update(zip(batch, self._search(encoded, self.settings), strict=True))
                bar.update(len(batch))
        return found

    def search_all[Key: Hashable](self, keys: Sequence[Key], load: Callable[[Key], Tensor]) -> dict[Key, NBest]:
        """The same under the options' one length bonus."""
        return {key: nbest for key, [nbest] in self.search_by_penalty(keys, load).items()}
