"""Overlapping tiles of a large image, and one box for each animal that they show."""

import math
from collections.abc import Sequence

import numpy as np

from ..data.boxes import area, common, iou

Window = tuple[int, int, int, int]

SMALLEST = 64
OVERLAP = 0.2  # of a tile's side, at least
AT_THE_EDGE = 0.01  # of a tile's side
SAME_IOU = 0.5
INSIDE = 0.8


def windows(width: int, height: int, tile: int | None) -> list[Window]:
    """The whole image, and then its tiles."""

    def starts(length: int, tile: int) -> list[int]:
        steps = math.ceil(max(length - tile, 0) / (tile * (1 - OVERLAP)))
        return [round(i * (length - tile) / max(steps, 1)) for i in range(steps + 1)]

    if tile is None or max(width, height) <= tile:
        return [(0, 0, width, height)]
    return [(0, 0, width, height)] + [
        (x, y, min(x + tile, width), min(y + tile, height))
        for y in starts(height, tile)
        for x in starts(width, tile)
    ]


def merge_windows(found: Sequence[np.ndarray], where: Sequence[Window]) -> np.ndarray:
    """From the detections in each of :func:`windows`, from 0 to 1, to the image's, in its pixels.

    Two boxes are one animal if they agree wherever both windows can see. Two from one window never
    are, which keeps neighbours apart.
    """
    merged = np.concatenate(found)
    source = np.arange(len(found)).repeat([len(x) for x in found])
    views, boxes = np.array(where, np.float32)[source], merged["box"]
    sides = np.tile(views[:, 2:] - views[:, :2], 2)
    boxes[:] = boxes * sides + np.tile(views[:, :2], 2)
    if len(found) == 1:
        return merged
    cut = ((abs(boxes - views) < AT_THE_EDGE * sides) & (views != where[0])).any(1)

    free = ~_blurred(boxes, source == 0, (source > 0) & ~cut)
    # A tile's view of a whole animal is the best, then the whole image's, and then the pieces.
    rank = np.where(cut, 0, np.where(source == 0, 2, 4)) + merged["score"]
    scores, classes, kept = merged["score"], merged["class"], list[int]()
    for leader in np.argsort(-rank, kind="stable").tolist():
        if not free[leader]:
            continue
        members = [leader]
        for member in members:  # it grows, since a piece may reach only the next piece
            free[members] = False
            if member != leader and not cut[leader]:
                break
            members += _partners(
                member, boxes, views, source, free & ~np.isin(source, source[members])
            )
        if cut[leader]:
            boxes[leader] = _span(boxes[members])
            holders = [i for i in kept if classes[i] == classes[leader] and source[i] == 0]
            if (_inside(boxes[leader], boxes[holders]) > INSIDE).any():
                continue  # a part of an animal that only the whole image shows whole
        scores[leader] = scores[members].max()
        kept.append(leader)
    return merged[sorted(kept, key=lambda i: -scores[i])]


def _span(boxes: np.ndarray) -> np.ndarray:
    return np.concatenate([boxes[:, :2].min(0), boxes[:, 2:].max(0)])


def _inside(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return area(common(a, b)) / area(a).clip(1e-9)


def _partners(
    box: int, boxes: np.ndarray, views: np.ndarray, source: np.ndarray, free: np.ndarray
) -> list[int]:
    """From each other window, the box that agrees best with ``box``."""
    near = np.flatnonzero(free & (area(common(boxes[box], boxes)) > 0))
    both = common(views[box], views[near])
    agreement, best = iou(common(boxes[box], both), common(boxes[near], both)), dict[int, int]()
    for i in np.argsort(-agreement)[: (agreement > SAME_IOU).sum()]:
        best.setdefault(int(source[near[i]]), int(near[i]))
    return list(best.values())


def _blurred(boxes: np.ndarray, coarse: np.ndarray, sharp: np.ndarray) -> np.ndarray:
    """The whole image's boxes that tiles fill with several animals."""
    blurred, parts = np.zeros_like(coarse), boxes[sharp]
    for i in np.flatnonzero(coarse):
        within = parts[_inside(parts, boxes[i]) > INSIDE]
        blurred[i] = len(within) and iou(_span(within), boxes[i]) > SAME_IOU
    return blurred
