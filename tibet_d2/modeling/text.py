"""The CLIP model that a config names, and the text bank of its species."""

from detectron2.config import CfgNode
from torch import Tensor

from ..data.catalog import species_names
from ..encoders import ClipEncoder
from ..knowledge.bank import text_bank
from ..knowledge.species import describe


def load_clip(cfg: CfgNode) -> ClipEncoder:
    options = cfg.MODEL.CLIP
    return ClipEncoder(
        options.NAME, options.PRETRAINED, options.SIZE, options.REGION_WEIGHTS, options.REVISION
    )


def species_bank(cfg: CfgNode, clip: ClipEncoder) -> Tensor:
    """A backbone in another model may be given no species; it then attends to any wild animal."""
    return text_bank(clip, describe(species_names(cfg) or ["wild animal"], cfg.MODEL.SPECIES.FILE))
