"""The extension's config keys, and the reading of config files. docs/configuration.md has more."""

import io
import math
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from importlib import resources
from operator import attrgetter
from pathlib import Path
from typing import Any

import yaml
from detectron2.config import CfgNode, get_cfg
from detectron2.utils.file_io import PathManager

from .errors import UserError, first_line
from .files import read_yaml_text
from .hardware import best_device

PathManager.set_logging(False)  # iopath's telemetry prints a traceback on the first file opened

MIN_SCORE = 0.3  # where no validation data has chosen a threshold
_UNFIT = AssertionError, KeyError, ValueError
_CHOICES = {
    "MODEL.PRECISION": ("auto", "fp32", "bf16"),
    "MODEL.RUNTIME": ("auto", "pytorch"),
    "MODEL.DETR.BOX_HEAD": ("edges", "ffn"),
    "MODEL.DETR.CLASS_LOSS": ("varifocal", "cross_entropy"),
    "MODEL.CECS.SHRINK": (1, 2),
    "MODEL.CECS.REGION_ENCODER": ("shared", "per_region"),
}


def add_tibet_config(cfg: CfgNode) -> None:
    """Add this extension's keys, and choose the device from the hardware."""
    cfg.MODEL.DEVICE = best_device()
    cfg.MODEL.PRECISION = "auto"  # or "fp32", "bf16"
    cfg.MODEL.RUNTIME = "auto"  # on a CPU, detection is compiled for ONNX Runtime; or "pytorch"

    cfg.MODEL.SPECIES = CfgNode()
    cfg.MODEL.SPECIES.NAMES = []  # in class order; taken from the training data when empty
    cfg.MODEL.SPECIES.FILE = ""  # their descriptions

    # In Mamba fusion, an encoder sees each image resized to about SIZE x SIZE pixels.
    cfg.MODEL.CLIP = CfgNode()
    cfg.MODEL.CLIP.NAME = "RN50-quickgelu"  # open_clip architecture, "hf-hub:ORG/REPO", or folder
    cfg.MODEL.CLIP.PRETRAINED = "openai"  # open_clip's tag for the architecture's weights
    cfg.MODEL.CLIP.REVISION = ""  # a commit of its hub repository; by default the main branch
    cfg.MODEL.CLIP.REGION_WEIGHTS = ""  # a RegionCLIP checkpoint, or the result of pretraining
    cfg.MODEL.CLIP.SIZE = 192
    cfg.MODEL.DINO = CfgNode()
    cfg.MODEL.DINO.NAME = "facebook/dinov2-small"  # Hugging Face name, or folder
    cfg.MODEL.DINO.REVISION = ""
    cfg.MODEL.DINO.BLOCKS = [5, 8, 11]  # counted from 0; they feed strides 8, 16 and 32
    cfg.MODEL.DINO.SIZE = 336
    cfg.MODEL.DINO.MEAN = [0.485, 0.456, 0.406]  # of the RGB that it was trained on
    cfg.MODEL.DINO.STD = [0.229, 0.224, 0.225]

    fusion = cfg.MODEL.FUSION = CfgNode()
    fusion.WIDTH = 96
    fusion.HEADS = 3
    fusion.SPC = True
    fusion.FMB = True
    fusion.BMB = True
    fusion.TEXT = True
    fusion.SPC_WIDTHS = [32, 48, 64]
    fusion.FMB_LEVELS = [2]  # which of DINO.BLOCKS, by position, exchange with CLIP
    fusion.MAMBA_STATE = 8
    fusion.MAMBA_EXPAND = 1
    fusion.MAMBA_NORM = False  # of each scan's step, B and C, which keeps its output bounded
    fusion.TEXT_DROP = 0.25  # share of training images that go without the text branch
    fusion.TEXT_AT_TEST = True

    detr = cfg.MODEL.DETR = CfgNode()
    detr.LAYERS = 3
    detr.HEADS = 4
    detr.FFN_WIDTH = 256
    detr.MIN_QUERIES = 10
    detr.MAX_QUERIES = 300
    detr.QUERY_THRESH = 0.05  # dense score that earns a query, between those two counts
    detr.DENOISING_QUERIES = 8
    detr.BOX_HEAD = "edges"  # or "ffn" (eq. 39)
    detr.EDGE_PIXELS = False  # the edge head reads the image too
    detr.CLASS_LOSS = "varifocal"  # or "cross_entropy" (eq. 41)
    detr.CLASS_WEIGHT = 1.0
    detr.L1_WEIGHT = 5.0
    detr.GIOU_WEIGHT = 2.0
    detr.EDGE_WEIGHT = 0.5
    detr.NMS_THRESH_TEST = 0.7

    cecs = cfg.MODEL.CECS = CfgNode()
    cecs.CEM = True
    cecs.SCALING = True
    cecs.REGION_ENCODER = "shared"  # or "per_region", as published
    cecs.SHRINK = 2  # CLIP's ResNet sees the image at 1 / SHRINK of its size: 1 or 2
    cecs.DETAIL = True  # a trained pyramid of maps, for proposals, box edges and small animals
    cecs.WIDTH = 64
    cecs.BACKGROUND_WEIGHT = 0.0  # with 0, the proposals' own scores say what is background
    cecs.BOX_TRUST = 1.0  # how far refinement defers to a box that the frozen detector is sure of
    cecs.CALIBRATE = False  # weigh it by its fit to the labels, and other boxes by their edges
    cecs.PRETRAIN_REGIONS = 6  # in each image

    cfg.MODEL.PROPOSALS = CfgNode()
    cfg.MODEL.PROPOSALS.NAME = "facebook/detr-resnet-50"  # Hugging Face name, or folder
    cfg.MODEL.PROPOSALS.REVISION = ""
    cfg.MODEL.PROPOSALS.MAPS = False  # borrow its feature maps as well as its boxes
    cfg.MODEL.PROPOSALS.COUNT = 150  # at most, for each image
    cfg.MODEL.PROPOSALS.MIN_SCORE = 0.03

    cfg.INPUT.SIZE = 384  # photos are resized to this square,
    cfg.INPUT.KEEP_ASPECT = False  # or to as many pixels in their own proportions
    # If the median box's side is below this share of its photo's, training raises SIZE and
    # MODEL.DINO.SIZE by half. It leaves them alone if either has been changed.
    cfg.INPUT.SMALL_ANIMAL = 0.0
    augment = cfg.INPUT.AUGMENT = CfgNode()
    augment.MULTI_SCALE = [0.8, 1.0]  # range of each training batch's size, relative to SIZE
    augment.ZOOM = [0.6, 1.4]
    augment.ROTATION = 5.0  # degrees either way
    augment.SHEAR = 2.0
    augment.COLOR = 0.3
    augment.MOSAIC = 0.5  # share of augmented views
    cfg.DATALOADER.BALANCE = 0.5  # 0 draws photos evenly; 1 draws species evenly

    # 0 makes the schedule follow the dataset's size, and -1 takes SOLVER.MAX_ITER as it stands.
    cfg.SOLVER.EPOCHS = -1
    cfg.SOLVER.EPOCH_SCALE = 95.0  # with EPOCHS 0, they are this over the photos' cube root,
    cfg.SOLVER.MIN_EPOCHS = 8  # but no fewer than this,
    cfg.SOLVER.DRAWS_PER_ANIMAL = 0.0  # or more, so as to draw this many photos for each box
    cfg.SOLVER.EMA_DECAY = 0.99
    cfg.SOLVER.MUON = False  # for the weight matrices, in place of AdamW

    cfg.DATASETS.HOLD_OUT = 0.15  # share of the photos to validate on, if no split is for that
    cfg.TEST.MIN_SCORE = None  # the threshold of ``detect``; by default, training chooses it

    cfg.CACHE = CfgNode()
    cfg.CACHE.DIR = ""  # kept and shared between runs; when empty, a folder that ends with the run
    cfg.CACHE.BUDGET_GB = 16.0
    cfg.CACHE.REUSE = 5  # times that training on a CPU draws each augmented view


