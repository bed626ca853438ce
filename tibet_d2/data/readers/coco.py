"""Labels in COCO form, and in COCO Camera Traps, which adds sites, bursts and empty frames."""

import math
import reprlib
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from typing import Any

import numpy as np

from ...errors import UserError
from ...files import read_json
from ...knowledge.species import name_key, one_line
from ..dataset import GUESSED, LEFT_OUT, Problem, Split
from ..export import MODEL_LABELLED, PHOTO_FOLDER
from ..folders import split_of
from ..images import find_photos
from .pairing import locate, only_photo
from .records import EMPTY, OVERSHOOT, Box, Record, assemble, rotate_box


def read_coco(file: Path, root: Path | None = None, photos: Path | None = None) -> Split:
    """Photos are in ``photos``, if given, or else in a usual place, or anywhere in ``root``."""
    here = file.absolute().parent
    root = root.absolute() if root else here.parent if here.name.lower() == "annotations" else here
    try:
        content = read_json(file)
        if not isinstance(content, dict):
            raise ValueError("export them again, in COCO, YOLO or Pascal VOC form")
        info = content["info"] if isinstance(content.get("info"), dict) else {}
        if not photos and PHOTO_FOLDER in info and (here / info[PHOTO_FOLDER]).is_dir():
            photos = (here / info[PHOTO_FOLDER]).resolve()
        root = photos.absolute() if photos else root
        usual = [root] if photos else _usual_places(file)
        categories, records, problems = _parse(content, file, usual, root, _is_label_studio(info))
        del content  # it takes most of the memory
    except KeyError as error:
        raise UserError(f"{file}: not COCO labels: the field {error} is missing.") from error
    except (AttributeError, OverflowError, RecursionError, TypeError, ValueError) as error:
        raise UserError(f"{file}: not COCO labels: {error}.") from error
    if info.get("description") == MODEL_LABELLED:
        cause = (
            "a model made these labels. Until you correct them, and give each `animal` its "
            "species, a score shows only agreement with that model."
        )
        problems.append(Problem(GUESSED, file, cause))
    if _holds_corners(records):
        cause = "its boxes are two corners. COCO's are [left, top, width, height]."
        problems.insert(0, Problem("impossible box", file, cause, True))
    return assemble(str(file), categories, records, problems, root)


def _is_label_studio(info: Mapping[str, Any]) -> bool:
    return str(info.get("contributor")).replace(" ", "").lower() == "labelstudio"


def _parse_id(value: Any) -> str:
    """Return an id as text, since some tools write 7 in one list and "7" or 7.0 in the other."""
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    if not isinstance(value, int | str):
        raise ValueError(f"an id must be an integer or a string, not {reprlib.repr(value)}")
    return str(value)


def _parse_name(value: Any) -> str:
    if isinstance(value, dict | list):
        raise ValueError(f"a name must be a string, not {reprlib.repr(value)}")
    return one_line(value)


def _parse(
    content: Any, file: Path, usual: Sequence[Path], root: Path, label_studio: bool
) -> tuple[dict[int, str], list[Record], list]:
    names = dict(
        sorted((int(_parse_id(c["id"])), _parse_name(c["name"])) for c in content["categories"])
    )
    images = {_parse_id(image["id"]): image for image in content["images"]}
    if len(images) < len(content["images"]) or len(names) < len(content["categories"]):
        raise UserError(f"{file}: two images, or two categories, have the same id.")
    species = {id: name for id, name in names.items() if name_key(name) not in EMPTY}

    boxes, unboxed, empty, problems = defaultdict(list), defaultdict(set), set(), []
    for number, annotation in enumerate(content["annotations"], 1):
        try:
            image, category = (
                _parse_id(annotation["image_id"]),
                int(_parse_id(annotation["category_id"])),
            )
            if image not in images or category not in names:
                missing = f"category {category}" if image in images else f"image {image}"
                raise ValueError(f"it refers to {missing}, which is not listed")
            if category not in species:
                empty.add(image)
            elif box := _box(annotation, category):
                if label_studio and annotation.get("segmentation"):
                    box = _normalize_box(box, images[image])
                boxes[image].append(box)
            else:
                unboxed[image].add(category)
        except (KeyError, OverflowError, TypeError, ValueError) as error:
            why = f"it has no {error}" if isinstance(error, KeyError) else error
            problems.append(Problem("bad label", file, f"annotation {number}: {why}.", True))

    def fault(id: str) -> str | None:
        if images[id].get("corrupt") in (True, "true", "True"):
            return "marked as corrupt"
        if id in unboxed and unboxed[id] - {box.category for box in boxes[id]}:
            return "a species but no box"
        return "no label, not even `empty`" if empty and id not in empty and not boxes[id] else None

    faults = {id: cause for id in images if (cause := fault(id))}
    problems += [
        Problem(LEFT_OUT, images[id]["file_name"], f"left out: {cause}.")
        for id, cause in faults.items()
    ]
    kept = {id: image for id, image in images.items() if id not in faults}
    paths = _find_photos([image["file_name"] for image in kept.values()], file, usual, root)
    records: dict[Path, Record] = {}
    for id, image in kept.items():
        path = only_photo(name := image["file_name"], paths.get(name, ()), file)
        if isinstance(path, Problem):
            problems.append(path)
        elif path in records:
            cause = f"images {records[path].id} and {id} are both {path}. Make them one."
            problems.append(Problem("listed twice", file, cause, True))
        else:
            records[path] = _record(image, path, file, boxes[id])
            # Label Studio writes the size before EXIF rotation, but boxes after it.
            records[path].boxes_are_upright = label_studio
    return species, list(records.values()), problems


