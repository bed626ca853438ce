"""Two looks at a photo by a detector that has only seen well-lit colour photos.

Camera traps give infrared frames, flash-burnt ones, and animals that fill the view. So the second
look is smaller, and in evened light. So is the first, if it has no colour to lose.
Images are RGB [3, H, W], from 0 to 1.
"""

import torch
import torch.nn.functional as F
from torch import Tensor
from torchvision.ops import box_iou, nms

from ...encoders import PretrainedDetector
from ...layers.common import resize
from ..heads.boxes import tidy

SECOND_SIZE = 4 / 7
COLOURLESS = 0.015
FAINTEST = 0.005
DISTINCT_IOU, SAME_IOU = 0.6, 0.5
# DETR calls some strange animals teddy bears or kites. This alone never passes a usual threshold.
OTHER_THINGS = 0.2
CELL, CELLS = 32, 5  # light is evened over squares of CELLS x CELLS cells
GREY, CONTRAST, NOISE, SHADING = 0.45, 0.18, 0.04, 0.3


def colourfulness(image: Tensor) -> float:
    """What brightness does not explain of the colours, so that a pink infrared cast has none."""
    pixels = F.adaptive_avg_pool2d(image, 64)[:, 6:-6].flatten(1).T.cpu().double()  # no banners
    powers = pixels.mean(1, keepdim=True) ** torch.arange(3)
    return float((pixels - powers @ torch.linalg.lstsq(powers, pixels).solution).std())


def even_light(image: Tensor) -> Tensor:
    """In grey, with about the same brightness and contrast everywhere."""

    def blur(x: Tensor) -> Tensor:
        cells = F.adaptive_avg_pool2d(x, (-(-x.shape[2] // CELL), -(-x.shape[3] // CELL)))
        cells = F.avg_pool2d(cells, CELLS, 1, CELLS // 2, count_include_pad=False)
        return resize(cells, x.shape[-2:])

    grey = image.mean(0)[None, None]
    detail = grey - (light := blur(grey))
    detail = CONTRAST * detail / (blur(detail**2).sqrt() + NOISE)
    return (GREY + SHADING * (light - GREY) + detail).clamp(0, 1)[0].expand(3, -1, -1)


def look_twice(detector: PretrainedDetector, image: Tensor) -> tuple[Tensor, Tensor]:
    """Boxes, and the two looks' mean belief in each of ``KINDS``."""
    size = [CELL * max(1, round(SECOND_SIZE * side / CELL)) for side in image.shape[1:]]
    first = even_light(image) if colourfulness(image) < COLOURLESS else image
    second = even_light(resize(image[None], size, antialias=True)[0])
    (boxes, ours), (others, theirs) = (_look(detector, x) for x in (first, second))

    if not len(boxes) or not len(others):
        return torch.cat([boxes, others]), torch.cat([ours, theirs]) / 2
    same = box_iou(boxes, others) > SAME_IOU
    # Each box of the second look supports only the surest that it overlaps.
    sureness, partner = ((same & (same.cumsum(0) == 1)) * theirs.amax(1)).max(1)
    # The larger look draws better edges, unless it hardly sees the animal.
    boxes = boxes.lerp(others[partner], (1 - ours.amax(1) / sureness).clamp(min=0)[:, None])
    ours, new = ours + theirs[partner] * (sureness > 0)[:, None], ~same.any(0)
    return _distinct(torch.cat([boxes, others[new]]), torch.cat([ours, theirs[new]]) / 2)


def _look(detector: PretrainedDetector, image: Tensor) -> tuple[Tensor, Tensor]:
    found = detector(image)
    kinds = found.kinds.clone()
    kinds[:, 0] += OTHER_THINGS * (found.anything - found.kinds.sum(1))
    return _distinct(tidy(found.boxes), kinds)


def _distinct(boxes: Tensor, kinds: Tensor) -> tuple[Tensor, Tensor]:
    """The surest first."""
    keep = nms(boxes, kinds.amax(1), DISTINCT_IOU)
    keep = keep[kinds[keep].amax(1) > FAINTEST]
    return boxes[keep], kinds[keep]
