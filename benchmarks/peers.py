"""The networks that ours are measured against.

The YOLOs need ``pip install ultralytics``. It is under the AGPL, so only benchmarks use it.
"""

import os
import re
import tempfile
from typing import Any

import timm
import torch
from detectron2 import model_zoo
from detectron2.config import CfgNode
from detectron2.modeling import build_model
from timm.data import IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD
from torch import nn

import tibet_d2.config  # noqa: F401, which silences iopath


def yolo(architecture: str) -> Any:
    """With random weights. It stays off the network, and leaves no settings behind."""
    # On import it would limit ONNX Runtime, and every command started from here, to one thread.
    os.environ.setdefault("OMP_NUM_THREADS", str(torch.get_num_threads()))
    os.environ.update(YOLO_OFFLINE="1", YOLO_CONFIG_DIR=tempfile.gettempdir(), YOLO_VERBOSE="0")
    from ultralytics import YOLO

    return YOLO(f"{architecture}.yaml")


def faster_rcnn(classes: int) -> tuple[CfgNode, nn.Module]:
    """Detectron2's R50-FPN, with an ImageNet backbone and random heads."""
    cfg = model_zoo.get_config("COCO-Detection/faster_rcnn_R_50_FPN_1x.yaml")
    cfg.MODEL.DEVICE, cfg.MODEL.ROI_HEADS.NUM_CLASSES = "cpu", classes
    cfg.INPUT.FORMAT, cfg.MODEL.RESNETS.STRIDE_IN_1X1 = "RGB", False
    cfg.MODEL.PIXEL_MEAN = [255 * x for x in IMAGENET_DEFAULT_MEAN]
    cfg.MODEL.PIXEL_STD = [255 * x for x in IMAGENET_DEFAULT_STD]
    model = build_model(cfg)
    weights = timm.create_model("resnet50.a1_in1k", pretrained=True, num_classes=0).state_dict()
    model.backbone.bottom_up.load_state_dict(
        {_detectron2_name(k): v for k, v in weights.items() if "num_batches" not in k}
    )
    return cfg, model.to(memory_format=torch.channels_last)


def _detectron2_name(name: str) -> str:
    name = re.sub(r"^layer(\d)", lambda x: f"res{int(x[1]) + 1}", name)
    name = re.sub(r"bn(\d)", r"conv\1.norm", name)
    name = name.replace("downsample.0", "shortcut").replace("downsample.1", "shortcut.norm")
    return name if name.startswith("res") else f"stem.{name}"
