"""The options that our trainer adds, and those that it lacks."""

import argparse
import importlib.util
import math

from espnet2.utils.types import str2bool

from espnet_dropdim.support.errors import Problems
from espnet_dropdim.support.precision import PRECISIONS

UNSUPPORTED = (
    "create_graph_in_tensorboard",
    "ddp_comm_hook",
    "grad_noise",
    "nbest_averaging_interval",
    "no_forward_run",
    "num_att_plot",
    "sharded_ddp",
    "use_adapter",
    "use_deepspeed",
    "use_wandb",
)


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
    group.add_argument("--dist_timeout", type=int, default=300, help="Seconds that a rank waits for the others")
    parser.set_defaults(num_att_plot=0, use_tensorboard=False)
    # ESPnet reads these two from torch's global state, which an earlier training in this process has changed.
    parser.set_defaults(cudnn_enabled=True, cudnn_benchmark=False)


def check_options(args: argparse.Namespace) -> None:
    problems = Problems()
    for name in UNSUPPORTED:
        if getattr(args, name, None):
            problems.add(name, "espnet_dropdim's trainer lacks this option; leave it out")
    if args.dist_launcher == "mpi":
        problems.add("dist_launcher", "espnet_dropdim's trainer starts under Slurm or torchrun, not under MPI")
    if args.train_dtype == "float16":
        problems.add("train_dtype", "float16 weights do not train; use --precision float16")
    if args.use_tensorboard and not importlib.util.find_spec("tensorboard"):
        problems.add("use_tensorboard", "needs `pip install tensorboard`")
    for name in ("max_epoch", "accum_grad", "batch_size", "dist_timeout", "window"):
        if getattr(args, name, 1) < 1:
            problems.add(name, f"must be 1 or more, not {getattr(args, name)}")
    if not 0 <= args.consistency < math.inf:
        problems.add("consistency", f"must be a weight, 0 or more, not {args.consistency}")
    if min(args.keep_nbest_models, default=0) < 1:
        problems.add("keep_nbest_models", "must be 1 or more")
    if not 0 <= args.model_conf.get("lsm_weight", 0) < 1:
        problems.add("model_conf.lsm_weight", f"must be in [0, 1), not {args.model_conf['lsm_weight']}")
    problems.raise_any()
