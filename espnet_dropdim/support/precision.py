"""The number format that a device computes in."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import torch

from espnet_dropdim.support.errors import UserError

PRECISIONS = ("auto", "float32", "bfloat16", "float16")


def _has_bfloat16(device: torch.device) -> bool:
    """In hardware. torch also reports bfloat16 as supported where it is emulated, as on a V100."""
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device) >= (8, 0)
    capabilities = torch.cpu.get_capabilities()
    return any(capabilities.get(name) for name in ("avx512_bf16", "amx_bf16"))


def choose_precision(name: str, device: torch.device) -> torch.dtype:
    """The autocast type. float16 needs loss scaling, and float32 means no autocast."""
    if name == "float16" and device.type != "cuda":
        raise UserError("precision float16 needs a GPU; on a CPU the legal values are auto, float32 and bfloat16")
    if name != "auto":
        return getattr(torch, name)
    if _has_bfloat16(device):
        return torch.bfloat16
    return torch.float16 if device.type == "cuda" else torch.float32


def onednn_has_bfloat16() -> bool:
    """In hardware or emulated, which needs AVX-512."""
    return torch.backends.mkldnn.is_available() and torch.ops.mkldnn._is_mkldnn_bf16_supported()


@contextmanager
def autocast(device: torch.device, dtype: torch.dtype) -> Iterator[None]:
    with torch.autocast(device.type, dtype, enabled=dtype != torch.float32), ExitStack() as stack:
        if device.type == "cpu" and dtype == torch.bfloat16 and not onednn_has_bfloat16():
            # torch would still hand an LSTM to oneDNN, which then fails.
            stack.enter_context(torch.backends.mkldnn.flags(enabled=False, allow_tf32=None))
        yield
