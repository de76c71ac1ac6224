"""Whether torch can use this machine's GPU, and setting up the CPU where it is used instead."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager

import torch

from espnet_dropdim.support.errors import OutOfGpuMemory, UserError
from espnet_dropdim.support.heap import keep_freed_memory

V100_ADVICE = "a V100 needs the cu126 builds of torch and torchaudio, which `DROPDIM_GPU=v100 ./run.sh doctor` installs"


def has_kernels(capability: tuple[int, int], builds: str) -> bool:
    """Compiled kernels ("sm") run within their own generation, and PTX ("compute") on any later card."""
    found = [(kind, (int(a), int(b))) for kind, a, b in re.findall(r"(sm|compute)_(\d+)(\d)", builds)]
    return any(built <= capability and (built[0] == capability[0] or kind == "compute") for kind, built in found)


def gpu_problem(index: int = 0) -> str | None:
    """Why torch cannot compute on this GPU, or None where it can."""
    if not torch.cuda.is_available():
        return "torch sees no GPU"
    if index >= (count := torch.cuda.device_count()):
        return f"torch sees only {count} GPU{'s' * (count > 1)}"
    (major, minor), builds = torch.cuda.get_device_capability(index), " ".join(torch.cuda.get_arch_list())
    if "sm_" in builds and not has_kernels((major, minor), builds):
        advice = f" ({V100_ADVICE})" if (major, minor) == (7, 0) else ""
        return f"torch {torch.__version__} has no kernels for this GPU, sm_{major}{minor}{advice}"
    return None


def choose_device(ngpu: int, first: int = 0) -> str:
    """The device's name, once the `ngpu` cards from number `first` on are checked."""
    for index in range(first, first + ngpu):
        if problem := gpu_problem(index):
            raise UserError(f"GPU {index} is needed, but {problem}; lower --ngpu, where 0 is the CPU")
    return "cuda" if ngpu else "cpu"


def tune_process_for_cpu() -> None:
    """For our own commands only, since it lasts for the rest of the process.

    oneDNN compiles a kernel for each shape, and by default keeps too few of them for an epoch's batches.
    """
    os.environ.setdefault("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "16384")
    keep_freed_memory()


def prepare_device(ngpu: int, first: int = 0) -> str:
    """As `choose_device`, and sets this process up for that device."""
    device = choose_device(ngpu, first)
    if ngpu:
        torch.cuda.set_device(first)
        torch.backends.cuda.enable_cudnn_sdp(False)  # cuDNN's attention is compiled anew for each shape of a batch
    else:
        tune_process_for_cpu()
    return device


@contextmanager
def advice_on_memory(advice: str) -> Iterator[None]:
    try:
        yield
    except torch.OutOfMemoryError:
        raise OutOfGpuMemory(f"the GPU ran out of memory; {advice}") from None
