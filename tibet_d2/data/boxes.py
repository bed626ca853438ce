"""Geometry of NumPy boxes [..., 4], as corners. Leading dimensions broadcast."""

import numpy as np


def area(boxes: np.ndarray) -> np.ndarray:
    return (boxes[..., 2:] - boxes[..., :2]).prod(-1)


def common(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Their intersection, which has no area if they are apart."""
    low = np.maximum(a[..., :2], b[..., :2])
    return np.concatenate([low, np.minimum(a[..., 2:], b[..., 2:]).clip(low)], axis=-1)


def iou(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    both = area(common(a, b))
    return both / (area(a) + area(b) - both).clip(1e-12)