def _box(annotation: Mapping[str, Any], category: int) -> Box | None:
    if not (values := annotation.get("bbox") or annotation.get("bbox_relative")):
        return None
    if len(values) != 4:
        raise ValueError(f"its box must be [left, top, width, height], not {values!r}")
    x, y, width, height = map(float, values)
    crowd = annotation.get("iscrowd") in (1, "1")
    box = Box(category, x, y, x + width, y + height, crowd, not annotation.get("bbox"))
    if not isinstance(attributes := annotation.get("attributes"), dict):
        return box
    if not annotation.get("segmentation"):  # the box of a mask or a polygon is already rotated
        return rotate_box(box, float(attributes.get("rotation") or 0))
    if "occluded" in attributes:
        # CVAT, which writes that attribute, sets iscrowd for every mask and ellipse.
        stated = (str(attributes.get(key)).lower() for key in ("iscrowd", "is_crowd"))
        return box._replace(crowd=not {"1", "true"}.isdisjoint(stated))
    return box


def _normalize_box(box: Box, image: Mapping[str, Any]) -> Box:
    """Label Studio scales a polygon by the stated image size, even where EXIF swaps its sides."""
    corners = np.divide(box[1:5], [float(image["width"]), float(image["height"])] * 2)
    left, top, right, bottom = corners.tolist()
    return Box(box.category, left, top, right, bottom, box.crowd, fractions=True)


def _record(image: Mapping[str, Any], path: Path, file: Path, boxes: list[Box]) -> Record:
    size = float(image.get("width") or 0), float(image.get("height") or 0)
    if not all(map(math.isfinite, size)):
        raise ValueError(f"the size of image {image['id']} is {size[0]:g}x{size[1]:g}")
    site, burst = (_parse_name(image.get(key)) or None for key in ("location", "seq_id"))
    id = int(image["id"]) if isinstance(image["id"], float) else image["id"]
    record = Record(id, path, file, boxes, size if min(size) > 0 else None, site, burst)
    with suppress(ValueError):  # the photo's own EXIF then stands in
        record.time = datetime.fromisoformat(str(image.get("datetime"))).replace(tzinfo=None)
    return record


def _usual_places(file: Path) -> list[Path]:
    """Beside the labels (Roboflow), in ``train2017`` for ``x_train2017.json``, and the like."""
    here, last_word = file.absolute().parent, file.stem.rpartition("_")[2]
    subset = file.stem.partition("_")[2] or last_word  # CVAT's, which may hold "_" itself
    inside = f"images/{subset}", last_word, f"images/{last_word}", "", "images"
    return [f for top in (here, here.parent) for name in inside if (f := top / name).is_dir()]


def _find_photos(
    names: Sequence[str], file: Path, usual: Sequence[Path], root: Path
) -> dict[str, list[Path]]:
    found = {}
    for name in names:
        places = (folder / name.replace("\\", "/") for folder in usual)
        if path := next(filter(Path.is_file, places), None):
            found[name] = [path]
    if lost := [name for name in names if name not in found]:
        split = split_of([file.absolute().parent.name, *file.stem.split("_")])
        others = {"train", "val", "test"} - {split} if split else ()
        depth = len(root.parts)
        photos = [x for x in find_photos(root) if split_of(x.parts[depth:-1]) not in others]
        here = file.absolute().parent
        base = here if all(here in x.parents for x in photos) else root
        found |= locate(lost, photos, base, moved=not found)
    return found


def _holds_corners(records: Sequence[Record]) -> bool:
    """Several boxes overshoot, and every one would fit if its size were its second corner."""
    overshooting = 0
    for record in records:
        width, height = record.size or (-1, -1)
        for _, left, top, right, bottom, *_ in record.boxes:
            if not (left < right - left <= width + 1 and top < bottom - top <= height + 1):
                return False
            overshooting += max(right / width, bottom / height) > 1 + OVERSHOOT
    return overshooting >= 3
