"""Region-text pretraining on unlabelled photos (eqs. 1-3, and the distillation loss)."""

from typing import Any

import torch
from detectron2.config import CfgNode, configurable
from detectron2.modeling import META_ARCH_REGISTRY
from torch import Tensor, nn
from torchvision.ops import nms

from ...data.catalog import species_names
from ...encoders import ClipEncoder, PretrainedDetector
from ...errors import UserError
from ...knowledge.bank import text_bank
from ...knowledge.species import Species, describe
from ...knowledge.vocabulary import ANIMALS, SCENERY
from ..frozen import Inputs, frozen_features, stack_maps
from ..heads.boxes import tidy
from ..heads.instances import extent
from ..text import load_clip
from .backbone import ClipResNet
from .concepts import TEMPERATURE, contrastive_loss, cosines
from .regions import RegionEncoder
from .stages import STAGES, ClipStages

DISTINCT_IOU = 0.5


@META_ARCH_REGISTRY.register()
class RegionTextPretraining(nn.Module):
    """A frozen CLIP teacher names crops; the student learns to say the same from pooled regions.

    Args:
        concepts: the text bank that the teacher chooses from.
        regions: how many of the detector's boxes to take from each image.
    """

    concepts: Tensor

    @configurable
    def __init__(
        self,
        *,
        teacher: ClipEncoder,
        detector: PretrainedDetector,
        backbone: ClipResNet,
        region_encoder: RegionEncoder,
        concepts: Tensor,
        regions: int,
    ) -> None:
        super().__init__()
        self.teacher, self.detector, self.regions = teacher, detector, regions
        self.backbone, self.region_encoder = backbone, region_encoder
        self.register_buffer("concepts", concepts, persistent=False)

    @classmethod
    def from_config(cls, cfg: CfgNode) -> dict[str, Any]:
        options, freeze_at = cfg.MODEL.CECS, cfg.MODEL.BACKBONE.FREEZE_AT
        if freeze_at >= len(STAGES):
            raise UserError(f"To pretrain, MODEL.BACKBONE.FREEZE_AT must be below {len(STAGES)}.")
        teacher, species = load_clip(cfg), describe(species_names(cfg), cfg.MODEL.SPECIES.FILE)
        shared = options.REGION_ENCODER == "shared"
        return {
            "teacher": teacher,
            "detector": PretrainedDetector(cfg.MODEL.PROPOSALS.NAME, cfg.MODEL.PROPOSALS.REVISION),
            "backbone": ClipResNet(cfg, width=None),
            "region_encoder": RegionEncoder(load_clip(cfg), shared, freeze_at),
            "concepts": text_bank(teacher, [*species, *map(Species, ANIMALS + SCENERY)]),
            "regions": options.PRETRAIN_REGIONS,
        }

    def encode(self, inputs: Inputs) -> list[list[Tensor]]:
        """For each input: its regions, the teacher's vectors for them, and the frozen maps."""
        encoded = []
        for x in inputs:
            rgb = self.backbone.pixels.to_rgb(x["image"][None])
            found = self.detector(rgb[0])
            boxes = tidy(found.boxes)
            boxes = boxes[nms(boxes, found.anything, DISTINCT_IOU)[: self.regions]]
            maps = (m[0] for m in self.backbone.encode(rgb))
            encoded.append([boxes, self.teacher.embed_crops(rgb[0], boxes), *maps])
        return encoded

    def forward(self, inputs: Inputs) -> dict[str, Tensor]:
        frozen, device = frozen_features(inputs, self.encode), self.concepts.device
        features = self.backbone.finish(stack_maps([x[2:] for x in frozen], device))
        sizes = torch.stack([extent(x["image"].shape, self.concepts) for x in inputs])
        boxes = [x[0] * share for x, share in zip(frozen, sizes / sizes.amax(0), strict=True)]
        student = cosines(self.region_encoder(features, boxes), self.concepts)
        teacher = cosines(torch.cat([x[1] for x in frozen]), self.concepts)
        return {
            "loss_contrastive": contrastive_loss(student / TEMPERATURE, teacher.argmax(1)),
            "loss_distillation": ((student - teacher) / TEMPERATURE).square().mean(),
        }

    def student_weights(self) -> dict[str, Tensor]:
        """The whole image encoder, under open_clip's names."""
        state = self.teacher.model.visual.state_dict()
        for module in self.modules():
            if isinstance(module, ClipStages):
                state |= module.tuned.state_dict()
        return state
