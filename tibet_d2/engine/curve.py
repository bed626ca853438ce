"""Validation AP during training, on a sample whose frozen features are computed once."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from detectron2.config import CfgNode
from detectron2.engine import HookBase
from detectron2.evaluation import inference_context

from ..data.dataset import Split
from ..data.inputs import load_batches
from ..evaluation.evaluator import WildlifeEvaluator
from ..evaluation.report import SAMPLE_AP
from ..hardware import autocast
from .batches import cached_views

POINTS = 4
FEWEST, MOST = 16, 500  # photos
DRAWS_PER_PHOTO = 128  # of training, so that the curve stays a small part of the run


class CachedPhotos:
    """Labelled photos that can be scored again and again, by any model with the same encoders."""

    def __init__(self, cfg: CfgNode, model: Any, split: Split) -> None:
        self.cfg, self.split = cfg, split
        self.inputs = cached_views(cfg, model, split.photos, 0, "Encoding for validation")

    def average_precision(self, model: Any) -> dict[str, float]:
        cfg, photos = self.cfg, self.split.photos
        evaluator = WildlifeEvaluator(self.split, cfg.MODEL.SPECIES.NAMES)
        precision = autocast(cfg.MODEL.DEVICE, cfg.MODEL.PRECISION)
        with inference_context(model), torch.no_grad(), precision:
            batches = load_batches(self.inputs, range(len(photos)), 1, cfg)
            for photo, (input,) in zip(photos, batches, strict=True):
                del input["instances"]
                input |= {"image_id": photo.id, "width": photo.width, "height": photo.height}
                evaluator.process([input], model([input]))
        return evaluator.match().average_precision()


class SampleCurve(HookBase):
    """``averaged`` puts the weights that will be saved into ``model`` for a while."""

    def __init__(
        self, cfg: CfgNode, model: Any, split: Split, averaged: Callable[[], AbstractContextManager]
    ) -> None:
        self.model, self.averaged = model, averaged
        steps, species = cfg.SOLVER.MAX_ITER, cfg.MODEL.SPECIES.NAMES
        self.due = {steps * (point + 1) // POINTS for point in range(POINTS)}
        count = np.clip(steps * cfg.SOLVER.IMS_PER_BATCH // DRAWS_PER_PHOTO, FEWEST, MOST)
        known = split.led_by(species)
        photos = [p for p in known.photos if (p.classes[~p.crowd] < len(species)).any()]
        photos = [photos[i] for i in np.random.default_rng(0).permutation(len(photos))[:count]]
        self.sample = CachedPhotos(cfg, model, replace(known, photos=photos)) if photos else None

    def after_step(self) -> None:
        if self.sample and self.trainer.iter + 1 in self.due:
            with self.averaged():
                ap = self.sample.average_precision(self.model)["AP"]
            self.trainer.storage.put_scalar(SAMPLE_AP, ap, smoothing_hint=False)
