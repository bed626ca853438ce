"""From photos to the dicts that Detectron2 models take, and batches of them."""

from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch
from detectron2.config import CfgNode
from detectron2.data.detection_utils import convert_PIL_to_numpy
from detectron2.structures import Boxes, Instances
from PIL import Image
from torch.utils.data import DataLoader, Dataset

from ..errors import UserError
from .images import fitted_size, read_fitted

Input = dict[str, Any]


def to_tensor(image: Image.Image, channel_order: str) -> torch.Tensor:
    return torch.from_numpy(np.array(convert_PIL_to_numpy(image, channel_order))).permute(2, 0, 1)


def image_input(image: Image.Image, cfg: CfgNode) -> Input:
    """An RGB image at the model's size, in its channel order."""
    size = fitted_size(*image.size, cfg.INPUT.SIZE, cfg.INPUT.KEEP_ASPECT)
    tensor = to_tensor(image.resize(size, Image.Resampling.BILINEAR), cfg.INPUT.FORMAT)
    return {"image": tensor, "width": image.width, "height": image.height}


def photo_input(path: Path, cfg: CfgNode) -> Input:
    image, (width, height) = read_fitted(path, cfg.INPUT.SIZE, cfg.INPUT.KEEP_ASPECT)
    return image_input(image, cfg) | {"width": width, "height": height}


def labelled_input(image: torch.Tensor, boxes: torch.Tensor, classes: torch.Tensor) -> Input:
    instances = Instances(tuple(image.shape[1:]), gt_boxes=Boxes(boxes), gt_classes=classes)
    return {"image": image, "instances": instances}


class _Calls(Dataset):
    def __init__(self, make: Callable[[Any], Input]) -> None:
        self.make = make

    def __getitem__(self, key: Any) -> Input | UserError:
        try:
            return self.make(key)
        except UserError as error:  # raised in a worker, it would come wrapped in a traceback
            return error


def load_batches(
    make: Callable[[Any], Input], keys: Iterable[Any], batch_size: int, cfg: CfgNode
) -> Iterator[list[Input]]:
    """``make(key)`` for each key, in order. Workers help only where cores are spare."""
    spare = (
        torch.get_num_threads() // 4 if cfg.MODEL.DEVICE == "cpu" else cfg.DATALOADER.NUM_WORKERS
    )
    loader = DataLoader(
        _Calls(make),
        batch_size,
        sampler=keys,
        num_workers=min(cfg.DATALOADER.NUM_WORKERS, spare),
        collate_fn=list,
        generator=torch.Generator(),  # leaves the global one to the model
    )
    for batch in loader:
        for item in batch:
            if isinstance(item, UserError):
                raise item
        yield batch
