"""A vector in CLIP's joint space for each region (section 3.2.2)."""

import math
from collections.abc import Mapping, Sequence

import torch
from torch import Tensor, nn

from ...encoders import ClipEncoder
from ...layers.common import to_tokens
from ...layers.regions import attention_pool, pool_regions
from .stages import ClipStages


def pool_batch(maps: Tensor, boxes: Sequence[Tensor], size: int) -> Tensor:
    """[regions, C, size, size], from maps [B, C, H, W] and each image's boxes from 0 to 1."""
    pooled = [pool_regions(x, b, size) for x, b in zip(maps, boxes, strict=True)]
    return torch.cat(pooled).permute(0, 3, 1, 2)


class RegionEncoder(nn.Module):
    """RoIAlign, then CLIP's attention pool.

    Args:
        shared: pool from ``res5``, which the backbone computed once for the whole image. Otherwise
            pool from ``res4`` and run ``layer4`` on each region, as published.
    """

    def __init__(self, clip: ClipEncoder, shared: bool, freeze_at: int) -> None:
        super().__init__()
        self.shared = shared
        self.stages = ClipStages(
            clip, ["attnpool"] if shared else ["layer4", "attnpool"], freeze_at
        )
        self.size = math.isqrt(len(clip.model.visual.attnpool.positional_embedding) - 1)

    def forward(self, features: Mapping[str, Tensor], boxes: Sequence[Tensor]) -> Tensor:
        if self.shared:
            regions = pool_batch(features["res5"], boxes, self.size)
        else:
            regions = self.stages["layer4"](pool_batch(features["res4"], boxes, 2 * self.size))
        return attention_pool(self.stages["attnpool"], to_tokens(regions)).float()
