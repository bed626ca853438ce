"""CLIP's ResNet as a Detectron2 ``Backbone``."""

from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from detectron2.config import CfgNode, configurable
from detectron2.layers import ShapeSpec
from detectron2.modeling import BACKBONE_REGISTRY, Backbone
from torch import Tensor

from ...encoders import ClipEncoder
from ...layers.pyramid import Pyramid
from ..pixels import HostPixels
from ..text import load_clip
from .stages import STAGES, ClipStages


class ClipResNet(Backbone):
    """Gives CLIP's maps from ``res3`` on and, with a ``width``, a trained pyramid from ``p3`` on.

    Args:
        layers: how many of CLIP's four to run.
        shrink: divides the image's size first, and so multiplies every stride.
    """

    mean: Tensor
    std: Tensor

    @configurable
    def __init__(
        self,
        *,
        clip: ClipEncoder,
        pixels: HostPixels,
        layers: int,
        freeze_at: int,
        shrink: int,
        width: int | None,
    ) -> None:
        super().__init__()
        self.pixels, self.shrink = pixels, shrink
        self.stages = ClipStages(clip, STAGES[: layers + 1], freeze_at)
        self.register_buffer("mean", clip.mean, False)
        self.register_buffer("std", clip.std, False)
        self.levels = range(3, layers + 2)
        channels = [clip.channels >> (5 - level) for level in self.levels]
        self.pyramid = Pyramid(channels, width) if width else None
        self._out_features = [
            f"{k}{n}" for k in ("res", "p")[: 2 if width else 1] for n in self.levels
        ]
        self._out_feature_strides = {x: shrink << int(x[-1]) for x in self._out_features}
        channels += [width] * len(channels) if width else []
        self._out_feature_channels = dict(zip(self._out_features, channels, strict=True))

    @classmethod
    def from_config(cls, cfg: CfgNode) -> dict[str, Any]:
        options = cfg.MODEL.CECS
        return {
            "clip": load_clip(cfg),
            "pixels": HostPixels(cfg),
            "layers": 4 if options.REGION_ENCODER == "shared" else 3,
            "freeze_at": cfg.MODEL.BACKBONE.FREEZE_AT,
            "shrink": options.SHRINK,
            "width": options.WIDTH if options.DETAIL else None,
        }

    @property
    def size_divisibility(self) -> int:
        return 32 * self.shrink

    def forward(self, images: Tensor) -> dict[str, Tensor]:
        return self.finish(self.encode(self.pixels(images)))

    @torch.no_grad()
    def encode(self, rgb: Tensor) -> list[Tensor]:
        """The frozen stages' maps that are needed later, which training may compute once."""
        maps = [(F.avg_pool2d(rgb, self.shrink) - self.mean) / self.std]
        for stage in self.stages.frozen.model.values():
            maps.append(stage(maps[-1]))
        return maps[3:] or maps[-1:]

    def finish(self, frozen: Sequence[Tensor]) -> dict[str, Tensor]:
        maps = list(frozen)
        for stage in self.stages.tuned.values():
            maps.append(stage(maps[-1]))
        maps = maps[-len(self.levels) :]
        maps += self.pyramid(maps) if self.pyramid else []
        return dict(zip(self._out_features, maps, strict=True))


@BACKBONE_REGISTRY.register()
def build_clip_resnet_backbone(cfg: CfgNode, input_shape: ShapeSpec) -> ClipResNet:
    return ClipResNet(cfg)
