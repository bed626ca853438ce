"""Recognising a dataset from its folder or its main file."""

import re
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

from ..errors import UserError
from ..files import read_text
from .dataset import Split
from .folders import walk
from .images import is_photo
from .readers.coco import read_coco
from .readers.coco_layout import coco_splits, is_model_labelled
from .readers.layout import Splits, only_labels
from .readers.pairing import stem
from .readers.voc import voc_splits
from .readers.yolo import folder_splits, label_files, yaml_splits


def find_splits(data: Path) -> Splits:
    """A reader for each of ``train``, ``val`` and ``test`` that ``data`` has.

    Labels that are not divided into splits count as ``train``. A reader lists the problems of
    single photos, and does not raise them: see :meth:`Split.usable`.
    """
    if not data.exists():
        raise UserError(f"{data}: no such file or folder.")
    if data.is_dir():
        return _folder_splits(data.absolute())
    if data.suffix.lower() == ".json":
        return {"train": partial(read_coco, data)}
    if data.suffix.lower() in (".yaml", ".yml"):
        return yaml_splits(data)
    raise UserError(f"{data}: give a dataset's folder, its YOLO .yaml or its COCO .json.")


def training_splits(data: Path) -> tuple[Split, Split | None]:
    splits = find_splits(data)
    if "train" not in splits:
        raise UserError(f"{data}: has no train split, only {', '.join(splits)}.")
    return splits["train"]().usable(), splits["val"]().usable() if "val" in splits else None


def evaluation_split(data: Path, name: str | None) -> Split:
    splits = find_splits(data)
    name = name or (next(iter(splits)) if len(splits) == 1 else "val")
    if name not in splits:
        raise UserError(f"{data}: has no {name} split. Give --split {' or '.join(splits)}.")
    return splits[name]().usable()


def find_train_split(data: Path) -> Callable[[], Split] | None:
    """Return the reader of the train split, if ``data`` is divided into splits."""
    splits = find_splits(data)
    return splits.get("train") if len(splits) > 1 else None


def _folder_splits(folder: Path) -> Splits:
    """The usual places come first, since they need no walk through every photo."""
    if yamls := _visible(folder, "data.y*ml", "dataset.y*ml"):
        return yaml_splits(only_labels(yamls))
    jsons = _visible(folder, "*.[jJ][sS][oO][nN]", "*/*.[jJ][sS][oO][nN]")
    if splits := coco_splits(folder, jsons):
        return splits
    files = list(walk(folder))
    if yamls := _highest(
        [x for x in files if x.suffix.lower() in (".yaml", ".yml") and _is_yolo(x)]
    ):
        return yaml_splits(
            only_labels([x for x in yamls if x.stem in ("data", "dataset")] or yamls)
        )
    deeper = [x for x in files if x.suffix.lower() == ".json" and x not in jsons]
    if splits := _loose_splits(folder, files) or coco_splits(folder, deeper):
        return splits
    # A model's guesses count only where nobody has labelled. A lone file's reader names its fault.
    if len(last := [x for x in jsons if is_model_labelled(x)] or jsons) == 1:
        return {"train": partial(read_coco, last[0], folder)}
    raise UserError(
        f"{folder}: holds no labels in COCO, YOLO or Pascal VOC form. "
        "`tibet-d2 detect --species` needs none."
    )


def _loose_splits(folder: Path, files: Sequence[Path]) -> Splits:
    """Of a label file for each photo, in whichever form covers the other's photos."""
    xmls, texts = [x for x in files if x.suffix.lower() == ".xml"], label_files(files)
    only_yolo = set[str]()
    if xmls and texts:
        photos, voc, yolo = (
            {stem(x.name) for x in xs} for xs in (filter(is_photo, files), xmls, texts)
        )
        only_voc, only_yolo = photos & (voc - yolo), photos & (yolo - voc)
        if only_voc and only_yolo:
            raise UserError(
                f"{folder}: {min(only_voc)} is labelled in Pascal VOC form and {min(only_yolo)} in "
                "YOLO form. Save them all in one."
            )
    return ({} if only_yolo else voc_splits(folder, files)) or folder_splits(folder, files)


def _is_yolo(file: Path) -> bool:
    return bool(re.search(r"(?m)^[^\w\n]*names\W?\s*:", read_text(file)))


def _highest(files: Sequence[Path]) -> list[Path]:
    depth = min((len(file.parts) for file in files), default=0)
    return [file for file in files if len(file.parts) == depth]


def _visible(folder: Path, *patterns: str) -> list[Path]:
    found = (path for pattern in patterns for path in folder.glob(pattern))
    return sorted(path for path in found if not path.name.startswith("."))
