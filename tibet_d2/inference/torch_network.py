"""A network that runs in PyTorch."""

import hashlib
from collections.abc import Sequence
from importlib.metadata import version
from pathlib import Path

import numpy as np
import torch
from detectron2.config import CfgNode
from PIL import Image
from torch import nn

from ..checkpoint import encoder_ids, load_weights, portable_config
from ..config import load_config, min_score
from ..data.inputs import Input, image_input
from ..encoders.base import digest
from ..encoders.detector import KINDS
from ..hardware import autocast, choose_precision
from ..knowledge.species import describe
from ..knowledge.vocabulary import kind_of
from ..modeling.build import NamesOnlyDetector, build_model, check_encoders
from .network import About, records


class TorchNetwork:
    def __init__(self, cfg: CfgNode, model: nn.Module) -> None:
        self.cfg, self.model = cfg, model.eval()
        species = describe(cfg.MODEL.SPECIES.NAMES, cfg.MODEL.SPECIES.FILE)
        stored = portable_config(cfg)
        stored.MODEL.CLIP.REGION_WEIGHTS = ""  # the model's folder may have moved
        settings = (
            version("tibet_d2"),
            stored.dump(),
            encoder_ids(model),
            [x.prompts for x in species],
            choose_precision(cfg.MODEL.DEVICE, cfg.MODEL.PRECISION),
        )
        self.about = About(
            species,
            list(KINDS) if isinstance(model, NamesOnlyDetector) else [],
            min_score(cfg),
            cfg.INPUT.SIZE,
            cfg.INPUT.KEEP_ASPECT,
            digest(model.state_dict().values())
            + hashlib.sha256(repr(settings).encode()).hexdigest()[:16],
        )

    @classmethod
    def load(cls, cfg: CfgNode, folder: Path) -> "TorchNetwork":
        model = build_model(cfg)
        load_weights(model, folder)
        return cls(cfg, model)

    @classmethod
    def from_species(
        cls, names: Sequence[str], file: str, threshold: float | None, overrides: Sequence[str]
    ) -> "TorchNetwork":
        cfg = load_config("cecs_clip", overrides)
        cfg.MODEL.META_ARCHITECTURE = NamesOnlyDetector.__name__
        cfg.MODEL.SPECIES.NAMES = [name for name in names if kind_of(name) is None]
        cfg.MODEL.SPECIES.FILE = file or cfg.MODEL.SPECIES.FILE
        cfg.MODEL.ROI_HEADS.SCORE_THRESH_TEST = min_score(cfg) if threshold is None else threshold
        check_encoders(cfg)
        return cls(cfg, build_model(cfg))

    def prepare(self, image: Image.Image) -> Input:
        return image_input(image, self.cfg) | {"width": 1, "height": 1}

    @torch.no_grad()
    def __call__(self, prepared: Input) -> np.ndarray:
        with autocast(self.cfg.MODEL.DEVICE, self.cfg.MODEL.PRECISION):
            found = self.model([prepared])[0]["instances"].to("cpu")
        species_scores = found.species_scores.float() if found.has("species_scores") else 1.0
        boxes, scores = found.pred_boxes.tensor, found.scores.float()
        return records(boxes, scores, found.pred_classes, species_scores)
