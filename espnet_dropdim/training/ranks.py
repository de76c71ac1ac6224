"""Training in several processes: one per rank, each told its place by torchrun's environment variables."""

import argparse
import datetime
import os
import re
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial

import torch
import torch.distributed as dist
from torch import Tensor

from espnet_dropdim.support.config import Config
from espnet_dropdim.support.devices import choose_device, prepare_device
from espnet_dropdim.support.errors import Stopped, UserError
from espnet_dropdim.support.processes import run_together

# What ESPnet is told in a rank. To it each is a lone process, since we start the group and share out the batches.
ALONE = {"dist_world_size": 1, "dist_launcher": None, "multiprocessing_distributed": False}


@dataclass(frozen=True)
class Place:
    rank: int = 0
    world: int = 1
    local_rank: int = 0


def current_place() -> Place:
    return Place(dist.get_rank(), dist.get_world_size()) if dist.is_initialized() else Place()


def summed(values: Tensor) -> Tensor:
    """Over the ranks."""
    if dist.is_initialized():
        dist.all_reduce(values)
    return values


def gathered(own: Config) -> list[Config]:
    """Each rank's, in their order."""
    everyones = [own] * current_place().world
    if dist.is_initialized():
        dist.all_gather_object(everyones, own)
    return everyones


def _given(flag: int | None, variable: str) -> int | None:
    return flag if flag is not None else int(os.environ[variable]) if variable in os.environ else None


def _as_rank(work: Callable[[argparse.Namespace, Place], None], args: argparse.Namespace) -> None:
    if threads := os.environ.get("OMP_NUM_THREADS"):
        torch.set_num_threads(int(threads))
    work(args, Place(*(int(os.environ[name]) for name in ("RANK", "WORLD_SIZE", "LOCAL_RANK"))))


def _run_ranks(
    work: Callable[[argparse.Namespace, Place], None], args: argparse.Namespace, node: int, nodes: int, here: int
) -> None:
    shared = {"WORLD_SIZE": str(nodes * here), "OMP_NUM_THREADS": str(max(1, torch.get_num_threads() // here))}
    with tempfile.TemporaryDirectory() as scratch:
        if nodes == 1:  # nothing need listen on the network
            args = argparse.Namespace(**vars(args) | {"dist_init_method": f"file://{scratch}/ranks"})
            shared |= {name: os.environ.get(name, "lo") for name in ("GLOO_SOCKET_IFNAME", "NCCL_SOCKET_IFNAME")}
        places = [{"RANK": str(node * here + local), "LOCAL_RANK": str(local)} for local in range(here)]
        works = [(partial(_as_rank, work, args), shared | place) for place in places]
        run_together(works, [f"rank {place['RANK']}" for place in places])


def start_ranks(work: Callable[[argparse.Namespace, Place], None], args: argparse.Namespace) -> None:
    """Do `work` as the rank that this process is, or start this machine's ranks. The flags mean what ESPnet's do."""
    if "LOCAL_RANK" in os.environ and "RANK" in os.environ and args.dist_rank is None:
        return _as_rank(work, args)
    slurm = args.dist_launcher == "slurm"
    nodes = _given(args.dist_world_size, "SLURM_NTASKS" if slurm else "WORLD_SIZE") or 1
    node, here = _given(args.dist_rank, "SLURM_PROCID" if slurm else "RANK"), max(args.ngpu, 1)
    if node is None and nodes > 1:
        if args.ngpu:
            raise UserError(f"dist_world_size is {nodes} machines, so each needs its --dist_rank")
        nodes, here = 1, nodes
    node = node or 0
    if not 0 <= node < nodes:
        raise UserError(f"dist_rank must be from 0 to {nodes - 1}, not {node}")
    if here == 1:
        return work(args, Place(node, nodes, args.local_rank or 0))

    choose_device(args.ngpu)  # a card that will not do is refused once. This process takes none of them
    while True:
        try:
            return _run_ranks(work, args, node, nodes, here)
        except Stopped:  # by a signal that this program outlives, as a Slurm job does SIGTERM
            args = argparse.Namespace(**vars(args) | {"resume": True})


@contextmanager
def joined(args: argparse.Namespace, place: Place) -> Iterator[None]:
    """Take this rank's device and join the others. One that is missing or lost ends the block with a message."""
    prepare_device(min(args.ngpu, 1), place.local_rank)
    if place.world == 1:
        yield
        return
    method = args.dist_init_method
    if method == "env://" and "TORCHELASTIC_RUN_ID" not in os.environ:
        address = args.dist_master_addr or os.environ.get("MASTER_ADDR")
        port = args.dist_master_port or os.environ.get("MASTER_PORT")
        if not (address and port):
            raise UserError("several machines need --dist_master_addr and --dist_master_port, or --dist_init_method")
        method = f"tcp://{address}:{port}"
    backend, timeout = args.dist_backend if args.ngpu else "gloo", datetime.timedelta(seconds=args.dist_timeout)
    try:
        dist.init_process_group(backend, method, timeout, place.world, place.rank)
    except RuntimeError as error:
        raise UserError(
            f"not all {place.world} ranks joined at {method} within {args.dist_timeout} s (--dist_timeout): "
            f"{str(error).splitlines()[0]}"
        ) from None
    try:
        yield
    except RuntimeError as error:
        if not (isinstance(error, dist.DistError) or re.search("gloo|NCCL", str(error))):
            raise
        raise UserError(
            f"another rank died or stopped answering; the same command resumes the run: {str(error).splitlines()[0]}"
        ) from None
    dist.destroy_process_group()
