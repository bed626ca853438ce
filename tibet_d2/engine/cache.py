"""Training views with their frozen features, kept on disk so that each is encoded once."""

import hashlib
import shutil
from collections.abc import Callable
from pathlib import Path

import torch
from detectron2.config import CfgNode
from safetensors.torch import load_file, save
from torch import Tensor

from ..console import ProgressBar, say
from ..data.inputs import Input, labelled_input, load_batches, to_tensor
from ..data.views import TrainingViews
from ..files import atomic_path
from ..hardware import autocast

BATCH_SIZE = 4
SUFFIX = ".view"


class FeatureCache:
    """Gives each view as a model input: with its ``"frozen"`` features, if they have been kept.

    Args:
        folder: or None, to keep nothing.
        encoders: names all that the features depend on, apart from the view.
    """

    def __init__(
        self, views: TrainingViews, cfg: CfgNode, folder: Path | None, encoders: str
    ) -> None:
        self.views, self.cfg, self.folder, self.encoders = views, cfg, folder, encoders

    def __call__(self, index: int) -> Input:
        if self.folder is not None and (file := self._file(index)).exists():
            entry = load_file(file)
            image = entry.pop("image").movedim(-1, 0)
            sample = labelled_input(image, entry.pop("boxes"), entry.pop("classes"))
            return sample | {"frozen": [entry[str(i)].movedim(-1, 0) for i in range(len(entry))]}
        view = self.views[index]
        image = to_tensor(view.image, self.cfg.INPUT.FORMAT)
        return labelled_input(image, torch.tensor(view.boxes), torch.tensor(view.classes))

    def fill(
        self,
        encode: Callable[[list[Input]], list[list[Tensor]]],
        budget: float,
        title: str,
        part: tuple[int, int],
    ) -> None:
        """Encode the missing views, until the folder holds ``budget`` bytes or half of the room.

        ``part`` is this process's rank among those that share the work, and their number.
        """
        assert self.folder is not None
        self.folder.mkdir(parents=True, exist_ok=True)
        used = sum(file.stat().st_size for file in self.folder.glob(f"*{SUFFIX}"))
        budget = min(budget, (used + shutil.disk_usage(self.folder).free) / 2)
        own = range(part[0], len(self.views), part[1])
        missing = [i for i in own if not self._file(i).exists()]
        indices = iter(missing)
        with ProgressBar(title, len(own), len(own) - len(missing)) as bar:
            for batch in load_batches(self, missing, BATCH_SIZE, self.cfg):
                with autocast(self.cfg.MODEL.DEVICE, self.cfg.MODEL.PRECISION):
                    encoded = encode(batch)
                for sample, features in zip(batch, encoded, strict=True):
                    content = _serialise(sample, features)
                    used += part[1] * len(content)
                    if used > budget:
                        say("The feature cache is full; the other views are encoded as they come.")
                        return
                    with atomic_path(self._file(next(indices))) as partial:
                        partial.write_bytes(content)
                bar.advance(len(batch))

    def _file(self, index: int) -> Path:
        assert self.folder is not None
        key = hashlib.sha256(self.encoders.encode() + self.views.key(index)).hexdigest()
        return self.folder / f"{key[:32]}{SUFFIX}"


def _serialise(sample: Input, features: list[Tensor]) -> bytes:
    # Only maps are halved: boxes need their precision.
    maps = {str(i): x.half() if x.dim() == 3 else x.float() for i, x in enumerate(features)}
    maps["image"] = sample["image"]
    entry = {name: x.movedim(0, -1).contiguous() for name, x in maps.items()}
    instances = sample["instances"]
    return save(entry | {"boxes": instances.gt_boxes.tensor, "classes": instances.gt_classes})
