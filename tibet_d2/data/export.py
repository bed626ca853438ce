"""Writing splits in COCO form."""

import json
import os
from collections.abc import Callable, Mapping
from functools import cache
from pathlib import Path
from typing import Any

from ..errors import UserError
from ..files import write_text
from .dataset import Photo, Split

WRITTEN_BY = "Written by tibet_d2"
MODEL_LABELLED = f"{WRITTEN_BY}: model-labelled"
PHOTO_FOLDER = "photo_folder"  # under ``info``: the way from the labels to their photos


def to_coco(split: Split, name: Callable[[Path], str] = lambda path: path.name) -> dict[str, Any]:
    """``name`` gives each photo's ``file_name``."""
    annotations: list[dict[str, Any]] = []
    for photo in split.photos:
        rows = zip(photo.boxes.tolist(), photo.classes, photo.crowd, strict=True)
        for (left, top, right, bottom), index, crowd in rows:
            annotations.append(
                {
                    "id": len(annotations) + 1,  # pycocotools scores a match with id 0 as a miss
                    "image_id": photo.id,
                    "category_id": split.category_ids[index],
                    "bbox": [left, top, right - left, bottom - top],
                    "area": (right - left) * (bottom - top),
                    "iscrowd": int(crowd),
                }
            )
    categories = sorted(zip(split.category_ids, split.species, strict=True))
    return {
        "info": {"description": WRITTEN_BY},
        "images": [_image(photo, name(photo.path)) for photo in split.photos],
        "categories": [{"id": id, "name": species} for id, species in categories],
        "annotations": annotations,
    }


def _image(photo: Photo, name: str) -> dict[str, Any]:
    image = {"id": photo.id, "file_name": name, "width": photo.width, "height": photo.height}
    known = {"location": photo.site, "seq_id": photo.burst, "datetime": photo.time}
    return image | {key: str(value) for key, value in known.items() if value is not None}


def write_splits(splits: Mapping[str, Split], out: Path) -> None:
    """Make ``out`` a dataset whose labels point to the photos where they are."""
    way_to = cache(lambda folder: Path(os.path.relpath(folder.resolve(), out.resolve())))
    texts = {
        out / f"{name}.json": json.dumps(
            to_coco(x, lambda p: (way_to(p.parent) / p.name).as_posix())
        )
        for name, x in splits.items()
    }
    for file in (out / f"{name}.json" for name in ("train", "val", "test")):
        if file.exists() and file.read_bytes() != texts.get(file, "").encode():
            raise UserError(f"{file}: already holds other labels. Choose another --out.")
    for file, text in texts.items():
        write_text(file, text)
