"""Whether torch can use this machine's GPU, and setting up the CPU where it is used instead."""

import ctypes
import platform
import re

import torch

from espnet_dropdim.errors import UserError

_M_TRIM_THRESHOLD, _M_MMAP_MAX = -1, -4


def gpu_problem() -> str | None:
    """Why torch cannot compute on a GPU here, or None where it can."""
    if not torch.cuda.is_available():
        return "torch sees no GPU"
    major, minor = torch.cuda.get_device_capability()
    builds = re.findall(r"(sm|compute)_(\d+)(\d)", " ".join(torch.cuda.get_arch_list()))
    # Compiled kernels run within their own generation, and PTX ("compute") on any later card.
    if builds and not any(
        (int(a), int(b)) <= (major, minor) and (int(a) == major or k == "compute") for k, a, b in builds
    ):
        advice = " (for a V100, install a cu126 build)" if (major, minor) == (7, 0) else ""
        return f"torch {torch.__version__} has no kernels for this GPU, sm_{major}{minor}{advice}"
    return None


def prepare_device(ngpu: int) -> str:
    """The device's name.

    On a CPU, glibc is told to reuse large blocks for the rest of the process. By default it maps each
    large tensor afresh, and the page faults can take as long as the arithmetic.
    """
    if ngpu:
        if problem := gpu_problem():
            raise UserError(f"ngpu is {ngpu}, but {problem}; --ngpu 0 uses the CPU")
        return "cuda"
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_MAX, 0)
        libc.mallopt(_M_TRIM_THRESHOLD, 2**31 - 1)
    return "cpu"
