"""Which of a folder's JSON files are COCO labels, and of which split."""

import re
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path

from ...errors import UserError
from ...files import MAX_JSON_BYTES, open_regular_file, read_json
from ..dataset import Problem, Split
from ..export import MODEL_LABELLED, WRITTEN_BY
from ..folders import SPLIT_NAMES, walk
from .coco import read_coco
from .layout import Splits, only_labels

_PEEK = 2**16


def coco_splits(folder: Path, jsons: Sequence[Path]) -> Splits:
    named, damaged = defaultdict(list), defaultdict(list)
    for file in jsons:
        words = re.findall("[a-z]+", str(file.relative_to(folder)).lower())
        split = next((SPLIT_NAMES[word] for word in words if word in SPLIT_NAMES), None)
        try:
            if _is_coco(file, folder):
                named[split].append(file)
        except UserError:
            damaged[split].append(file)
    if not named:
        return {}
    found = {split: files for split, files in (damaged | named).items() if split}
    if None in named and not ("train" in found or {"val", "test"} <= found.keys()):
        found["train"] = named[None]
    files = {
        split: only_labels(found[split]) for split in ("train", "val", "test") if split in found
    }
    splits: Splits = {split: partial(read_coco, file, folder) for split, file in files.items()}
    first = next(iter(files))
    return splits | {
        first: partial(_read_and_name_the_rest, files[first], folder, [*files.values()])
    }


def is_model_labelled(file: Path) -> bool:
    return MODEL_LABELLED.encode() in _start(file)


def _read_and_name_the_rest(file: Path, folder: Path, used: Sequence[Path]) -> Split:
    split = read_coco(file, folder)
    for other in (x for x in walk(folder) if x.suffix.lower() == ".json" and x not in used):
        with suppress(UserError):
            if _is_coco(other, folder):
                cause = (
                    f"these labels are not used. Those in {', '.join(x.name for x in used)} are."
                )
                split.problems.append(Problem("unused labels", other, cause))
    return split


def _start(file: Path) -> bytes:
    with open_regular_file(file, MAX_JSON_BYTES) as opened:
        return opened.read(_PEEK)


def _is_coco(file: Path, folder: Path) -> bool:
    """Labels that a run or ``split`` left somewhere inside the dataset do not count."""
    start = _start(file)
    if WRITTEN_BY.encode() in start:
        return file.parent == folder and MODEL_LABELLED.encode() not in start
    if b'"file_name"' in start or (b'"category_id"' in start and b'"annotations"' in start):
        return True
    content = read_json(file)
    return isinstance(content, dict) and {"images", "annotations"} <= content.keys()
