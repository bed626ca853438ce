"""Between Detectron2's ``Instances``, in pixels, and boxes from 0 to 1."""

from collections.abc import Sequence

from detectron2.layers import shapes_to_tensor
from detectron2.structures import Boxes, Instances
from torch import Tensor
from torchvision.ops import nms

from .boxes import Target, tidy


def extent(size: Sequence[int], like: Tensor) -> Tensor:
    """What scales boxes from 0 to 1 into an image whose height and width end ``size``."""
    return shapes_to_tensor([size[-1], size[-2]] * 2).to(like)


def to_target(instances: Instances, size: Sequence[int]) -> Target:
    boxes = instances.gt_boxes.tensor
    return Target(tidy(boxes / extent(size, boxes)), instances.gt_classes)


def detections(
    scores: Tensor, pixels: Tensor, size: tuple[int, int], nms_threshold: float, at_most: int
) -> Instances:
    """One box for each animal, under its likeliest species. ``scores`` is [boxes, species].

    ``species_scores`` is that species' fraction of the box's scores: its probability, given that
    the box holds one of the species.
    """
    best, classes = scores.max(-1)
    keep = nms(pixels, best, nms_threshold)[:at_most]
    species_scores = best / scores.sum(-1).clamp(min=1e-30)
    return Instances(
        size,
        pred_boxes=Boxes(pixels[keep]),
        scores=best[keep],
        pred_classes=classes[keep],
        species_scores=species_scores[keep],
    )
