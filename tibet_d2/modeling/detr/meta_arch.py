"""The Mamba-fusion detector: backbone, dense head, query selection and decoder."""

import random
from collections.abc import Sequence
from typing import Any

import torch
from detectron2.config import CfgNode, configurable
from detectron2.modeling import META_ARCH_REGISTRY
from detectron2.structures import Instances
from torch import Tensor

from ...data.catalog import count_species
from ...layers.common import per_image, resize
from ..backbone.adapter import MambaFusionBackbone
from ..backbone.fusion import STRIDES
from ..frozen import Inputs, frozen_features, stack_maps
from ..heads.box_heads import EdgeBoxHead, FFNBoxHead
from ..heads.boxes import Target, tidy
from ..heads.class_losses import CrossEntropy, Varifocal
from ..heads.dense_head import DenseHead, dense_losses
from ..heads.instances import detections, extent, to_target
from ..trained import TrainedModule
from .criterion import Criterion
from .decoder import Decoder
from .matcher import HungarianMatcher
from .queries import PADDING, QuerySelector

CLASS_LOSSES: dict[str, type] = {"varifocal": Varifocal, "cross_entropy": CrossEntropy}


@META_ARCH_REGISTRY.register()
class MambaFusionDETR(TrainedModule):
    """Takes and gives Detectron2's usual dicts. Each image is resized to a square of ``size``.

    An input may also hold ``"frozen"``, its features from :meth:`encode`. Beside ``"instances"``,
    an output holds ``"dense_instances"``: the detections that the decoder started from.

    Args:
        train_sizes: sides, of which each training batch takes one at random.
    """

    @configurable
    def __init__(
        self,
        *,
        backbone: MambaFusionBackbone,
        dense_head: DenseHead,
        select_queries: QuerySelector,
        decoder: Decoder,
        criterion: Criterion,
        size: int,
        train_sizes: Sequence[int],
        nms_threshold: float,
        max_detections: int,
    ) -> None:
        super().__init__()
        self.backbone, self.dense_head, self.decoder = backbone, dense_head, decoder
        self.select_queries, self.criterion = select_queries, criterion
        self.size, self.train_sizes = size, train_sizes
        self.nms_threshold, self.max_detections = nms_threshold, max_detections

    @classmethod
    def from_config(cls, cfg: CfgNode) -> dict[str, Any]:
        options, width, size = cfg.MODEL.DETR, cfg.MODEL.FUSION.WIDTH, cfg.INPUT.SIZE
        classes = count_species(cfg)
        edges = options.BOX_HEAD == "edges"
        class_loss = CLASS_LOSSES[options.CLASS_LOSS]
        matcher = HungarianMatcher(options.CLASS_WEIGHT, options.L1_WEIGHT, options.GIOU_WEIGHT)
        smallest, largest = (round(size * s / 32) for s in cfg.INPUT.AUGMENT.MULTI_SCALE)
        return {
            "backbone": MambaFusionBackbone(cfg),
            "dense_head": DenseHead(width, classes, [stride / size for stride in STRIDES]),
            "select_queries": QuerySelector(
                options.MIN_QUERIES,
                options.MAX_QUERIES,
                options.QUERY_THRESH,
                options.DENOISING_QUERIES,
            ),
            "decoder": Decoder(
                width=width,
                heads=options.HEADS,
                ffn_width=options.FFN_WIDTH,
                layers=options.LAYERS,
                classes=classes,
                box_head=EdgeBoxHead(width, options.EDGE_PIXELS) if edges else FFNBoxHead(width),
            ),
            "criterion": Criterion(matcher, class_loss(), options.EDGE_WEIGHT),
            "size": size,
            "train_sizes": [32 * n for n in range(smallest, largest + 1)],
            "nms_threshold": options.NMS_THRESH_TEST,
            "max_detections": cfg.TEST.DETECTIONS_PER_IMAGE,
        }

    @property
    def device(self) -> torch.device:
        return self.backbone.pixels.mean.device

    def encode(self, inputs: Inputs) -> list[list[Tensor]]:
        """The frozen encoders' features of each input."""
        maps = self.backbone.encode(self._images(inputs, self.size))
        return [list(features) for features in zip(*maps, strict=True)]

    def forward(self, inputs: Inputs) -> dict[str, Tensor] | list[dict[str, Instances]]:
        self.check_weights()
        size = random.choice(self.train_sizes) if self.training else self.size
        frozen = stack_maps(frozen_features(inputs, self.encode), self.device)
        images = self._images(inputs, size)
        streams = self.backbone.fusion(images, frozen)
        dense = self.dense_head(streams.x3)
        targets = [self._target(x["instances"]) for x in inputs] if self.training else None
        queries = self.select_queries(dense, targets)
        predictions = self.decoder(streams, queries, dense.logits, images)
        if targets is not None:
            return dense_losses(dense, targets) | self.criterion(predictions, queries, targets)

        real = queries.group != PADDING
        counts, last = real.sum(1).tolist(), predictions[-1]
        scores = per_image(self.criterion.classes.scores(last.logits), counts)
        boxes = per_image(tidy(last.refinement.boxes), counts)
        results = []
        for i, x in enumerate(inputs):
            shape = x.get("height", x["image"].shape[1]), x.get("width", x["image"].shape[2])
            tokens = queries.tokens[i, real[i]]
            first = dense.logits[i, tokens].sigmoid(), dense.boxes[i, tokens]
            results.append(
                {
                    "instances": self._instances(scores[i], boxes[i], shape),
                    "dense_instances": self._instances(*first, shape),
                }
            )
        return results

    def _images(self, inputs: Inputs, size: int) -> Tensor:
        pixels = (x["image"].to(self.device)[None].float() for x in inputs)
        return self.backbone.pixels.to_rgb(
            torch.cat([resize(x, (size, size), True) for x in pixels])
        )

    def _target(self, instances: Instances) -> Target:
        return to_target(instances.to(self.device), instances.image_size)

    def _instances(self, scores: Tensor, boxes: Tensor, shape: tuple[int, int]) -> Instances:
        pixels = boxes * extent(shape, boxes)
        return detections(scores, pixels, shape, self.nms_threshold, self.max_detections)
