"""The encoders and their fusion as a Detectron2 ``Backbone``."""

from typing import Any

from detectron2.config import CfgNode, configurable
from detectron2.layers import ShapeSpec
from detectron2.modeling import BACKBONE_REGISTRY, Backbone
from torch import Tensor

from ...encoders import ClipEncoder, DinoEncoder
from ...layers.common import cells, resize
from ..pixels import HostPixels
from ..text import load_clip, species_bank
from ..trained import TrainedModule, is_config_of_a_run
from .fusion import STRIDES, MambaFusion, Streams
from .text import TextGuide


class MambaFusionBackbone(Backbone, TrainedModule):
    """Gives ``p2`` to ``p7``, so that it can stand where an FPN stood.

    ``p3`` to ``p5`` are the stream x3. ``p2`` is ``p3`` enlarged, and ``p6`` and ``p7`` are ``p5``
    subsampled.

    Args:
        expects_weights: refuse to infer until it has been trained or loaded.
    """

    @configurable
    def __init__(
        self,
        *,
        clip: ClipEncoder,
        dino: DinoEncoder,
        fusion: MambaFusion,
        pixels: HostPixels,
        expects_weights: bool = False,
    ) -> None:
        super().__init__()
        self._has_weights = not expects_weights
        self.clip, self.dino, self.fusion, self.pixels = clip, dino, fusion, pixels
        self._out_feature_strides = {f"p{level}": 2**level for level in range(2, 8)}
        self._out_features = list(self._out_feature_strides)
        self._out_feature_channels = dict.fromkeys(self._out_features, fusion.width)

    @classmethod
    def from_config(cls, cfg: CfgNode) -> dict[str, Any]:
        source, options = cfg.MODEL.DINO, cfg.MODEL.FUSION
        dino = DinoEncoder(
            source.NAME, source.BLOCKS, source.SIZE, source.MEAN, source.STD, source.REVISION
        )
        clip = load_clip(cfg)
        text = None
        if options.TEXT:
            bank = species_bank(cfg, clip)
            text = TextGuide(
                bank, options.WIDTH, options.HEADS, options.TEXT_DROP, options.TEXT_AT_TEST
            )
        clip.keep_only_image_features()
        fusion = MambaFusion(
            clip_channels=clip.channels,
            dino_channels=dino.channels,
            width=options.WIDTH,
            heads=options.HEADS,
            state=options.MAMBA_STATE,
            expand=options.MAMBA_EXPAND,
            spc_widths=options.SPC_WIDTHS if options.SPC else (),
            fmb_levels=options.FMB_LEVELS if options.FMB else (),
            bmb=options.BMB,
            text=text,
            norm=options.MAMBA_NORM,
        )
        return {
            "clip": clip,
            "dino": dino,
            "fusion": fusion,
            "pixels": HostPixels(cfg),
            "expects_weights": is_config_of_a_run(cfg),
        }

    @property
    def size_divisibility(self) -> int:
        return STRIDES[-1]

    def encode(self, rgb: Tensor) -> list[Tensor]:
        """The frozen features, which training may compute once and keep."""
        return self.clip(rgb) + self.dino(rgb)

    def forward(self, images: Tensor) -> dict[str, Tensor]:
        self.check_weights()
        rgb = self.pixels(images)
        streams: Streams = self.fusion(rgb, self.encode(rgb))
        p3, p4, p5 = streams.x3
        p2 = resize(p3, cells(images.shape[-2:], 4))
        maps = p2, p3, p4, p5, p5[..., ::2, ::2], p5[..., ::4, ::4]
        # Detectron2's heads call view() on what they derive from these.
        return {name: x.contiguous() for name, x in zip(self._out_features, maps, strict=True)}


@BACKBONE_REGISTRY.register()
def build_mamba_fusion_backbone(cfg: CfgNode, input_shape: ShapeSpec) -> MambaFusionBackbone:
    return MambaFusionBackbone(cfg)
