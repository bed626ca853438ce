"""Frozen features, which an input may carry under ``"frozen"`` so that they are computed once."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

Inputs = Sequence[dict[str, Any]]


def frozen_features(
    inputs: Inputs, encode: Callable[[Inputs], list[list[Tensor]]]
) -> list[list[Tensor]]:
    """Each input's own, or else what ``encode`` gives for it."""
    missing = [x for x in inputs if "frozen" not in x]
    fresh = iter(encode(missing) if missing else ())
    return [x["frozen"] if "frozen" in x else next(fresh) for x in inputs]


def stack_maps(images: Sequence[Sequence[Tensor]], device: torch.device) -> list[Tensor]:
    """Each level's maps [C, H, W] as one channels-last batch, padded below and to the right."""
    if len(images) == 1:
        return [x[None].to(device, torch.float32) for x in images[0]]
    levels = []
    for maps in zip(*images, strict=True):
        channels, height, width = map(max, zip(*(x.shape for x in maps), strict=True))
        batch = torch.zeros(len(maps), height, width, channels, device=device).movedim(-1, 1)
        for slot, x in zip(batch, maps, strict=True):
            slot[:, : x.shape[1], : x.shape[2]] = x
        levels.append(batch)
    return levels
