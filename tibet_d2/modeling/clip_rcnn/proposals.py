"""Proposals from a frozen pretrained detector, beside trained ones for animals it does not know."""

from collections import Counter, defaultdict
from collections.abc import Mapping, MutableMapping, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from detectron2.config import CfgNode, configurable
from detectron2.layers import ShapeSpec
from detectron2.modeling import PROPOSAL_GENERATOR_REGISTRY
from detectron2.structures import Boxes, ImageList, Instances
from torch import Tensor, nn
from torchvision.ops import box_iou, nms

from ...encoders.detector import Borrowed, PretrainedDetector
from ...errors import UserError
from ...layers.common import MLP
from ...layers.pyramid import Pyramid
from ...layers.regions import pool_regions
from ..frozen import stack_maps
from ..heads.boxes import Target, tidy
from ..heads.class_losses import Varifocal
from ..heads.dense_head import DenseHead, dense_losses
from ..heads.instances import extent, to_target
from ..pixels import HostPixels

BORROWED = "borrowed"  # the key, among the features, of what the detector gave before
FINEST = "finest"  # and of the map that is left there for the ROI heads
DISTINCT_IOU = 0.7
SAME_ANIMAL_IOU = 0.5
TIGHT_IOU = 0.75
SURE = 0.5
LOGIT_SCALE = 0.35  # DETR's surest logits are near 8, and the IoU that scores learn is near 0.9


