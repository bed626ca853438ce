"""Whether the directories of a label and of an image name different cameras.

Every card has an IMG_0001, so a matching file name alone does not show that a label is an image's.
"""

import os
import re
from functools import lru_cache
from pathlib import Path, PureWindowsPath

from ..folders import Parts, folded, is_plain, split_of

# A directory with such a word is named for its kind of content, and not for a camera.
_CONTENT_WORD = re.compile(
    r"annot|label|box(?:es)?\b|yolo|\bvoc|coco|darknet|export|project|truth|\bgt\b|checked|corrected"
    r"|\bpics\b|\braw\b|original|frames|resized|dcim|标注|标签|图片|照片"
)


def is_other_camera(label: Path, image: Path) -> bool:
    """Compare the directories of a label file and an image, below those that they share."""
    return label.parent != image.parent and _compare_directories(label.parent, image.parent)


@lru_cache(4096)
def _compare_directories(first: Path, second: Path) -> bool:
    depth = len(os.path.commonprefix([first.parts, second.parts]))
    a, b = first.parts[depth:], second.parts[depth:]
    return _have_sibling_names(a, b) or _have_distinct_names(a, b)


def names_other_camera(stated_directory: str, image_directory: Path, root: Path) -> bool:
    """Compare the directory that a label states with that of an image in the dataset ``root``."""
    stated = tuple(x for x in stated_directory.split("/") if x not in ("", ".", ".."))
    actual = Path(os.path.relpath(image_directory, root)).parts
    if _have_sibling_names(stated, actual or (root.absolute().name,)):
        return True
    # What precedes "images" in another machine's absolute path says nothing of a camera.
    if PureWindowsPath(stated_directory).root and stated and is_plain(stated[-1]):
        return False
    return _have_distinct_names(stated, actual)


def _have_sibling_names(first: Parts, second: Parts) -> bool:
    """Whether the two have names that differ only in their digits, as ``cam1`` and ``cam2`` do."""
    a, b = ({folded(name) for name in parts} for parts in (first, second))
    patterns = ({re.sub(r"\d+", "0", name) for name in names} for names in (a - b, b - a))
    return bool(set.intersection(*patterns))


def _have_distinct_names(first: Parts, second: Parts) -> bool:
    """Whether they name different splits, or each has a possible camera that the other lacks."""
    if len({split_of(first), split_of(second)} - {None}) > 1:
        return True
    a, b = ({folded(x) for x in parts if _may_name_camera(x)} for parts in (first, second))
    return bool(a - b and b - a)


def _may_name_camera(name: str) -> bool:
    words = folded(name).replace("_", " ")
    return not (is_plain(name) or split_of([name]) or _CONTENT_WORD.search(words))
