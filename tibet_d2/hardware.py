"""The device and precision that suit this machine."""

import ctypes
import platform

import torch

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_MMAP_MAX = -1, -3, -4


def best_device() -> str:
    return "cuda" if torch.cuda.is_available() else "cpu"


def configure_malloc(reuse_freed_memory: bool) -> None:
    """Choose how glibc treats large tensors in this process.

    Args:
        reuse_freed_memory: keep them in the heap, since page faults otherwise take about 20% of a
            CPU training step. Otherwise unmap each, which prevents fragmentation.
    """
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_MAX, 0 if reuse_freed_memory else 2**16)
        libc.mallopt(_M_MMAP_THRESHOLD, 2**21)
        libc.mallopt(_M_TRIM_THRESHOLD, 2**30 if reuse_freed_memory else 2**26)


def has_fast_bf16(device: torch.device) -> bool:
    """Without instructions of its own, bf16 is several times slower than fp32."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    wide = device.type == "cpu" and torch.backends.cpu.get_cpu_capability() == "AVX512"
    return wide and torch.cpu._is_avx512_bf16_supported()


def choose_precision(device: str, precision: str) -> str:
    if precision == "auto":
        return "bf16" if has_fast_bf16(torch.device(device)) else "fp32"
    return precision


def autocast(device: str, precision: str) -> torch.autocast:
    enabled = choose_precision(device, precision) == "bf16"
    return torch.autocast(torch.device(device).type, torch.bfloat16, enabled)
