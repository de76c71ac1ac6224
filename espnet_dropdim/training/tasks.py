"""ESPnet's ASR, MT and ST tasks with our trainer."""

import argparse
import inspect
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
from espnet2.asr.espnet_model import ESPnetASRModel
from espnet2.mt.espnet_model import ESPnetMTModel
from espnet2.st.espnet_model import ESPnetSTModel
from espnet2.tasks.asr import ASRTask
from espnet2.tasks.mt import MTTask
from espnet2.tasks.st import STTask

from espnet_dropdim.devices import prepare_device
from espnet_dropdim.errors import UserError, check_names
from espnet_dropdim.files import locked
from espnet_dropdim.inputs import check_data_files, parse_args
from espnet_dropdim.nets.models import build_model
from espnet_dropdim.training.checkpoints import check_resumable
from espnet_dropdim.training.options import check_options
from espnet_dropdim.training.trainer import Trainer, derive_seed
from espnet_dropdim.weights import load_strictly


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
        if getattr(args, "model", None) in (None, "espnet", "mt"):
            options = inspect.signature(cls.stock_model).parameters
            check_names(args.model_conf, options, "model_conf key")
            # These compare subwords as if they were words, under teacher forcing, and need more packages.
            args.model_conf = {name: False for name in options if name.startswith("report_")} | args.model_conf
        for side in ("encoder", "decoder"):
            noises = {"after_residual", "in_attention"} & set(getattr(args, f"{side}_conf"))
            if noises and getattr(args, side) != "dropdim_transformer":
                raise UserError(
                    f"{side}_conf.{noises.pop()} needs `{side}: dropdim_transformer`, not {getattr(args, side)}"
                )
        model = build_model(super().build_model, args)  # type: ignore[misc]
        if args.scaled_embed_init:
            for module in model.modules():
                if isinstance(module, torch.nn.Embedding):
                    torch.nn.init.normal_(module.weight, std=module.embedding_dim**-0.5)
        if args.init_encoder:
            load_strictly(model.encoder, Path(args.init_encoder), prefix="encoder.")
        check_resumable(args)  # here the token lists have been read, and config.yaml is not yet overwritten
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
        return super().build_iter_factory(args, *rest, **options)  # type: ignore[misc]


class DropDimASRTask(_WithOurTrainer, ASRTask):
    stock_model = ESPnetASRModel


class DropDimMTTask(_WithOurTrainer, MTTask):
    stock_model = ESPnetMTModel


class DropDimSTTask(_WithOurTrainer, STTask):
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


TRAINING_TASKS: dict[str, Any] = {"asr": DropDimASRTask, "mt": DropDimMTTask, "st": DropDimSTTask}


def check_config(task: str, config: Mapping[str, Any]) -> None:
    """Build the model and the optimiser around a made-up vocabulary, to find a mistake before there is any data."""
    espnet_task, tokens = TRAINING_TASKS[task], ["<blank>", "<unk>", "<sos/eos>"]
    args = parse_args(espnet_task.get_parser(), [], config)
    check_options(args)
    args.token_list, args.src_token_list, args.normalize = tokens, tokens, None
    espnet_task.build_optimizers(args, espnet_task.build_model(args))


def train(task: str, cmd: Sequence[str] | None = None, config: Mapping[str, Any] | None = None) -> None:
    """Train as `espnet2.bin.<task>_train` would, given its flags `cmd` or the same settings as a mapping."""
    espnet_task = TRAINING_TASKS[task]
    args = parse_args(espnet_task.get_parser(), cmd, config)
    if args.print_config or args.output_dir is None:
        espnet_task.main(args)  # ESPnet prints the config, or what is missing
        return
    check_options(args)
    prepare_device(args.ngpu)
    check_data_files([*args.train_data_path_and_name_and_type, *args.valid_data_path_and_name_and_type])
    with locked(Path(args.output_dir, ".train.lock"), busy=f"another process is training in {args.output_dir}"):
        espnet_task.main(args)
