"""The job of `espnet2.bin.<task>_inference`: the same flags, and the same files."""

import logging
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import torch
from torch import Tensor
from typeguard import suppress_type_checks

from espnet_dropdim.espnet.arguments import check_data_files
from espnet_dropdim.espnet.decoding_flags import DecodingOptions, parse_inference_args
from espnet_dropdim.inference.model import Model
from espnet_dropdim.inference.search.rules import Hypothesis
from espnet_dropdim.inference.search.searcher import Searcher
from espnet_dropdim.support.devices import choose_device, prepare_device
from espnet_dropdim.support.errors import UserError
from espnet_dropdim.support.files import read_table, write_lines, write_table
from espnet_dropdim.support.processes import run_together
from espnet_dropdim.support.progress import log
from espnet_dropdim.tasks import TASKS

# isort: split
from espnet2.text.build_tokenizer import build_tokenizer
from espnet2.train.dataset import ESPnetDataset

Prepare = Callable[[Model], None]


@dataclass(frozen=True)
class Output:
    """A hypothesis as ESPnet's files give it."""

    hypothesis: Hypothesis
    ids: list[int]
    tokens: list[str]
    text: str | None  # None for a model without a tokeniser


@dataclass(frozen=True)
class Decoded:
    """A set's n best outputs by id, in the input's order, under one length bonus."""

    outputs: dict[str, list[Output]]
    nbest: int

    def texts(self) -> dict[str, str]:
        """What `1best_recog/text` holds."""
        return {key: (best.text or "").strip() for key, (best, *_) in self.outputs.items()}

    def write(self, output_dir: Path) -> None:
        """ESPnet's files, and `capped`, which lists the ids whose best hypothesis hit the length cap."""
        for rank in range(self.nbest):
            folder = output_dir / f"{rank + 1}best_recog"
            ranked = {key: outputs[rank] for key, outputs in self.outputs.items() if rank < len(outputs)}
            write_table(folder / "token_int", {key: " ".join(map(str, own.ids)) for key, own in ranked.items()})
            write_table(folder / "token", {key: " ".join(own.tokens) for key, own in ranked.items()})
            write_table(folder / "score", {key: str(torch.tensor(own.hypothesis.score)) for key, own in ranked.items()})
            if all(own.text is not None for own in ranked.values()):
                write_table(folder / "text", {key: own.text for key, own in ranked.items()})
        capped = [key for key, outputs in self.outputs.items() if outputs[0].hypothesis.capped]
        write_lines(output_dir / "capped", capped)
        if capped:
            log.warning(
                "%d of %d hypotheses reached the length cap and may be cut short", len(capped), len(self.outputs)
            )


def speller(model: Model, options: DecodingOptions) -> Callable[[Hypothesis], Output]:
    token_type, bpemodel = options.token_type or model.args.token_type, options.bpemodel or model.args.bpemodel
    tokenizer = build_tokenizer(token_type, bpemodel) if token_type and (bpemodel or token_type != "bpe") else None
    hidden = {0} if model.task.speech else {0, len(model.tokens) - 1}  # what ESPnet's three commands leave out

    def spell(hypothesis: Hypothesis) -> Output:
        ids = [token for token in hypothesis.tokens if token not in hidden]
        tokens = [model.tokens[token] for token in ids]
        return Output(hypothesis, ids, tokens, None if tokenizer is None else tokenizer.tokens2text(tokens))

    return spell


def _open_inputs(model: Model, options: DecodingOptions) -> tuple[list[str], Callable[[str], Tensor]]:
    """The ids to decode, and what loads each one's input."""
    name = model.task.input_name
    triples = [triple for triple in options.data_path_and_name_and_type if triple[1] == name]
    if not triples:
        raise UserError(f"data_path_and_name_and_type needs an entry named {name!r}")
    dataset = ESPnetDataset(triples, model.build_preprocessor(), options.dtype)
    keys = list(read_table(options.key_file) if options.key_file else dataset)
    if missing := set(keys) - set(dataset):
        raise UserError(f"{options.key_file}: {len(missing)} ids, such as {min(missing)!r}, are not in {triples[0][0]}")
    return keys, lambda key: torch.tensor(dataset[key][1][name])


def _decode_shard(
    options: DecodingOptions, penalties: Sequence[float], prepare: Prepare | None, shard: int
) -> tuple[list[str], dict[str, list[list[Output]]]]:
    """All the ids, and for those of this shard the n best outputs under each length bonus."""
    device = prepare_device(min(options.ngpu, 1), shard % max(options.ngpu, 1))
    if options.num_shards > 1:
        torch.set_num_threads(max(1, torch.get_num_threads() // options.num_shards))
    task = TASKS[options.task]
    model = Model.load(task, options.train_config, options.model_file, device, options.dtype, options.precision)
    if prepare:
        prepare(model)
    with suppress_type_checks():
        searcher, spell = Searcher(model, options, penalties), speller(model, options)
        keys, load = _open_inputs(model, options)
        found = searcher.search_by_penalty(keys[shard :: options.num_shards], load)
    return keys, {key: [list(map(spell, nbest)) for nbest in nbests] for key, nbests in found.items()}


def _decode(options: DecodingOptions, penalties: Sequence[float], prepare: Prepare | None) -> dict[float, Decoded]:
    logging.basicConfig(level=options.log_level, format="%(asctime)s %(levelname)s: %(message)s")
    choose_device(options.ngpu)  # a check alone: each shard opens its own GPU
    check_data_files(options.data_path_and_name_and_type)
    works = [partial(_decode_shard, options, penalties, prepare, shard) for shard in range(options.num_shards)]
    names = [f"shard {shard}" for shard in range(options.num_shards)]
    shards = run_together([(work, {}) for work in works], names) if len(works) > 1 else [works[0]()]
    keys = shards[0][0]
    found = {key: nbests for _, own in shards for key, nbests in own.items()}
    if failed := [key for key in keys if not all(found[key])]:
        raise UserError(
            f"{len(failed)} inputs, such as {failed[0]!r}, have no hypothesis: "
            "the input or the model holds NaN, or minlenratio asks for more than the length cap allows"
        )
    return {
        penalty: Decoded({key: found[key][place] for key in keys}, options.nbest)
        for place, penalty in enumerate(penalties)
    }


def decode_with(options: DecodingOptions, prepare: Prepare | None = None) -> None:
    _decode(options, [options.penalty], prepare)[options.penalty].write(options.output_dir)


def decode(
    task: str,
    cmd: Sequence[str] | None = None,
    config: Mapping[str, object] | None = None,
    prepare: Prepare | None = None,
) -> None:
    """Decode, given the flags `cmd` or the same settings as a mapping. `prepare` may change the loaded model."""
    decode_with(parse_inference_args(task, cmd, config), prepare)


def decode_by_penalty(task: str, config: Mapping[str, object], penalties: Sequence[float]) -> dict[float, Decoded]:
    """What `decode` finds under each of these length bonuses, from one search. Nothing is written."""
    return _decode(parse_inference_args(task, [], {**config, "penalty": 0.0}), penalties, None)
