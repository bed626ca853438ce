"""Importing this module registers the extension's models with Detectron2."""

import torch
from detectron2 import modeling
from detectron2.config import CfgNode
from torch import nn

from ..encoders.clip import check_activation
from ..encoders.dino import check_statistics
from ..errors import UserError
from ..hardware import configure_malloc
from .backbone.adapter import build_mamba_fusion_backbone
from .clip_rcnn.backbone import build_clip_resnet_backbone
from .clip_rcnn.names import NamesOnlyDetector
from .clip_rcnn.pretraining import RegionTextPretraining
from .clip_rcnn.proposals import PretrainedProposals
from .clip_rcnn.roi_heads import CECSCLIPROIHeads
from .detr.meta_arch import MambaFusionDETR

CROWD_QUERY_COUNT = 600  # from which heap fragmentation adds half to the peak memory

__all__ = [
    "CECSCLIPROIHeads",
    "MambaFusionDETR",
    "NamesOnlyDetector",
    "PretrainedProposals",
    "RegionTextPretraining",
    "build_clip_resnet_backbone",
    "build_mamba_fusion_backbone",
    "build_model",
    "check_encoders",
]


def build_model(cfg: CfgNode) -> nn.Module:
    """Detectron2's ``build_model``, in the memory layout where convolutions are fastest."""
    device, gpus = torch.device(cfg.MODEL.DEVICE), torch.cuda.device_count()
    if device.type == "cuda" and (device.index or 0) >= gpus:
        raise UserError(
            f"MODEL.DEVICE is {device}, but PyTorch finds {gpus} GPU(s). Add: MODEL.DEVICE cpu"
        )
    configure_malloc(reuse_freed_memory=cfg.MODEL.DETR.MAX_QUERIES < CROWD_QUERY_COUNT)
    try:
        model = modeling.build_model(cfg)
    except KeyError as error:
        if "registry" not in str(error):
            raise
        raise UserError(f"{error.args[0]} Check the config's spelling.") from error
    return model.to(memory_format=torch.channels_last)


def check_encoders(cfg: CfgNode) -> None:
    """Before a new model is built. One that was trained with such a mistake must keep it."""
    check_activation(cfg.MODEL.CLIP.NAME, cfg.MODEL.CLIP.PRETRAINED)
    check_statistics(cfg.MODEL.DINO.NAME, cfg.MODEL.DINO.MEAN)
