"""The settings that a run takes from its data."""

from collections.abc import Sequence
from operator import attrgetter
from pathlib import Path

import numpy as np
import torch
from detectron2.config import CfgNode
from detectron2.solver import build_lr_scheduler
from detectron2.utils import comm

from ..checkpoint import load_model_config
from ..config import default_config, flatten
from ..console import say
from ..data.boxes import area
from ..data.dataset import Photo, Split
from ..errors import UserError, first_line
from ..model_config import ENCODER_KEYS
from ..model_folder import find_model
from ..modeling.build import check_encoders
from .trainer import count_steps

LARGE_HERD = 75  # half of the lowest default limit on a photo's detections
LIMITS = "TEST.DETECTIONS_PER_IMAGE", "MODEL.DETR.MAX_QUERIES", "MODEL.PROPOSALS.COUNT"
NOT_READ = (
    *(f"INPUT.{x}" for x in ("MIN_SIZE", "MAX_SIZE", "CROP.", "RANDOM_FLIP")),
    *(f"SOLVER.{x}" for x in ("AMP.", "MOMENTUM", "NESTEROV", "BIAS_LR", "WEIGHT_DECAY_")),
    *("SOLVER.REFERENCE_WORLD_SIZE", "DATALOADER.SAMPLER_TRAIN", "TEST.AUG."),
)


def with_species(cfg: CfgNode, split: Split) -> CfgNode:
    """A copy that names the species to learn."""
    cfg = cfg.clone()
    cfg.defrost()
    if not split.boxed_species():
        raise UserError(f"{split.source}: has no boxes to learn from.")
    if cfg.MODEL.WEIGHTS:
        take_species_from(cfg, find_model(cfg.MODEL.WEIGHTS))
    else:
        set_species(cfg, list(cfg.MODEL.SPECIES.NAMES) or split.boxed_species())
    return cfg


def complete_config(cfg: CfgNode, photos: Sequence[Photo]) -> CfgNode:
    """A frozen copy, with the schedule and resolution filled in, and room for the largest herd."""
    cfg = cfg.clone()
    cfg.defrost()
    model = cfg.MODEL
    sources = [(node, "NAME") for node in (model.CLIP, model.DINO, model.PROPOSALS)]
    for node, key in (*sources, (model.CLIP, "REGION_WEIGHTS")):
        if node[key] and Path(node[key]).exists():  # so that the model opens from anywhere
            node[key] = str(Path(node[key]).resolve())
    if _size_is_open(cfg):
        _enlarge_for_small_animals(cfg, photos)
    cfg.INPUT.SMALL_ANIMAL = 0.0  # it is settled
    solver = cfg.SOLVER
    solver.MAX_ITER = count_steps(cfg, len(photos), sum(len(photo.boxes) for photo in photos))
    solver.WARMUP_ITERS = min(solver.WARMUP_ITERS, solver.MAX_ITER // 10)
    _check_for_training(cfg)
    herd = max((len(photo.boxes) for photo in photos), default=0)
    if herd > LARGE_HERD:
        _make_room(cfg, 2 * herd)
    cfg.SEED = max(cfg.SEED, 0)  # a run with a random seed could not be continued
    cfg.freeze()
    return cfg


def _check_for_training(cfg: CfgNode) -> None:
    if cfg.SOLVER.IMS_PER_BATCH % comm.get_world_size():
        raise UserError("SOLVER.IMS_PER_BATCH must be a multiple of the number of processes.")
    try:
        build_lr_scheduler(cfg, torch.optim.SGD([torch.zeros(1)]))
    except ValueError as error:
        raise UserError(f"The schedule under SOLVER is not usable: {first_line(error)}") from error
    unread = {key: x for key, x in flatten(default_config()) if key.startswith(NOT_READ)}
    if cfg.SOLVER.LR_SCHEDULER_NAME == "WarmupCosineLR":
        unread |= {f"SOLVER.{key}": default_config().SOLVER[key] for key in ("STEPS", "GAMMA")}
    if ignored := [key for key, default in unread.items() if attrgetter(key)(cfg) != default]:
        say(f"This run does not read these, so they do nothing: {', '.join(ignored)}")


def check_new_run(cfg: CfgNode) -> None:
    """Mistakes that a run already under way, or trained weights, must be left to keep."""
    check_encoders(cfg)
    stride = 32 * cfg.MODEL.CECS.SHRINK  # cached maps are not padded
    if cfg.MODEL.PROPOSAL_GENERATOR.NAME == "PretrainedProposals" and cfg.INPUT.SIZE % stride:
        raise UserError(f"INPUT.SIZE is {cfg.INPUT.SIZE}; it must be a multiple of {stride}.")


def _make_room(cfg: CfgNode, detections: int) -> None:
    for key in LIMITS:
        cfg.merge_from_list([key, max(attrgetter(key)(cfg), detections)])


def _enlarge_for_small_animals(cfg: CfgNode, photos: Sequence[Photo]) -> None:
    areas = [area(x.boxes) / (x.width * x.height) for x in photos]
    if np.median(np.concatenate(areas)) < cfg.INPUT.SMALL_ANIMAL**2:
        cfg.INPUT.SIZE, cfg.MODEL.DINO.SIZE = (3 * size // 2 for size in _sizes(cfg))
        say(f"The animals are small, so the model will see photos at {cfg.INPUT.SIZE} pixels.")


def _sizes(cfg: CfgNode) -> tuple[int, int]:
    return cfg.INPUT.SIZE, cfg.MODEL.DINO.SIZE


def _size_is_open(cfg: CfgNode) -> bool:
    return cfg.INPUT.SMALL_ANIMAL > 0 and _sizes(cfg) == _sizes(default_config())


def set_species(cfg: CfgNode, names: list[str]) -> None:
    cfg.MODEL.SPECIES.NAMES = names
    cfg.MODEL.ROI_HEADS.NUM_CLASSES = cfg.MODEL.RETINANET.NUM_CLASSES = len(names)


def take_species_from(cfg: CfgNode, folder: Path) -> None:
    """Trained weights fix the species and their order, and bring their files and limits."""
    trained = load_model_config(folder)
    if _size_is_open(cfg):
        cfg.INPUT.SIZE, cfg.MODEL.DINO.SIZE = _sizes(trained)
    if (room := trained.MODEL.PROPOSALS.COUNT) > 2 * LARGE_HERD:
        _make_room(cfg, room)
    model, stored = cfg.MODEL, trained.MODEL
    set_species(cfg, stored.SPECIES.NAMES)
    model.DETR.EDGE_PIXELS = stored.DETR.EDGE_PIXELS
    model.FUSION.MAMBA_NORM = stored.FUSION.MAMBA_NORM
    for key in (x for x in ENCODER_KEYS if model[x].NAME == stored[x].NAME):
        model[key].REVISION = model[key].REVISION or stored[key].REVISION
    model.SPECIES.FILE = model.SPECIES.FILE or stored.SPECIES.FILE
    model.CLIP.REGION_WEIGHTS = model.CLIP.REGION_WEIGHTS or stored.CLIP.REGION_WEIGHTS
