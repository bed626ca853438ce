"""Multi-scale deformable attention (eq. 36), with offsets measured in each query's own box."""

import math
from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from .common import zero_init


def deformable_attention(values: Sequence[Tensor], points: Tensor, weights: Tensor) -> Tensor:
    """Sum bilinear samples of each level's map.

    Args:
        values: for each level, [B, heads x channels, H, W].
        points: [B, Q, heads, levels, K, 2], as x and y from 0 to 1.
        weights: [B, Q, heads, levels, K].

    Returns:
        [B, Q, heads x channels].
    """
    batch, _, heads = weights.shape[:3]
    grids = (2 * points - 1).transpose(1, 2).flatten(0, 1).unbind(2)
    samples = [
        F.grid_sample(value.reshape(batch * heads, -1, *value.shape[2:]), grid, align_corners=False)
        for value, grid in zip(values, grids, strict=True)
    ]
    weights = weights.transpose(1, 2).flatten(0, 1).flatten(2)[:, None]
    summed = (torch.cat(samples, dim=-1) * weights).sum(-1)
    return summed.view(batch, values[0].shape[1], -1).transpose(1, 2)


class DeformableAttention(nn.Module):
    def __init__(self, width: int, heads: int, levels: int, points: int = 4) -> None:
        super().__init__()
        self.shape = (heads, levels, points)
        self.offsets = zero_init(nn.Linear(width, 2 * math.prod(self.shape)))
        self.weights = zero_init(nn.Linear(width, math.prod(self.shape)))
        self.out = nn.Linear(width, width)
        # Each head starts on a ray of its own, from the box's centre out to its border.
        angle = torch.arange(heads) * (2 * math.pi / heads)
        ray = torch.stack([angle.cos(), angle.sin()], dim=-1)
        ray = ray / ray.abs().amax(-1, keepdim=True)
        start = ray[:, None, None] * (torch.arange(1, points + 1) / points)[:, None]
        self.offsets.bias = nn.Parameter(start.repeat(1, levels, 1, 1).flatten())

    def forward(self, query: Tensor, boxes: Tensor, values: Sequence[Tensor]) -> Tensor:
        """``query`` is [B, Q, width], and ``boxes`` [B, Q, 4] holds corners from 0 to 1."""
        low, high = boxes[:, :, None, None, None].chunk(2, dim=-1)
        offsets = self.offsets(query).unflatten(-1, (*self.shape, 2))
        weights = self.weights(query).unflatten(-1, (self.shape[0], -1)).float().softmax(-1)
        points = (low + high) / 2 + offsets * (high - low) / 2
        return self.out(deformable_attention(values, points, weights.unflatten(-1, self.shape[1:])))
