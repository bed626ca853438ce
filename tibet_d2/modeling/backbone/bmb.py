"""The Bridge Mamba Block (eqs. 17-28), on two maps [B, width, H, W] of one size."""

import torch.nn.functional as F
from torch import Tensor, nn

from ...layers.common import depthwise, to_map, to_tokens, zero_init
from ...layers.mamba import SelectiveSSM


class BridgeMambaBlock(nn.Module):
    """Fuses DINO's map ``x`` with SPC's map ``y``. It starts as their mean."""

    def __init__(self, width: int, state: int, norm: bool = False) -> None:
        super().__init__()
        self.x_norm = nn.LayerNorm(width)
        self.x_in = nn.Linear(width, width)
        self.x_conv = depthwise(width)
        self.x_ssm = SelectiveSSM(width, state, norm=norm)
        self.x_ssm_norm = nn.LayerNorm(width)
        self.x_gate = nn.Linear(width, width)
        self.x_out = zero_init(nn.Linear(width, width))

        self.y_norm = nn.LayerNorm(width)
        self.y_linear = zero_init(nn.Linear(width, width))
        self.y_conv = zero_init(depthwise(width))
        self.y_gate = zero_init(nn.Linear(width, width))

        self.x_align = zero_init(depthwise(width))
        self.y_align = zero_init(depthwise(width))
        self.ssm = SelectiveSSM(width, state, norm=norm)

    def forward(self, x: Tensor, y: Tensor) -> Tensor:
        size = x.shape[-2:]

        def convolve(conv: nn.Module, tokens: Tensor) -> Tensor:
            return to_tokens(conv(to_map(tokens, size)))

        x, y = to_tokens(x), to_tokens(y)
        h = self.x_norm(x)  # eq. 17
        scanned = self.x_ssm_norm(self.x_ssm(F.silu(convolve(self.x_conv, self.x_in(h)))))  # eq. 18
        x = self.x_out(scanned * F.silu(self.x_gate(h))) + x  # eqs. 20-21

        h = self.y_norm(y)  # eq. 22
        y = self.y_linear(h) + convolve(self.y_conv, h) + F.silu(self.y_gate(h)) + y  # eqs. 23-24

        g1, g2 = convolve(self.x_align, x), convolve(self.y_align, y)  # eq. 25
        gate = self.ssm(g1 * g2 + g1 + g2).sigmoid()  # eqs. 26-27
        return to_map(gate * (x + y), size)  # eq. 28
