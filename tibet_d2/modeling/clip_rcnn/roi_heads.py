"""CECS-CLIP's second stage: it names each proposal and refines its box (eqs. 14-17)."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from detectron2.config import CfgNode, configurable
from detectron2.layers import ShapeSpec
from detectron2.modeling import ROI_HEADS_REGISTRY, ROIHeads
from detectron2.modeling.box_regression import Box2BoxTransform
from detectron2.structures import Boxes, ImageList, Instances
from torch import Tensor, nn

from ...data.catalog import count_species
from ...layers.common import per_image, zero_init
from ..heads.box_heads import EdgeBoxHead, FFNBoxHead, Refinement
from ..heads.boxes import jitter, tidy
from ..heads.instances import detections, extent
from ..text import load_clip, species_bank
from ..trained import TrainedModule
from .concepts import GAIN, ConceptClassifier, class_loss, contrastive_loss
from .proposals import FINEST
from .regions import RegionEncoder, pool_batch

GRID = 3
REACHES = (0.3, 0.15)
NOISY_COPIES = 8  # of each image's true boxes, in all
NOISE = 0.25
DELTAS = Box2BoxTransform(weights=(10, 10, 5, 5))


@ROI_HEADS_REGISTRY.register()
class CECSCLIPROIHeads(ROIHeads, TrainedModule):
    """
    Args:
        box_feature: the map that boxes are refined on, unless the proposals left a finer one.
            CLIP's pooled vector localises badly.
        detail: ``box_feature`` is the trained pyramid's. Edges are then read from it, and it
            helps to name animals that are too small for CLIP's last map.
        background_weight: of the background class, whose text is the zero vector. With 0 there
            is no such class, and a proposal's own score says whether it is an animal.
        box_trust: the share of its refinement that a proposal with full ``trust`` forgoes.
        calibrate: lower the score of a refined box whose edges are uncertain.
    """

    num_classes: int
    label_and_sample_proposals: Callable[..., list[Instances]]

    @configurable
    def __init__(
        self,
        *,
        region_encoder: RegionEncoder,
        classifier: ConceptClassifier,
        box_feature: str,
        box_channels: int,
        width: int,
        detail: bool,
        background_weight: float,
        box_trust: float,
        calibrate: bool,
        nms_threshold: float,
        max_detections: int,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.region_encoder, self.classifier = region_encoder, classifier
        self.box_feature, self.box_trust = box_feature, box_trust
        self.background_weight, self.calibrate = background_weight, calibrate
        self.nms_threshold, self.max_detections = nms_threshold, max_detections
        self.query = nn.Sequential(nn.Linear(GRID**2 * box_channels, width), nn.LayerNorm(width))
        self.box_head = EdgeBoxHead(width) if detail else FFNBoxHead(width)
        self.reaches = REACHES if detail else REACHES[:1]
        self.hint = zero_init(nn.Linear(width, classifier.bank.shape[1])) if detail else None

    @classmethod
    def from_config(cls, cfg: CfgNode, input_shape: Mapping[str, ShapeSpec]) -> dict[str, Any]:
        options, classes = cfg.MODEL.CECS, count_species(cfg)
        clip, box_feature = load_clip(cfg), "p3" if options.DETAIL else "res4"
        return super().from_config(cfg) | {
            "num_classes": classes,
            "proposal_append_gt": False,  # noisy copies stand in for them
            "classifier": ConceptClassifier(species_bank(cfg, clip), options.CEM, options.SCALING),
            "region_encoder": RegionEncoder(
                clip, options.REGION_ENCODER == "shared", cfg.MODEL.BACKBONE.FREEZE_AT
            ),
            "box_feature": box_feature,
            "box_channels": input_shape[box_feature].channels,
            "width": options.WIDTH,
            "detail": options.DETAIL,
            "background_weight": options.BACKGROUND_WEIGHT,
            "box_trust": options.BOX_TRUST,
            "calibrate": options.CALIBRATE,
            "nms_threshold": cfg.MODEL.ROI_HEADS.NMS_THRESH_TEST,
            "max_detections": cfg.TEST.DETECTIONS_PER_IMAGE,
        }

    def forward(
        self,
        images: ImageList,
        features: Mapping[str, Tensor],
        proposals: list[Instances],
        targets: list[Instances] | None = None,
    ) -> tuple[list[Instances], dict[str, Tensor]]:
        self.check_weights()
        if self.training:
            assert targets is not None
            proposals = list(map(_with_noisy_truth, proposals, targets))
            proposals = self.label_and_sample_proposals(proposals, targets)
        scale = extent(images.tensor.shape, proposals[0].proposal_boxes.tensor)
        boxes = [tidy(x.proposal_boxes.tensor / scale) for x in proposals]
        own = features.get(FINEST, features[self.box_feature])
        query = self.query(pool_batch(own, boxes, GRID).flatten(1)).float()
        logits = self._name(self.region_encoder(features, boxes), query)
        steps = self._refine(own, boxes, query)
        if self.training:
            return proposals, self._losses(logits, steps, proposals, scale)

        counts, last, results = [len(x) for x in boxes], steps[-1][1], []
        scores = per_image(logits.softmax(-1)[:, :-1], counts)
        refined = per_image(tidy(last.boxes) * scale, counts)
        certain = (
            last.edges.certainty()
            if last.edges and self.calibrate
            else torch.ones_like(logits[:, 0])
        )
        for x, score, pixels, quality in zip(
            proposals, scores, refined, per_image(certain, counts), strict=True
        ):
            if not self.background_weight:
                score = score * x.objectness_logits.sigmoid()[:, None]
            trust = self.box_trust * x.trust if x.has("trust") else torch.zeros_like(quality)
            pixels = pixels.lerp(x.proposal_boxes.tensor, trust[:, None])
            score = score * (trust + (1 - trust) * quality)[:, None]
            results.append(
                detections(score, pixels, x.image_size, self.nms_threshold, self.max_detections)
            )
        return results, {}

    def _name(self, regions: Tensor, query: Tensor) -> Tensor:
        """Logits of each species, and then of the background."""
        if self.hint is not None:
            regions = F.normalize(regions) + GAIN * self.hint(query) / math.sqrt(regions.shape[1])
        return F.pad(self.classifier(regions), (0, 1), value=0 if self.background_weight else -1e4)

    def _refine(
        self, own: Tensor, boxes: list[Tensor], query: Tensor
    ) -> list[tuple[Tensor, Refinement]]:
        """Each pass's boxes, and what it made of them."""
        sources, counts = self.box_head.prepare(own), [len(x) for x in boxes]
        start, steps = torch.cat(boxes), []
        for reach in self.reaches:
            refinement = self.box_head(query, start, counts, sources, reach)
            steps.append((start, refinement))
            start, query = tidy(refinement.boxes.detach()), refinement.query
        return steps

    def _losses(
        self,
        logits: Tensor,
        steps: Sequence[tuple[Tensor, Refinement]],
        proposals: Sequence[Instances],
        scale: Tensor,
    ) -> dict[str, Tensor]:
        classes = torch.cat([x.gt_classes for x in proposals])
        animal = classes < self.num_classes
        truth = Boxes.cat(
            [x.gt_boxes if x.has("gt_boxes") else x.proposal_boxes for x in proposals]
        )
        wanted, count = tidy(truth.tensor / scale), len(steps) * animal.sum().clamp(min=1)
        losses = {
            "loss_contrastive": contrastive_loss(logits[animal], classes[animal]),
            "loss_class": class_loss(logits, classes, self.background_weight),
        }
        for start, (boxes, _, edges) in steps:
            made, needed = (DELTAS.get_deltas(start[animal], x[animal]) for x in (boxes, wanted))
            terms = {"loss_box": F.smooth_l1_loss(made, needed, reduction="sum")}
            if edges is not None:
                terms["loss_edges"] = edges.loss(wanted)[animal].sum() / 4
            losses |= {name: losses.get(name, 0) + x / count for name, x in terms.items()}
        return losses


def _with_noisy_truth(proposals: Instances, target: Instances) -> Instances:
    """Boxes to learn from at every distance, however good or bad the proposals are."""
    truth = target.gt_boxes.tensor
    copies = truth.repeat(max(1, NOISY_COPIES // max(len(truth), 1)), 1)
    noisy = Boxes(jitter(copies, NOISE * torch.rand_like(copies[:, :1])))
    boxes = Boxes.cat([proposals.proposal_boxes, noisy])
    return Instances(proposals.image_size, proposal_boxes=boxes)