def default_config() -> CfgNode:
    cfg = get_cfg()
    add_tibet_config(cfg)
    return cfg


def min_score(cfg: CfgNode) -> float:
    return MIN_SCORE if cfg.TEST.MIN_SCORE is None else cfg.TEST.MIN_SCORE


class _ConfigReader(CfgNode):
    """Applies the limits of :func:`read_yaml_text` to a config and to each of its bases."""

    @classmethod
    def _open_cfg(cls, filename: str) -> io.StringIO:
        return io.StringIO(read_yaml_text(Path(PathManager.get_local_path(filename))))


def load_config(source: str, overrides: Sequence[str] = ()) -> CfgNode:
    """Read a config file, or one of ours by name, such as ``mamba_fusion``."""
    shipped = Path(str(resources.files("tibet_d2.configs")))
    path = next((p for p in (Path(source), shipped / f"{source}.yaml") if p.is_file()), None)
    if path is None:
        names = ", ".join(sorted(p.stem for p in shipped.glob("*.yaml")))
        raise UserError(f"{source}: no such config. Give a YAML file, or one of: {names}.")
    cfg = default_config()
    try:
        stated = dict(flatten(_ConfigReader.load_yaml_with_base(str(path), allow_unsafe=False)))
        _merge(cfg, [x for pair in stated.items() for x in pair])
    except RecursionError as error:
        raise UserError(f"{path}: not a usable config: its _BASE_ files form a cycle.") from error
    except (*_UNFIT, AttributeError, OSError, TypeError, yaml.YAMLError) as error:
        raise UserError(f"{path}: not a usable config: {first_line(error)}") from error
    override(cfg, overrides)
    if cfg.SOLVER.EPOCHS == 0 and "SOLVER.MAX_ITER" in (*stated, *overrides):
        cfg.SOLVER.EPOCHS = -1
    return cfg