@PROPOSAL_GENERATOR_REGISTRY.register()
class PretrainedProposals(nn.Module):
    """Each proposal has ``objectness_logits``, and ``trust``: how sure the detector is of its box.

    The borrowed boxes' scores start as the detector's belief in any animal, and are then learned.
    A dense head on the backbone's pyramid adds boxes wherever no borrowed one is sure.

    Args:
        strides: of the pyramid's maps, by name.
        borrow_maps: join the detector's own maps to the pyramid. They are finer than CLIP's, were
            trained to localise, and cost nothing more to compute.
        calibrate: count how many labelled animals have a sure, tight box from the detector, and
            believe it only that far. It is sure of some fish too, and draws them badly.
    """

    record: Tensor | None

    @configurable
    def __init__(
        self,
        *,
        detector: PretrainedDetector,
        pixels: HostPixels,
        strides: Mapping[str, int],
        width: int,
        borrow_maps: bool,
        calibrate: bool,
        count: int,
        min_score: float,
    ) -> None:
        super().__init__()
        self.detector, self.pixels, self.strides = detector, pixels, strides
        self.count, self.min_score = count, min_score
        self.register_buffer("record", torch.ones(2) if calibrate else None)  # fitted, and all
        self.pyramid = None
        if borrow_maps:
            channels = Counter(detector.map_channels) + Counter(
                dict.fromkeys(strides.values(), width)
            )
            self.pyramid = Pyramid([channels[stride] for stride in sorted(channels)], width, 1)
        self.dense_head = DenseHead(width, 1)
        self.rescore = MLP(detector.channels + 4 * width + 2, width, 1, silent=True)

    @classmethod
    def from_config(cls, cfg: CfgNode, input_shape: Mapping[str, ShapeSpec]) -> dict[str, Any]:
        levels = [name for name in ("p3", "p4", "p5") if name in input_shape]
        if not levels:
            raise UserError("PretrainedProposals needs a feature pyramid: MODEL.CECS.DETAIL True")
        return {
            "detector": PretrainedDetector(cfg.MODEL.PROPOSALS.NAME, cfg.MODEL.PROPOSALS.REVISION),
            "pixels": HostPixels(cfg),
            "strides": {name: input_shape[name].stride for name in levels},
            "width": input_shape[levels[0]].channels,
            "borrow_maps": cfg.MODEL.PROPOSALS.MAPS,
            "calibrate": cfg.MODEL.CECS.CALIBRATE,
            "count": cfg.MODEL.PROPOSALS.COUNT,
            "min_score": cfg.MODEL.PROPOSALS.MIN_SCORE,
        }

    def forward(
        self,
        images: ImageList,
        features: MutableMapping[str, Any],
        gt_instances: Sequence[Instances] | None = None,
    ) -> tuple[list[Instances], dict[str, Tensor]]:
        padded = images.tensor.shape
        borrowed = features.get(BORROWED) or [
            self.borrow(self.pixels(x[None, :, :height, :width])[0])
            for x, (height, width) in zip(images.tensor, images.image_sizes, strict=True)
        ]
        maps = self._maps(features, [lent for _, lent in borrowed], padded)
        features[FINEST], dense = maps[0], self.dense_head(maps)
        labelled = gt_instances if self.training and gt_instances else ()
        targets, proposals, rescored = [to_target(x, padded) for x in labelled], [], []
        for i, (height, width) in enumerate(images.image_sizes):
            found = borrowed[i][0]
            to_pixels = extent(padded, found.boxes)
            found = found._replace(
                boxes=tidy(found.boxes) * extent((height, width), to_pixels) / to_pixels
            )
            distinct = nms(found.boxes, found.anything, DISTINCT_IOU)
            found = Borrowed(*(x[distinct] for x in found))
            if targets:
                self._keep_record(found, targets[i].boxes)
            rescored.append((found.boxes, self._rescore(found, maps[0][i])))
            boxes, logits, trust = self._merge(
                *rescored[-1], found.kinds[:, 0], dense.boxes[i], dense.logits[i, :, 0]
            )
            fields = {"objectness_logits": logits, "trust": trust}
            proposals.append(
                Instances((height, width), proposal_boxes=Boxes(boxes * to_pixels), **fields)
            )
        if not self.training:
            return proposals, {}
        targets = [Target(boxes, torch.zeros_like(classes)) for boxes, classes in targets]
        losses = [_score_loss(*pair, t.boxes) for pair, t in zip(rescored, targets, strict=True)]
        animals = max(sum(len(t.boxes) for t in targets), 1)
        borrowed = torch.stack(losses).sum() / animals
        return proposals, dense_losses(dense, targets) | {"loss_borrowed": borrowed}

    def borrow(self, rgb: Tensor) -> tuple[Borrowed, list[Tensor]]:
        """All that is frozen, for one image [3, H, W]."""
        return self.detector.with_maps(rgb) if self.pyramid else (self.detector(rgb), [])

    def _maps(
        self, features: Mapping[str, Tensor], lent: Sequence[list[Tensor]], padded: Sequence[int]
    ) -> list[Tensor]:
        own = {stride: features[name] for name, stride in self.strides.items()}
        if self.pyramid is None:
            return list(own.values())
        levels = defaultdict(list, {stride: [x] for stride, x in own.items()})
        stacked = stack_maps(lent, next(iter(own.values())).device)
        for stride, x in zip(self.detector.map_channels, stacked, strict=True):
            size = own[stride].shape if stride in own else [side // stride for side in padded]
            levels[stride].append(F.pad(x, (0, size[-1] - x.shape[-1], 0, size[-2] - x.shape[-2])))
        return self.pyramid([torch.cat(levels[stride], dim=1) for stride in sorted(levels)])

    def _rescore(self, found: Borrowed, fine: Tensor) -> Tensor:
        beliefs = LOGIT_SCALE * torch.stack([found.kinds[:, 0], found.anything], 1).logit(1e-5)
        seen = pool_regions(fine, found.boxes, 2).flatten(1)
        correction = self.rescore(torch.cat([found.states, seen, beliefs], dim=1))[:, 0]
        # Doubt keeps its own scale, or every idle query would start as a proposal.
        return beliefs[:, 0].minimum(beliefs[:, 0] / LOGIT_SCALE) + correction

    @torch.no_grad()
    def _merge(
        self, boxes: Tensor, logits: Tensor, trust: Tensor, own_boxes: Tensor, own_logits: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        own = (own_logits.sigmoid() > self.min_score).nonzero()[:, 0]
        own = own[nms(own_boxes[own], own_logits[own], DISTINCT_IOU)]
        fit = 1 if self.record is None else self.record[0] / self.record[1]
        scores, trust = logits.sigmoid(), fit * trust
        # On the photos that it has learned, the dense head rivals the detector; on others, not.
        same = box_iou(own_boxes[own], boxes) > SAME_ANIMAL_IOU
        taken = (same * trust * (scores > SURE)).amax(1)
        scores = torch.cat([fit * scores, (1 - taken) * own_logits[own].sigmoid()])
        boxes = torch.cat([boxes, own_boxes[own]])
        trust = torch.cat([trust, torch.zeros_like(own_logits[own])])
        likely = (scores > self.min_score).sum()
        keep = scores.argsort(descending=True)[: likely.clamp(1, self.count)]
        return boxes[keep], scores[keep].logit(1e-7), trust[keep]

    @torch.no_grad()
    def _keep_record(self, found: Borrowed, truth: Tensor) -> None:
        if self.record is not None:
            fitted = (box_iou(truth, found.boxes[found.kinds[:, 0] > SURE]) > TIGHT_IOU).any(1)
            self.record += torch.stack([fitted, torch.ones_like(fitted)]).sum(1)


def _score_loss(boxes: Tensor, logits: Tensor, truth: Tensor) -> Tensor:
    """Each animal's best box learns its IoU. Its duplicates, which NMS removes, learn nothing."""
    positive, iou = torch.zeros_like(logits, dtype=torch.bool), torch.zeros_like(logits)
    if len(truth):
        overlaps = box_iou(boxes, truth)
        iou = overlaps.amax(1)
        positive[(logits.detach().sigmoid().sqrt()[:, None] * overlaps**6).argmax(0)] = True
    near = iou > SAME_ANIMAL_IOU
    return (
        Varifocal().loss(logits[:, None], (positive & near)[:, None], iou)[positive | ~near].sum()
    )
