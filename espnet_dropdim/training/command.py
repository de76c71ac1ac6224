"""ESPnet's ASR, MT, ST and LM tasks with our trainer."""

import argparse
import inspect
import logging
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from typing import Any

import torch
from espnet2.asr.espnet_model import ESPnetASRModel
from espnet2.lm.espnet_model import ESPnetLanguageModel
from espnet2.mt.espnet_model import ESPnetMTModel
from espnet2.st.espnet_model import ESPnetSTModel

from espnet_dropdim.dropout.user import import_user_noises
from espnet_dropdim.espnet import tasks
from espnet_dropdim.espnet.arguments import check_data_files, parse_args
from espnet_dropdim.espnet.models import build_model
from espnet_dropdim.espnet.training_flags import check_options, skip_options
from espnet_dropdim.experiment.folder import Experiment
from espnet_dropdim.experiment.weights import load_strictly
from espnet_dropdim.nets.rnn.stream_model import StreamModel
from espnet_dropdim.support.devices import advice_on_memory
from espnet_dropdim.support.errors import UserError, check_names
from espnet_dropdim.support.files import locked
from espnet_dropdim.support.processes import fork_data_loaders
from espnet_dropdim.tasks import NOISE_KEYS, can_host
from espnet_dropdim.training.data import adapt_loader
from espnet_dropdim.training.initial_weights import check_vocabularies
from espnet_dropdim.training.objective import build_objective
from espnet_dropdim.training.ranks import ALONE, Place, current_place, joined, start_ranks
from espnet_dropdim.training.streams import StreamFactory
from espnet_dropdim.training.trainer import Trainer, derive_seed


class _WithOurTrainer:
    trainer = Trainer
    stock_model: type

    @classmethod
    def get_parser(cls) -> argparse.ArgumentParser:
        parser = super().get_parser()  # type: ignore[misc]
        parser.set_defaults(model_conf={})
        return parser

    @classmethod
    def build_model(cls, args: argparse.Namespace) -> Any:
        if getattr(args, "model", None) in (None, "espnet", "mt", "lm"):
            options = inspect.signature(cls.stock_model).parameters
            check_names(args.model_conf, options, "model_conf key")
            # These compare subwords as if they were words, under teacher forcing.
            ranked = {
                f"report_{figure.partition('_')[0]}"
                for _, figure, _ in [*args.best_model_criterion, args.early_stopping_criterion]
            }
            off = [name for name in options if name.startswith("report_") and name not in ranked]
            args.model_conf = dict.fromkeys(off, False) | args.model_conf
        for side in ("encoder", "decoder"):
            noises = set(NOISE_KEYS) & set(getattr(args, f"{side}_conf", ()))
            if noises and not (name := str(getattr(args, side))).startswith("dropdim_"):
                ours = f"dropdim_{name if can_host(name, noises) else 'transformer'}"
                raise UserError(f"{side}_conf.{noises.pop()} needs `{side}: {ours}`, not {name}")
        model = build_model(super().build_model, args)  # type: ignore[misc]
        if args.scaled_embed_init:
            for module in model.modules():
                if isinstance(module, torch.nn.Embedding):
                    torch.nn.init.normal_(module.weight, std=module.embedding_dim**-0.5)
        import_user_noises(model)
        if args.init_encoder:
            load_strictly(model.encoder, Path(args.init_encoder), prefix="encoder.")
        return model

    @classmethod
    def build_optimizers(cls, args: argparse.Namespace, model: Any) -> Any:
        """Adam in one pass over the weights, unless the config chooses its kernel."""
        if args.optim in ("adam", "adamw") and "foreach" not in args.optim_conf:
            args = argparse.Namespace(**vars(args) | {"optim_conf": {"fused": True} | args.optim_conf})
        return super().build_optimizers(args, model)  # type: ignore[misc]

    @classmethod
    def build_iter_factory(cls, args: argparse.Namespace, *rest: Any, **options: Any) -> Any:
        """ESPnet shuffles with `seed + epoch`, so neighbouring seeds would share their orders."""
        args = argparse.Namespace(**vars(args) | {"seed": derive_seed(args.seed, 0)})
        factory = super().build_iter_factory(args, *rest, **options)  # type: ignore[misc]
        return factory if isinstance(factory, StreamFactory) else adapt_loader(factory, args, current_place())


class DropDimASRTask(_WithOurTrainer):
    stock_model = ESPnetASRModel


class DropDimMTTask(_WithOurTrainer):
    stock_model = ESPnetMTModel


