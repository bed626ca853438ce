"""The Focus Mamba Block (eqs. 11-16), on tokens [B, N, width]."""

import torch
from torch import Tensor, nn

from ...layers.common import MLP, Attention
from ...layers.mamba import Mamba


class FocusMambaBlock(nn.Module):
    """One direction: refines ``anchor`` with what a scan carries over from ``guide``."""

    def __init__(self, width: int, heads: int, state: int, expand: int, norm: bool = False) -> None:
        super().__init__()
        self.attention = Attention(width, heads)
        self.norm = nn.LayerNorm(width)
        self.mamba = Mamba(width, state, expand, norm=norm)
        self.mlp = MLP(width, width, width, silent=True)

    def forward(self, anchor: Tensor, guide: Tensor) -> Tensor:
        refined = anchor + self.attention(anchor, anchor, anchor)  # eq. 11
        sequence = torch.cat([refined, guide, refined], dim=1)  # eq. 12
        scanned = self.mamba(self.norm(sequence))  # eq. 13
        left, _, right = scanned.split([anchor.shape[1], guide.shape[1], anchor.shape[1]], dim=1)
        return anchor + self.mlp(left + right)  # eqs. 15-16
