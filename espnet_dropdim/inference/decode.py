"""The job of `espnet2.bin.<task>_inference`: the same flags, and the same files."""

import argparse
import logging
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import fields
from functools import partial
from pathlib import Path
from typing import Any

import torch
from espnet2.tasks.lm import LMTask
from espnet2.text.build_tokenizer import build_tokenizer
from espnet2.train.dataset import ESPnetDataset
from torch import Tensor
from typeguard import suppress_type_checks

from espnet_dropdim.espnet.arguments import check_data_files
from espnet_dropdim.espnet.decoding_flags import parse_inference_args
from espnet_dropdim.inference.model import Model, load_network
from espnet_dropdim.inference.search.rules import Hypothesis, SearchSettings
from espnet_dropdim.inference.search.searcher import Searcher
from espnet_dropdim.plugin import ESPNET_TASKS
from espnet_dropdim.support.devices import advice_on_memory, prepare_device
from espnet_dropdim.support.errors import UserError
from espnet_dropdim.support.files import read_table, write_lines, write_table
from espnet_dropdim.support.processes import run_together
from espnet_dropdim.support.progress import log, progress_bar
from espnet_dropdim.tasks import TASKS, Task

BATCHES_SORTED_TOGETHER = 32
POSITIONS_PER_UTTERANCE = 500  # a batch of longer inputs holds fewer of them, which bounds its memory


def build_searcher(model: Model, args: argparse.Namespace) -> Searcher:
    settings = SearchSettings(**{field.name: getattr(args, field.name) for field in fields(SearchSettings)})
    ctc_weight = args.ctc_weight
    if ctc_weight is None:  # ESPnet's default for ASR, 0.5, crashes on a model without CTC
        ctc_weight = 0.0 if model.ctc is None else args.stock_ctc_weight
    lm = None
    if args.lm_file:
        weights, parameter = Path(args.lm_file), next(model.network.parameters())
        lm = load_network(LMTask, Path(args.lm_train_config or weights.with_name("config.yaml")), weights)[0].lm
        lm.to(parameter.device, parameter.dtype)
    ctc_options = {"window_margin": args.ctc_window_margin} if "ctc_window_margin" in args else {}
    return Searcher(model, settings, ctc_weight, lm, args.lm_weight, **ctc_options)


