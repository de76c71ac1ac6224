"""The number format that a device computes in."""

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


def autocast(device: torch.device, dtype: torch.dtype) -> torch.autocast:
    return torch.autocast(device.type, dtype, enabled=dtype != torch.float32)
