"""From a map [C, H, W] and boxes [N, 4], with corners from 0 to 1, to a vector for each region."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor


def interpolator(positions: Tensor, length: int) -> Tensor:
    """Weights [..., length] that interpolate at ``positions``, with zeros beyond 0 and 1."""
    cells = torch.arange(length).to(positions) + 0.5
    return F.relu(1 - (positions[..., None] * length - cells).abs())


def pool_regions(image: Tensor, boxes: Tensor, size: int) -> Tensor:
    """RoIAlign with 2x2 samples a bin, giving [N, size, size, C].

    It is two matrix products, so its gradient needs no scatter.
    """
    channels, height, width = image.shape
    samples = (torch.arange(2 * size).to(boxes) + 0.5) / (2 * size)
    xs, ys = torch.lerp(boxes[:, :2, None], boxes[:, 2:, None], samples).unbind(1)
    across, down = (
        interpolator(at.clamp(0.5 / n, 1 - 0.5 / n), n).unflatten(1, (size, 2)).mean(2)
        for at, n in ((xs, width), (ys, height))
    )
    rows = down @ image.permute(1, 2, 0).flatten(1)
    return across[:, None] @ rows.unflatten(-1, (width, channels))


def attention_pool(pool: Any, tokens: Tensor) -> Tensor:
    """What open_clip's ``AttentionPool2d`` gives for ``tokens`` [N, L, C], at a 35th of the cost.

    There is one query. So it can go through the key projection in the tokens' place, and the
    tokens can be pooled before the value projection. The keys' bias cancels in the softmax.
    """
    tokens = torch.cat([tokens.mean(1, keepdim=True), tokens], dim=1) + pool.positional_embedding
    query = pool.q_proj(tokens[:, 0]).unflatten(-1, (pool.num_heads, -1))
    keys, values = (p.weight.unflatten(0, query.shape[1:]) for p in (pool.k_proj, pool.v_proj))
    folded = torch.einsum("nhd,hdc->nhc", query * query.shape[-1] ** -0.5, keys)
    pooled = (folded @ tokens.transpose(1, 2)).softmax(-1) @ tokens
    return pool.c_proj(torch.einsum("nhc,hdc->nhd", pooled, values).flatten(1) + pool.v_proj.bias)