def _batches(load: Callable[[Any], Tensor], keys: list[Any], model: Model, size: int) -> Iterator[dict[Any, Tensor]]:
    """Batches of inputs of similar length."""
    budget = size * POSITIONS_PER_UTTERANCE * getattr(model.network.frontend, "hop_length", 1)
    window = size * BATCHES_SORTED_TOGETHER
    for start in range(0, len(keys), window):
        inputs = {key: load(key) for key in keys[start : start + window]}
        waiting = sorted(inputs, key=lambda key: -len(inputs[key]))
        while waiting:
            count = min(size, max(1, budget // max(1, len(inputs[waiting[0]]))))
            yield {key: inputs[key] for key in waiting[:count]}
            waiting = waiting[count:]


def _write(
    found: dict[str, list[Hypothesis]], task: Task, trained: argparse.Namespace, args: argparse.Namespace
) -> None:
    token_type, bpemodel = args.token_type or trained.token_type, args.bpemodel or trained.bpemodel
    tokenizer = build_tokenizer(token_type, bpemodel) if token_type and (bpemodel or token_type != "bpe") else None
    hidden = {0} if task.speech else {0, len(trained.token_list) - 1}  # what ESPnet's three commands leave out
    for rank in range(args.nbest):
        folder = Path(args.output_dir, f"{rank + 1}best_recog")
        ranked = {key: nbest[rank] for key, nbest in found.items() if rank < len(nbest)}
        ids = {key: [token for token in hypothesis.tokens if token not in hidden] for key, hypothesis in ranked.items()}
        tokens = {key: [trained.token_list[token] for token in row] for key, row in ids.items()}
        write_table(folder / "token_int", {key: " ".join(map(str, row)) for key, row in ids.items()})
        write_table(folder / "token", {key: " ".join(row) for key, row in tokens.items()})
        write_table(folder / "score", {key: str(torch.tensor(hypothesis.score)) for key, hypothesis in ranked.items()})
        if tokenizer is not None:
            write_table(folder / "text", {key: tokenizer.tokens2text(row) for key, row in tokens.items()})


def _decode_shard(
    task: Task, args: argparse.Namespace, prepare: Callable[[Model], None] | None, shard: int
) -> tuple[list[str], dict[str, list[Hypothesis]], argparse.Namespace]:
    """All the ids, this shard's hypotheses, and the model's training settings."""
    device = prepare_device(min(args.ngpu, 1), shard % max(args.ngpu, 1))
    if args.num_shards > 1:
        torch.set_num_threads(max(1, torch.get_num_threads() // args.num_shards))
    weights = Path(args.model_file)
    train_config = Path(args.train_config or weights.with_name("config.yaml"))
    model = Model.load(task, train_config, weights, device, args.dtype, args.precision)
    if prepare:
        prepare(model)
    searcher = build_searcher(model, args)

    inputs = [triple for triple in args.data_path_and_name_and_type if triple[1] == task.input_name]
    if not inputs:
        raise UserError(f"data_path_and_name_and_type needs an entry named {task.input_name!r}")
    dataset = ESPnetDataset(inputs, ESPNET_TASKS[task.name].build_preprocess_fn(model.args, False), args.dtype)
    keys = list(read_table(Path(args.key_file)) if args.key_file else dataset)
    if missing := set(keys) - set(dataset):
        raise UserError(f"{args.key_file}: {len(missing)} ids, such as {min(missing)!r}, are not in {inputs[0][0]}")

    def load(key: str) -> Tensor:
        return torch.tensor(dataset[key][1][task.input_name])

    with suppress_type_checks():
        return keys, search_all(searcher, keys[shard :: args.num_shards], load, args.batch_size), model.args


def search_all(
    searcher: Searcher, keys: list[Any], load: Callable[[Any], Tensor], size: int
) -> dict[Any, list[Hypothesis]]:
    found: dict[Any, list[Hypothesis]] = {key: [] for key in keys}
    with progress_bar("decoding", len(keys), "utt") as bar, advice_on_memory(f"lower --batch_size (now {size})"):
        for batch in _batches(load, keys, searcher.model, size):
            found.update(zip(batch, searcher(list(batch.values())), strict=True))
            bar.update(len(batch))
    return found


def decode(
    task: str,
    cmd: Sequence[str] | None = None,
    config: Mapping[str, Any] | None = None,
    prepare: Callable[[Model], None] | None = None,
) -> None:
    """Decode, given the flags `cmd` or the same settings as a mapping. `capped` lists the ids that hit the cap.

    `prepare` may change the model once it is loaded.
    """
    args = parse_inference_args(task, cmd, config)
    logging.basicConfig(level=args.log_level, format="%(asctime)s %(levelname)s: %(message)s")
    prepare_device(args.ngpu)
    check_data_files(args.data_path_and_name_and_type)
    works = [partial(_decode_shard, TASKS[task], args, prepare, shard) for shard in range(args.num_shards)]
    names = [f"shard {shard}" for shard in range(args.num_shards)]
    shards = run_together([(work, {}) for work in works], names) if len(works) > 1 else [works[0]()]
    keys, _, trained = shards[0]
    merged = {key: nbest for _, own, _ in shards for key, nbest in own.items()}
    found = {key: merged[key] for key in keys}
    if failed := [key for key, nbest in found.items() if not nbest]:
        raise UserError(
            f"{len(failed)} inputs, such as {failed[0]!r}, have no hypothesis: "
            "the input or the model holds NaN, or minlenratio asks for more than the length cap allows"
        )
    _write(found, TASKS[task], trained, args)
    capped = [key for key, nbest in found.items() if nbest[0].capped]
    write_lines(Path(args.output_dir, "capped"), capped)
    if capped:
        log.warning("%d of %d hypotheses reached the length cap and may be cut short", len(capped), len(keys))