def flatten(node: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Each setting under its dotted key."""
    for key, value in node.items():
        if isinstance(value, Mapping):
            yield from flatten(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value


def override(cfg: CfgNode, pairs: Sequence[str]) -> None:
    """Apply ``KEY VALUE`` pairs from a command line, and check the result."""
    try:
        _merge(cfg, pairs)
    except _UNFIT as error:
        raise UserError(f"Settings go last, as KEY VALUE pairs. {first_line(error)}") from error
    try:
        _check(cfg)
    except TypeError as error:
        raise UserError(f"A setting that lists numbers holds something else: {error}") from error


def _merge(cfg: CfgNode, pairs: Sequence[Any]) -> None:
    """yacs by itself refuses a whole number where the default is a float."""
    floats = {key for key, value in flatten(cfg) if isinstance(value, float)}
    pairs = list(pairs)
    for i in range(1, len(pairs), 2):
        if pairs[i - 1] in floats and str(pairs[i]).lstrip("-").isdecimal():
            pairs[i] = float(pairs[i])
    cfg.merge_from_list(pairs)


def _check(cfg: CfgNode) -> None:
    """Refuse at once the values that would fail deep inside a run, or train nothing."""

    def require(rule: str, holds: Callable[[Any], Any], *keys: str) -> None:
        for key in keys:
            if not holds(value := attrgetter(key)(cfg)):
                raise UserError(f"{key} is {value!r}; it must be {rule}.")

    fusion, detr, augment = "MODEL.FUSION", "MODEL.DETR", "INPUT.AUGMENT"
    require(
        "cpu, cuda, cuda:N or mps", re.compile(r"cpu|cuda(:\d+)?|mps").fullmatch, "MODEL.DEVICE"
    )
    require("64 or more", lambda x: x >= 64, "INPUT.SIZE", "MODEL.CLIP.SIZE", "MODEL.DINO.SIZE")
    require(
        "positive",
        lambda x: x > 0,
        *(f"{fusion}.{key}" for key in ("WIDTH", "HEADS", "MAMBA_STATE", "MAMBA_EXPAND")),
        *(
            f"{detr}.{key}"
            for key in ("LAYERS", "HEADS", "FFN_WIDTH", "MIN_QUERIES", "MAX_QUERIES")
        ),
        *(f"SOLVER.{key}" for key in ("BASE_LR", "IMS_PER_BATCH", "MAX_ITER")),
        *(f"MODEL.{key}" for key in ("CECS.WIDTH", "CECS.PRETRAIN_REGIONS", "PROPOSALS.COUNT")),
        "CACHE.REUSE",
        "TEST.DETECTIONS_PER_IMAGE",
    )
    require(
        f"a multiple of {fusion}.HEADS and of {detr}.HEADS",
        lambda x: x % math.lcm(cfg.MODEL.FUSION.HEADS, cfg.MODEL.DETR.HEADS) == 0,
        f"{fusion}.WIDTH",
    )
    for key, choices in _CHOICES.items():
        require(" or ".join(map(str, choices)), choices.__contains__, key)
    if cfg.INPUT.KEEP_ASPECT:
        stride = 32 * cfg.MODEL.CECS.SHRINK
        require(f"a multiple of {stride}", lambda x: x % stride == 0, "INPUT.SIZE")
    require(
        "three numbers",
        lambda x: len(x) == 3,
        f"{fusion}.SPC_WIDTHS",
        *(f"MODEL.DINO.{key}" for key in ("BLOCKS", "MEAN", "STD")),
    )
    require("a list from 0, 1 and 2", lambda x: set(x) <= {0, 1, 2}, f"{fusion}.FMB_LEVELS")
    require("from 0 to below 1", lambda x: 0 <= x < 1, "SOLVER.EMA_DECAY", f"{fusion}.TEXT_DROP")
    require("from 0 to 0.5", lambda x: 0 <= x <= 0.5, "DATASETS.HOLD_OUT")
    require(
        "from 0 to 1",
        lambda x: x is None or (isinstance(x, int | float) and 0 <= x <= 1),
        "TEST.MIN_SCORE",
    )
    require(
        "[low, high], both positive",
        lambda x: len(x) == 2 and 0 < x[0] <= x[1],
        f"{augment}.MULTI_SCALE",
        f"{augment}.ZOOM",
    )
