"""The batches of a training run."""

import math
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import Any

import torch
from detectron2.config import CfgNode
from detectron2.data.samplers import RepeatFactorTrainingSampler, TrainingSampler
from detectron2.utils import comm
from torch import nn

from ..checkpoint import encoder_ids
from ..data.augment import Augmentation
from ..data.dataset import Photo
from ..data.inputs import Input, load_batches
from ..data.views import TrainingViews
from ..hardware import choose_precision
from ..modeling.clip_rcnn.cached import CachedRCNN
from .cache import FeatureCache

OWN_CACHE = "feature-cache"


def training_batches(
    cfg: CfgNode, model: Any, photos: Sequence[Photo], start: int
) -> Iterator[list[Input]]:
    """This process's batches from step ``start`` on. On a CPU, it fills the cache first."""
    draws = cfg.SOLVER.MAX_ITER * cfg.SOLVER.IMS_PER_BATCH
    count = math.ceil(draws / cfg.CACHE.REUSE) if _caches(cfg, model) else draws
    part = comm.get_local_rank(), comm.get_local_size()
    cache = cached_views(cfg, model, photos, count, "Encoding", part)
    comm.synchronize()

    views, size = cache.views, cfg.SOLVER.IMS_PER_BATCH // comm.get_world_size()
    if views.repeats is None:
        order = TrainingSampler(len(views), seed=cfg.SEED)
    else:
        order = RepeatFactorTrainingSampler(torch.tensor(views.repeats), seed=cfg.SEED)
    return load_batches(cache, islice(order, start * size, cfg.SOLVER.MAX_ITER * size), size, cfg)


def trainee(cfg: CfgNode, model: nn.Module) -> Any:
    """The model in a form that takes cached features, where it has one and they pay."""
    return CachedRCNN(model) if cfg.MODEL.DEVICE == "cpu" and CachedRCNN.fits(model) else model


def _caches(cfg: CfgNode, model: Any) -> bool:
    return cfg.MODEL.DEVICE == "cpu" and hasattr(model, "encode")


def cached_views(
    cfg: CfgNode,
    model: Any,
    photos: Sequence[Photo],
    count: int,
    title: str,
    part: tuple[int, int] = (0, 1),
) -> FeatureCache:
    """About ``count`` views, and at least the plain one of each photo."""
    options = cfg.INPUT.AUGMENT
    augment = Augmentation(
        size=cfg.INPUT.SIZE,
        zoom=tuple(options.ZOOM),
        rotation=options.ROTATION,
        shear=options.SHEAR,
        color=options.COLOR,
        mosaic=options.MOSAIC,
        keep_aspect=cfg.INPUT.KEEP_ASPECT,
    )
    views = TrainingViews(photos, count, augment, cfg.DATALOADER.BALANCE, cfg.SEED)
    folder = Path(cfg.CACHE.DIR or Path(cfg.OUTPUT_DIR, OWN_CACHE)) if _caches(cfg, model) else None
    cache = FeatureCache(views, cfg, folder, _encoding(cfg, model))
    if folder:
        cache.fill(model.encode, cfg.CACHE.BUDGET_GB * 1e9, title, part)
    return cache


def _encoding(cfg: CfgNode, model: Any) -> str:
    """All that a view's frozen features depend on."""
    options, cecs = cfg.MODEL, cfg.MODEL.CECS
    return repr(
        [
            encoder_ids(model),
            choose_precision(options.DEVICE, options.PRECISION),
            cfg.INPUT.FORMAT,
            (options.META_ARCHITECTURE, options.BACKBONE, options.CLIP, options.DINO),
            (cecs.SHRINK, cecs.REGION_ENCODER, cecs.PRETRAIN_REGIONS, options.PROPOSALS.MAPS),
        ]
    )
