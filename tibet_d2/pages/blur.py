"""Anonymizing people in the images that we write."""

import math
from collections.abc import Iterable, Sequence

from PIL import Image

MARGIN = 0.1  # of a box's side, added on each side, since a box may cut through a head
CELL_COUNT = 6  # along a box's longer side


def blur_boxes(image: Image.Image, boxes: Iterable[Sequence[float]]) -> Image.Image:
    """Blur ``boxes``, as normalized xyxy, in place, and return ``image``.

    Each region is reduced to a few cells and enlarged again, which deconvolution cannot undo.
    """
    for left, top, right, bottom in boxes:
        dx, dy = MARGIN * (right - left), MARGIN * (bottom - top)
        x0, x1 = _to_pixel_range(left - dx, right + dx, image.width)
        y0, y1 = _to_pixel_range(top - dy, bottom + dy, image.height)
        width, height = x1 - x0, y1 - y0
        if min(width, height) > 0:
            scale = CELL_COUNT / max(width, height)
            grid = max(1, round(scale * width)), max(1, round(scale * height))
            cells = image.resize(grid, Image.Resampling.BOX, (x0, y0, x1, y1))
            image.paste(cells.resize((width, height), Image.Resampling.BILINEAR), (x0, y0))
    return image


def _to_pixel_range(low: float, high: float, length: int) -> tuple[int, int]:
    return max(0, math.floor(low * length)), min(length, math.ceil(high * length))
