"""A region-text pretraining run, on a folder of unlabelled photos."""

from pathlib import Path
from typing import Any

from detectron2.config import CfgNode
from detectron2.utils import comm

from ..console import say
from ..data.images import find_photos
from ..data.inspection import inspect_files
from ..encoders.region_weights import PREFIX, write_region_weights
from ..errors import UserError
from ..model_folder import REGION_ENCODER
from .loop import fit
from .settings import complete_config


def pretrains(cfg: CfgNode) -> bool:
    return cfg.MODEL.META_ARCHITECTURE == "RegionTextPretraining"


def pretrain(cfg: CfgNode, folder: Path) -> None:
    found = inspect_files(find_photos(folder.absolute())).split
    for problem in found.problems:
        say(f"{problem}. It is left out.")
    if not (photos := found.photos):
        raise UserError(f"{folder}: holds no photos.")
    result = Path(cfg.OUTPUT_DIR, REGION_ENCODER)

    def save(model: Any) -> None:
        if comm.is_main_process():
            write_region_weights(
                {PREFIX + k: x for k, x in model.student_weights().items()}, result
            )

    fit(complete_config(cfg, photos), photos, save, result)
    say(f"To fine-tune from it, add: MODEL.CLIP.REGION_WEIGHTS {result}")
