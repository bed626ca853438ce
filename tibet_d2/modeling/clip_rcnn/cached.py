"""Training CECS-CLIP on frozen features that were computed before."""

import random
from collections.abc import Sequence
from typing import Any

import torch
from detectron2.modeling import GeneralizedRCNN
from detectron2.structures import Boxes, ImageList, Instances
from torch import Tensor, nn

from ...encoders.detector import Borrowed
from ..frozen import Inputs, frozen_features, stack_maps
from .backbone import ClipResNet
from .proposals import BORROWED, PretrainedProposals


class CachedRCNN(nn.Module):
    """``GeneralizedRCNN``'s pass, for inputs that may hold their ``"frozen"`` features.

    Encoding is too dear for many views of a photo, so training mirrors the features at random.
    """

    def __init__(self, model: GeneralizedRCNN) -> None:
        super().__init__()
        self.model = model

    @staticmethod
    def fits(model: nn.Module) -> bool:
        return (
            isinstance(model, GeneralizedRCNN)
            and isinstance(model.backbone, ClipResNet)
            and isinstance(model.proposal_generator, PretrainedProposals)
        )

    def encode(self, inputs: Inputs) -> list[list[Tensor]]:
        backbone, encoded = self.model.backbone, []
        for x in inputs:
            rgb = backbone.pixels.to_rgb(x["image"][None])
            found, lent = self.model.proposal_generator.borrow(rgb[0])
            encoded.append([*found, *lent, *(own[0] for own in backbone.encode(rgb))])
        return encoded

    def forward(self, inputs: Inputs) -> dict[str, Tensor] | list[dict[str, Instances]]:
        model, fields = self.model, len(Borrowed._fields)
        generator = model.proposal_generator
        lent = len(generator.detector.map_channels) if generator.pyramid else 0
        borrowed, maps, targets = [], [], []
        for x, frozen in zip(inputs, frozen_features(inputs, self.encode), strict=True):
            sample = Borrowed(*frozen[:fields]), frozen[fields:], x.get("instances")
            mirror = self.training and random.random() < 0.5
            found, both, target = _mirrored(*sample) if mirror else sample
            borrowed.append((found, both[:lent]))
            maps.append(both[lent:])
            targets.append(target)
        features: dict[str, Any] = model.backbone.finish(stack_maps(maps, model.device))
        features[BORROWED] = borrowed
        sizes = [tuple(x["image"].shape[1:]) for x in inputs]
        # From here on only the images' shape is read, not their pixels.
        images = ImageList(torch.empty(len(sizes), 0, *map(max, zip(*sizes, strict=True))), sizes)
        proposals, losses = generator(images, features, targets)
        results, more = model.roi_heads(images, features, proposals, targets)
        return losses | more if self.training else model._postprocess(results, inputs, sizes)


def _mirrored(
    found: Borrowed, maps: Sequence[Tensor], target: Instances
) -> tuple[Borrowed, list[Tensor], Instances]:
    def mirror(boxes: Tensor, width: int) -> Tensor:
        left, top, right, bottom = boxes.unbind(1)
        return torch.stack([width - right, top, width - left, bottom], dim=1)

    truth = Boxes(mirror(target.gt_boxes.tensor, target.image_size[1]))
    return (
        found._replace(boxes=mirror(found.boxes, 1)),
        [x.flip(-1) for x in maps],
        Instances(target.image_size, gt_boxes=truth, gt_classes=target.gt_classes),
    )
