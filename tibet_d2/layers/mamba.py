"""Mamba-1 (eq. 13) and its bare state-space model (eqs. 18, 27), on [batch, length, channels]."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from .scan import selective_scan


class SelectiveSSM(nn.Module):
    """A state-space model whose step, input and output matrices depend on each token.

    Parameter names and initialisation are mamba-ssm's.

    Args:
        norm: the step and the two matrices are of unit size. Otherwise the output grows with the
            fourth power of the input, and runs away in training on long sequences.
    """

    def __init__(
        self, channels: int, state: int = 16, rank: int | None = None, norm: bool = False
    ) -> None:
        super().__init__()
        self.norm = norm
        rank = rank or math.ceil(channels / 16)
        self.splits = [rank, state, state]
        self.x_proj = nn.Linear(channels, sum(self.splits), bias=False)
        self.dt_proj = nn.Linear(rank, channels)
        self.A_log = nn.Parameter(torch.arange(1.0, state + 1).log().repeat(channels, 1))
        self.D = nn.Parameter(torch.ones(channels))
        # Steps start log-uniform in [0.001, 0.1]; the bias is their inverse softplus.
        step = torch.empty(channels).uniform_(math.log(1e-3), math.log(1e-1)).exp()
        self.dt_proj.bias = nn.Parameter(step.expm1().log())

    def forward(self, x: Tensor) -> Tensor:
        parts = self.x_proj(x).split(self.splits, dim=-1)
        step, B, C = map(_unit_size, parts) if self.norm else parts
        delta = F.softplus(self.dt_proj(step))
        y = selective_scan(x, delta, -self.A_log.exp(), B, C)
        return torch.addcmul(y, x, self.D.to(x.dtype))


def _unit_size(x: Tensor) -> Tensor:
    """``F.rms_norm``, which does not export."""
    return x * (x.square().mean(-1, keepdim=True) + 1e-6).rsqrt()


class Mamba(SelectiveSSM):
    """The state-space model between a causal convolution and a gate."""

    def __init__(
        self, width: int, state: int = 16, expand: int = 2, kernel: int = 4, norm: bool = False
    ) -> None:
        inner = width * expand
        super().__init__(inner, state, math.ceil(width / 16), norm)
        self.in_proj = nn.Linear(width, 2 * inner, bias=False)
        self.conv1d = nn.Conv1d(inner, inner, kernel, groups=inner)
        self.out_proj = nn.Linear(inner, width, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        x, gate = self.in_proj(x).chunk(2, dim=-1)
        # As a channels-last 2-D convolution, the sequence is never transposed in memory.
        past = F.pad(x, (0, 0, self.conv1d.kernel_size[0] - 1, 0))[:, None].permute(0, 3, 1, 2)
        x = F.conv2d(past, self.conv1d.weight[:, :, None], self.conv1d.bias, groups=x.shape[-1])
        x = F.silu(x.flatten(2).transpose(1, 2))
        return self.out_proj(super().forward(x) * F.silu(gate))
