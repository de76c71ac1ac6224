"""The options that our trainer adds, and those that it lacks."""

import argparse
import math

from espnet2.utils.types import str2bool

from espnet_dropdim.support.errors import Problems, Unsupported
from espnet_dropdim.support.precision import PRECISIONS
from espnet_dropdim.support.progress import log

# These only add files or plots, so a run is the same without them.
SKIPPED = ("create_graph_in_tensorboard", "nbest_averaging_interval", "num_att_plot", "use_wandb")
# These change what is learnt, or how the devices share the work. Only ESPnet's trainer has them.
UNSUPPORTED = ("ddp_comm_hook", "grad_noise", "no_forward_run", "sharded_ddp", "use_adapter", "use_deepspeed")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("espnet_dropdim")
    group.add_argument("--precision", choices=PRECISIONS, default="auto", help="auto picks the device's fastest")
    group.add_argument(
        "--scaled_embed_init",
        type=str2bool,
        default=False,
        help="Draw embeddings with deviation 1/sqrt(dim) instead of ESPnet's 1, so that short runs learn faster",
    )
    group.add_argument("--compile", type=str2bool, default=False, help="Fuse our layers' kernels with torch.compile")
    group.add_argument(
        "--consistency",
        type=float,
        default=0.0,
        metavar="WEIGHT",
        help="Pass each batch twice with different noise, and add WEIGHT times the divergence between the two outputs",
    )
    group.add_argument("--init_encoder", help="A model file whose encoder, all of it, is this one's start")
    group.add_argument(
        "--checkpoint_minutes",
        type=float,
        default=10.0,
        metavar="N",
        help="How often checkpoint.pth is also written inside an epoch",
    )
    group.add_argument("--dist_timeout", type=int, default=300, help="Seconds that a rank waits for the others")
    parser.set_defaults(num_att_plot=0, use_tensorboard=False)
    # ESPnet reads these two from torch's global state, which an earlier training in this process has changed.
    parser.set_defaults(cudnn_enabled=True, cudnn_benchmark=False)


def skip_options(args: argparse.Namespace) -> None:
    """Switch off the options that change nothing that is learnt, and say so in one line."""
    skipped = [name for name in SKIPPED if getattr(args, name, None)]
    for name in skipped:
        setattr(args, name, type(getattr(args, name))())
    for side in ("encoder", "decoder"):  # ESPnet's Transformer takes this rate, but never drops a layer
        options = dict(getattr(args, f"{side}_conf", {}))
        if getattr(args, side, None) == "dropdim_transformer" and options.pop("layer_drop_rate", None):
            setattr(args, f"{side}_conf", options)
            skipped.append(f"{side}_conf.layer_drop_rate")
    if skipped:
        log.warning("skipping %s, without which the same model is trained", ", ".join(skipped))


def _refuse_what_only_espnet_has(args: argparse.Namespace) -> None:
    lacking = [name for name in UNSUPPORTED if getattr(args, name, None)]
    if args.dist_launcher == "mpi":
        lacking.append("dist_launcher mpi")
    if args.train_dtype == "float16":
        lacking.append("train_dtype float16 (see --precision float16)")
    if args.ngpu > 1 or (args.dist_world_size or 1) > 1:
        if args.iterator_type not in ("sequence", "task"):
            lacking.append(f"iterator_type {args.iterator_type} on several devices")
        if args.shuffle_within_batch:
            lacking.append("shuffle_within_batch on several devices")
    if lacking:
        raise Unsupported("\n".join(f"{name}: espnet_dropdim's trainer lacks this option" for name in lacking))


def check_options(args: argparse.Namespace) -> None:
    _refuse_what_only_espnet_has(args)
    problems = Problems()
    for name in ("max_epoch", "accum_grad", "batch_size", "dist_timeout", "window"):
        if getattr(args, name, 1) < 1:
            problems.add(name, f"must be 1 or more, not {getattr(args, name)}")
    if not 0 <= args.consistency < math.inf:
        problems.add("consistency", f"must be a weight, 0 or more, not {args.consistency}")
    if not args.checkpoint_minutes > 0:
        problems.add("checkpoint_minutes", f"must be above 0, not {args.checkpoint_minutes}")
    if min(args.keep_nbest_models, default=0) < 1:
        problems.add("keep_nbest_models", "must be 1 or more")
    if not 0 <= args.model_conf.get("lsm_weight", 0) < 1:
        problems.add("model_conf.lsm_weight", f"must be in [0, 1), not {args.model_conf['lsm_weight']}")
    problems.raise_any()
