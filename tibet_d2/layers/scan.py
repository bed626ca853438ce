"""The selective scan (eq. 19, discretised as in Mamba), and the choice of its back end.

    h[t] = exp(delta[t] A) h[t - 1] + delta[t] u[t] B[t]
    y[t] = h[t] . C[t]

``u``, ``delta`` and ``y`` are [batch, length, channels], ``A`` is [channels, state], and ``B``
and ``C`` are [batch, length, state]. ``delta`` is positive and ``A`` negative.
"""

import math
from functools import cache
from importlib import import_module

import torch
import torch.nn.functional as F
from torch import Tensor

from .scan_cpu import scan_numba

MAMBA_SSM_STATES = 256  # the most that its kernel takes


def selective_scan(u: Tensor, delta: Tensor, A: Tensor, B: Tensor, C: Tensor) -> Tensor:
    """Scan in fp32 with the fastest back end for the tensors' device."""
    if u.device.type == "cpu" and not torch.jit.is_tracing():
        scan = scan_numba
    elif u.is_cuda and A.shape[1] <= MAMBA_SSM_STATES and has_mamba_ssm():
        scan = scan_mamba_ssm
    else:
        scan = scan_pytorch
    return scan(u.float(), delta.float(), A.float(), B.float(), C.float()).to(u.dtype)


@cache
def has_mamba_ssm() -> bool:
    """It can be installed without its kernel, or with one built for another PyTorch."""
    try:
        for name in ("selective_scan_cuda", "mamba_ssm.ops.selective_scan_interface"):
            import_module(name)
    except ImportError:
        return False
    return True


def scan_reference(u: Tensor, delta: Tensor, A: Tensor, B: Tensor, C: Tensor) -> Tensor:
    """The recurrence as written, one step at a time. Every back end is held equal to it."""
    h = u.new_zeros(len(u), *A.shape)
    y = []
    for u_t, delta_t, B_t, C_t in zip(*(x.unbind(1) for x in (u, delta, B, C)), strict=True):
        h = (delta_t[..., None] * A).exp() * h + (delta_t * u_t)[..., None] * B_t[:, None]
        y.append((h * C_t[:, None]).sum(-1))
    return torch.stack(y, dim=1)


def scan_mamba_ssm(u: Tensor, delta: Tensor, A: Tensor, B: Tensor, C: Tensor) -> Tensor:
    """mamba-ssm's CUDA kernel, which wants the length last and one dtype throughout."""
    from mamba_ssm.ops.selective_scan_interface import selective_scan_fn

    u, delta, B, C = (x.transpose(1, 2).contiguous() for x in (u, delta, B, C))
    return selective_scan_fn(u, delta, A, B, C).transpose(1, 2)


def scan_pytorch(u: Tensor, delta: Tensor, A: Tensor, B: Tensor, C: Tensor) -> Tensor:
    """For any device. Scans sqrt(length) chunks side by side, so that it launches few kernels."""
    length = int(u.shape[1])
    chunk = math.isqrt(length)
    u, delta, B, C = (
        F.pad(x, (0, 0, 0, -length % chunk)).unflatten(1, (-1, chunk)) for x in (u, delta, B, C)
    )
    # The channels go last: they are many, so every product vectorises along them.
    u, delta, A, B, C = u[:, :, :, None], delta[:, :, :, None], A.T, B[..., None], C[:, :, :, None]
    # As if each chunk began with an empty state:
    within = _accumulate((delta * A).exp(), delta * u * B, dim=2)
    since_start = (delta.cumsum(2) * A).exp()
    at_end = _accumulate(since_start[:, :, -1], within[:, :, -1], dim=1)
    at_start = torch.cat([torch.zeros_like(at_end[:, :1]), at_end[:, :-1]], dim=1)
    h = within + since_start * at_start[:, :, None]
    with torch.autocast(u.device.type, enabled=False):
        return (C @ h)[:, :, :, 0].flatten(1, 2)[:, :length]


def _accumulate(decay: Tensor, drive: Tensor, dim: int) -> Tensor:
    """Every state of ``h[t] = decay[t] h[t - 1] + drive[t]`` along ``dim``."""
    states = [drive.new_zeros(())]
    for decay_t, drive_t in zip(decay.unbind(dim), drive.unbind(dim), strict=True):
        states.append(drive_t + decay_t * states[-1])
    return torch.stack(states[1:], dim)