class DropDimSTTask(_WithOurTrainer):
    stock_model = ESPnetSTModel

    @classmethod
    def build_model(cls, args: argparse.Namespace) -> Any:
        if args.src_token_list is None:  # ESPnet needs one even where no loss uses it
            args.src_token_list, args.src_token_type, args.src_bpemodel = (
                args.token_list,
                args.token_type,
                args.bpemodel,
            )
        return super().build_model(args)


class DropDimLMTask(_WithOurTrainer):
    """With `iterator_type: task`, the text is read as contiguous streams and the state is carried over."""

    stock_model = ESPnetLanguageModel

    @classmethod
    def get_parser(cls) -> argparse.ArgumentParser:
        parser = super().get_parser()
        parser.add_argument("--window", type=int, default=30, help="Tokens that a stream's gradient reaches back")
        return parser

    @classmethod
    def build_model(cls, args: argparse.Namespace) -> Any:
        model = super().build_model(args)
        return StreamModel(model.lm, len(args.token_list)) if args.iterator_type == "task" else model

    @classmethod
    def build_task_iter_factory(cls, args: argparse.Namespace, iter_options: Any, mode: str) -> StreamFactory:
        return StreamFactory(args, iter_options, current_place())


class _TrainingTasks(dict[str, Any]):
    """Each of the classes above joined with ESPnet's task, which is imported only when it is asked for."""

    def __missing__(self, name: str) -> type:
        ours = {"asr": DropDimASRTask, "mt": DropDimMTTask, "st": DropDimSTTask, "lm": DropDimLMTask}[name]
        self[name] = type(ours.__name__, (ours, tasks.espnet_task(name)), {})
        return self[name]


TRAINING_TASKS = _TrainingTasks()


def check_config(task: str, config: Mapping[str, Any]) -> None:
    """Build the model and the optimiser around a made-up vocabulary, to find a mistake before there is any data."""
    espnet_task, tokens = TRAINING_TASKS[task], ["<blank>", "<unk>", "<sos/eos>"]
    args = parse_args(espnet_task.get_parser(), [], config)
    check_options(args)
    skip_options(args)
    args.token_list, args.src_token_list, args.normalize = tokens, tokens, None
    model = espnet_task.build_model(args)
    build_objective(model, consistency=args.consistency)
    espnet_task.build_optimizers(args, model)


def _train_as(task: str, args: argparse.Namespace, place: Place) -> None:
    size = "batch_bins" if args.batch_type in ("length", "numel") else "batch_size"
    advice = f"lower {size} (now {getattr(args, size)}) and raise accum_grad by the same factor, or use more GPUs"
    if place.rank:
        logging.basicConfig(level="ERROR")
    lock = locked(Path(args.output_dir, ".train.lock"), busy=f"another process is training in {args.output_dir}")
    with nullcontext() if place.rank else lock, joined(args, place), tempfile.TemporaryDirectory() as scratch:
        # ESPnet would overwrite config.yaml in place, in every rank, before the trainer could refuse to resume.
        told = ALONE | {"ngpu": min(args.ngpu, 1), "output_dir": scratch}
        told |= {} if args.ngpu else {"cudnn_enabled": False}  # asking cuDNN's version fails on a card that it lacks
        withheld = {name: getattr(args, name) for name in told}
        defaults = {action.dest: action.default for action in TRAINING_TASKS[task].get_parser()._actions}
        with advice_on_memory(advice):
            TRAINING_TASKS[task].main(
                argparse.Namespace(**vars(args) | told, withheld=withheld, flag_defaults=defaults)
            )


def train(task: str, cmd: Sequence[str] | None = None, config: Mapping[str, Any] | None = None) -> None:
    """Train as `espnet2.bin.<task>_train` would, given its flags `cmd` or the same settings as a mapping."""
    fork_data_loaders()
    espnet_task = TRAINING_TASKS[task]
    args = parse_args(espnet_task.get_parser(), cmd, config)
    if args.print_config or args.output_dir is None:
        espnet_task.main(args)  # ESPnet prints the config, or what is missing
        return
    check_options(args)
    skip_options(args)
    check_data_files([*args.train_data_path_and_name_and_type, *args.valid_data_path_and_name_and_type])
    has_begun = Experiment(Path(args.output_dir)).checkpoint.exists()
    if args.collect_stats or args.dry_run:
        if has_begun:
            raise UserError(f"{args.output_dir} holds a run, whose config.yaml would be lost; use another --output_dir")
        espnet_task.main(args)
        return
    if not has_begun:
        check_vocabularies(vars(args))
    logging.basicConfig(level=args.log_level, format="%(asctime)s %(levelname)s: %(message)s")
    start_ranks(partial(_train_as, task), args)
