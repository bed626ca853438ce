"""The Spatial Pyramid Convolution adapter (eqs. 3-7).

Takes images [B, 3, H, W], and gives maps at strides 8, 16 and 32.
"""

from collections.abc import Sequence

import torch.nn.functional as F
from torch import Tensor, nn

from ...layers.common import ConvBlock, depthwise


class PyramidConv(nn.Module):
    """The sum of eq. 4's depthwise 3x3, 5x5 and 7x7 branches, run as the one 7x7 that it equals."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.branches = nn.ModuleList(depthwise(channels, kernel) for kernel in (3, 5, 7))

    def forward(self, x: Tensor) -> Tensor:
        small, medium, large = (branch.get_parameter("weight") for branch in self.branches)
        weight = F.pad(small, [2] * 4) + F.pad(medium, [1] * 4) + large
        weight = weight.view(len(large), 1, 7, 7)  # export must be told the kernel's shape
        bias = sum(branch.get_parameter("bias") for branch in self.branches)
        return F.conv2d(x, weight, bias, padding=3, groups=x.shape[1])  # type: ignore[arg-type]


class SPCStage(nn.Sequential):
    def __init__(self, inputs: int, hidden: int, outputs: int, pool_stride: int) -> None:
        super().__init__(
            ConvBlock(inputs, hidden, stride=2),
            nn.MaxPool2d(3, pool_stride, padding=1),  # eq. 3
            nn.Conv2d(hidden, hidden, 1),
            PyramidConv(hidden),  # eq. 4
            nn.MaxPool2d(3, pool_stride, padding=1),
            ConvBlock(hidden, outputs),  # eq. 5
        )


class SPCAdapter(nn.Module):
    def __init__(self, widths: Sequence[int]) -> None:
        super().__init__()
        fine, middle, coarse = widths
        self.stages = nn.ModuleList(
            [
                SPCStage(3, fine // 2, fine, pool_stride=2),
                SPCStage(fine, middle, middle, pool_stride=1),
                SPCStage(middle, coarse, coarse, pool_stride=1),
            ]
        )

    def forward(self, x: Tensor) -> list[Tensor]:
        maps = []
        for stage in self.stages:  # eq. 6
            x = stage(x)
            maps.append(x)
        return maps
