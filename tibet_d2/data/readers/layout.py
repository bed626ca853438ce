"""The splits of a folder in which each photo has a label file, and nothing else describes them."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from functools import cache, partial
from pathlib import Path

from ...errors import UserError
from ...files import read_lines
from ..dataset import LEFT_OUT, Problem, Split
from ..folders import SPLIT_NAMES, split_of
from ..images import is_photo
from .pairing import locate, only_photo

Splits = dict[str, Callable[[], Split]]
Reader = Callable[[str, list[Path], list[Problem]], Split]


def split_lists(files: Sequence[Path]) -> list[Path]:
    """Such as Darknet's ``train.txt``, or Pascal VOC's ``ImageSets/Main/val.txt``."""
    lists = [x for x in files if x.suffix.lower() == ".txt" and x.stem.lower() in SPLIT_NAMES]
    pictured = {x.stem for x in files if lists and is_photo(x)}  # test.txt may label test.jpg
    lists = [x for x in lists if x.stem not in pictured]
    return [x for x in lists if x.parent.name == "Main"] or lists


def divide(
    root: Path,
    files: Sequence[Path],
    photos: Sequence[Path],
    labels: Mapping[Path, Path],
    problems: Sequence[Problem],
    read: Reader,
) -> Splits:
    """By lists of photos if there are any, or else by the names of folders."""
    members: dict[str | None, list[Path]] = defaultdict(list)
    faults: dict[str | None, list[Problem]] = defaultdict(list)
    by_folder = cache(lambda folder: split_of(folder.parts[len(root.parts) :]))
    for file in split_lists(files):
        split, names = SPLIT_NAMES[file.stem.lower()], dict.fromkeys(read_lines(file))
        found = locate(names, photos, root, suffix=False)
        for name in names:
            if isinstance(photo := only_photo(name, found.get(name, ()), file), Problem):
                faults[split].append(photo)
            else:
                members[split].append(photo)
    listed = {photo for group in members.values() for photo in group}
    for photo in (x for x in photos if x not in listed):
        named = by_folder(photo.parent) or by_folder(labels.get(photo, photo).parent)
        members[None if listed else named].append(photo)
    rest = members.pop(None, [])
    if "train" in members:
        cause = "left out: in no split."
        faults["train"] += [Problem(LEFT_OUT, photo, cause) for photo in rest if photo in labels]
    elif any(photo in labels for photo in rest):
        members["train"] = rest
    splits = [x for x in ("train", "val", "test") if x in members or x in faults] or ["train"]
    for problem in problems:
        named = by_folder(Path(problem.file).parent)
        faults[named if named in splits else splits[0]].append(problem)
    return {x: partial(read, f"{root} ({x})", members[x], faults[x]) for x in splits}


def only_labels(files: list[Path]) -> Path:
    if len(files) > 1:
        raise UserError(f"Both {files[0]} and {files[1]} could be the labels. Give the one to use.")
    return files[0]
