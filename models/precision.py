"""Which device and number format the dense part runs in."""

from typing import Protocol, runtime_checkable

import torch

from ..features.errors import UsageError
from .config import Precision


@runtime_checkable
class Freezable(Protocol):
    """An architecture that scores faster once it knows that its weights are final."""

    def freeze(self, dtype: torch.dtype) -> None:
        """From now on it is not moved, trained or saved, and its products run in `dtype`."""


def choose_device(name: str | torch.device = "auto") -> torch.device:
    """`auto` is the current GPU if there is one."""
    has_gpu = torch.cuda.is_available()
    device = torch.device(("cuda" if has_gpu else "cpu") if name == "auto" else name)
    if device.type != "cuda":
        return device
    if not has_gpu:
        raise UsageError('The device is "cuda", but PyTorch finds no GPU. Set it to "cpu".')
    return torch.device("cuda", torch.cuda.current_device()) if device.index is None else device


def uses_bf16(precision: Precision, device: torch.device) -> bool:
    """`auto` asks for bf16 instructions, because emulated bf16 is slower than fp32."""
    if precision != "auto":
        return precision == "bf16"
    if device.type == "cuda":
        return bool(torch.cuda.is_bf16_supported(including_emulation=False))
    capabilities = torch.cpu.get_capabilities()
    return bool(capabilities.get("avx512_bf16") or capabilities.get("amx_bf16"))


def autocast(device: torch.device, bf16: bool) -> torch.autocast:
    """Parameters stay fp32; matrix products inside run in bf16 if asked."""
    return torch.autocast(device.type, torch.bfloat16, enabled=bf16)
