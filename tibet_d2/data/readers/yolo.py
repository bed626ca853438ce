"""Labels in YOLO form: a text file of boxes for each photo, and a file that names the classes."""

import os
import re
from collections import defaultdict
from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from contextlib import suppress
from functools import cache, partial
from pathlib import Path
from typing import Any

from ...errors import UserError
from ...files import read_lines, read_text, read_yaml
from ...knowledge.species import one_line
from ..dataset import Problem, Split
from ..folders import SPLIT_NAMES, split_of, walk
from ..images import find_photos, is_photo
from .layout import Splits, divide, split_lists
from .pairing import Pairing, locate, only_photo, pair_labels, report_orphans, stem
from .records import Box, Record, assemble

_NAMES_FILE = re.compile(r"(_?classes|labels|names)\.txt|.*\.(names|labels)", re.IGNORECASE)
_NOTES = re.compile(r"(readme|licen[cs]e|notes).*", re.IGNORECASE)
_BOX_LINE = re.compile(r"\s*\d[\d.]*(\s+[-+.,\de]+){4}")
_WIDE_COMMA = re.compile("[\N{FULLWIDTH COMMA}\N{IDEOGRAPHIC COMMA}]")
_METADATA_KEYS = "path", "names", "nc", "download"

Classes = Callable[[Path], Mapping[int, int]]  # from a label file's own numbers to categories


def yaml_splits(file: Path) -> Splits:
    """Of a dataset that an Ultralytics YAML file describes."""
    content = read_yaml(file)
    if not isinstance(content, dict):
        raise UserError(f"{file}: a YOLO dataset needs `names:` and `train:` or `val:`.")
    if "kpt_shape" in content:
        raise UserError(f"{file}: these are pose labels. Export the dataset for detection.")
    names = _names(file, content.get("names"))
    if str(content.get("nc") or len(names)).removesuffix(".0") != str(len(names)):
        raise UserError(
            f"{file}: `nc` is {content['nc']}, but `names` has {len(names)}: "
            f"{'; '.join(names.values())}. Make them agree, in the order of the class indices."
        )
    roots = [file.absolute().parent / str(content.get("path", "")), file.absolute().parent]
    split_entries, extra_subsets = defaultdict[str, list[str]](list), {}
    for key, entry in content.items():
        if entry in ("", "null", "~", []) or key in _METADATA_KEYS or isinstance(entry, dict):
            continue
        entries = [str(x) for x in (entry if isinstance(entry, list) else [entry])]
        exists = any(_places(roots, x) for x in entries)
        if split := SPLIT_NAMES.get(str(key).lower()):
            if exists or "roboflow" not in content:  # it lists all three, whichever it has
                split_entries[split] += entries
        elif exists and (image_count := _count_images(roots, entries)):
            extra_subsets[key] = entries, image_count  # CVAT allows any name for a subset
    if extra_subsets and "train" not in split_entries:
        split_entries["train"] = [x for entries, _ in extra_subsets.values() for x in entries]
        extra_subsets = {}
    if not split_entries:
        raise UserError(f"{file}: names no photos. Add `train:` or `val:` with their folder.")
    unused = [
        Problem(
            "unused labels",
            file,
            f"the subset `{key}`, of {image_count} image(s), is in no split. "
            f"To use it, list {entries[0]} under `train`, `val` or `test`.",
        )
        for key, (entries, image_count) in extra_subsets.items()
    ]
    return {
        split: partial(_read_entries, file, roots, entries, names, unused * (split == "train"))
        for split, entries in split_entries.items()
    }


def _count_images(roots: list[Path], entries: Sequence[str]) -> int:
    """Count the images that ``entries`` name. A value that is no list of images has none."""
    paths = [path for entry in entries for path in _places(roots, entry)[:1]]
    lists = [x for x in paths if x.suffix.lower() == ".txt"]
    listed = sum(is_photo(Path(line)) for x in lists for line in read_lines(x))
    return listed + sum(len(find_photos(x)) for x in paths if x not in roots)


def folder_splits(root: Path, files: Sequence[Path]) -> Splits:
    """Of a folder with no YAML file, as LabelImg, CVAT and Label Studio save it."""
    photos = list(filter(is_photo, files))
    texts = [x for x in label_files(files) if not _is_prediction(x, root)]
    labels, problems, orphans = pair_labels(photos, texts)
    problems += _report_orphans(orphans, photos, labels)
    if not labels and not problems:
        return {}
    lists = {x: _listed_names(x) for x in files if _NAMES_FILE.fullmatch(x.name)}
    if not lists:
        raise UserError(f"{root}: nothing names its species. Add classes.txt, with one on a line.")
    names = list(dict.fromkeys(one_line(name) for lines in lists.values() for name in lines))
    _check_class_count(files, max(lists.values(), key=len))

    @cache
    def classes(folder: Path) -> dict[int, int]:
        """LabelImg writes a list into each folder, and their orders may differ."""
        for above in (folder, *folder.parents):
            if near := [x for x in lists if above in x.parents]:
                near = [x for x in near if x.parent == above] or near
                if other := next((x for x in near if lists[x] != lists[near[0]]), None):
                    raise UserError(f"{near[0]} and {other} list different species. Keep one.")
                break
        return {i: names.index(one_line(name)) for i, name in enumerate(lists[near[0]])}

    read = partial(_read_split, root, dict(enumerate(names)), classes, labels)
    return divide(root, files, photos, labels, problems, read)


def _is_prediction(file: Path, root: Path) -> bool:
    return "runs" in file.parts[len(root.parts) :]  # where Ultralytics saves them


def _check_class_count(files: Sequence[Path], names: Sequence[str]) -> None:
    """Compare ``names`` with Darknet's ``obj.data``."""
    for file in (x for x in files if x.name == "obj.data"):
        stated = re.search(r"(?m)^classes *= *(\d{1,9})", read_text(file))
        if stated and int(stated[1]) != len(names):
            raise UserError(
                f"{file}: `classes` is {stated[1]}, but {len(names)} species are listed: "
                f"{'; '.join(names)}. Make them agree."
            )


def _names(file: Path, names: Any) -> dict[int, str]:
    try:
        numbered = dict(enumerate(names)) if isinstance(names, list) else names
        names = {int(index): one_line(name.strip()) for index, name in numbered.items()}
    except (AttributeError, TypeError, ValueError) as error:
        raise UserError(f"{file}: `names:` must list the species, or number them.") from error
    if joined := next(filter(_WIDE_COMMA.search, names.values()), None):
        raise UserError(
            f"{file}: `names` has the single name {joined!r}, because YAML does not separate "
            "names at a full-width comma. Type an ASCII comma."
        )
    return dict(sorted(names.items()))


def _listed_names(file: Path) -> list[str]:
    names = [one_line(line) for line in read_text(file).rstrip().splitlines()]
    if not names or not all(names):
        raise UserError(f"{file}: a line is blank, so the species' numbers are unclear.")
    if joined := next(filter(_WIDE_COMMA.search, names), None):
        raise UserError(
            f"{file}: the line {joined!r} has a full-width comma. Give one name a line."
        )
    return names


def label_files(files: Sequence[Path]) -> list[Path]:
    texts = [x for x in files if x.suffix.lower() == ".txt" and not _NOTES.fullmatch(x.stem)]
    lists = split_lists(files)
    return [x for x in texts if x not in lists and not _NAMES_FILE.fullmatch(x.name)]


def _read_entries(
    file: Path, roots: list[Path], entries: list[str], names: dict[int, str], unused: list[Problem]
) -> Split:
    root, places = next(filter(Path.is_dir, roots)), [_place(file, roots, x) for x in entries]
    found = [x for place in places for x in _photos(place, root)]
    photos = list(dict.fromkeys(x for x in found if isinstance(x, Path)))
    # Other splits' images may share these directories, and their labels are not orphans.
    directories = {x for parent in {p.parent for p in photos} for x in _usual(parent) if x.is_dir()}
    nearby = {x for directory in directories for x in directory.glob("[!.]*")}
    for twin in (x for place in places if place.is_dir() for x in _usual(place)[1:]):
        nearby.update(walk(twin) if twin.is_dir() else ())
    labels, problems, orphans = _pair_files(photos, nearby, loosely=False)
    if photos and labels.keys().isdisjoint(photos):
        labels, problems, orphans = _pair_files(photos, walk(root), loosely=True)
        if labels.keys().isdisjoint(photos) and not problems:
            example = f" {orphans[0]} matches no image." if orphans else ""
            raise UserError(
                f"{file}: none of the photos in {entries[0]} has a label file.{example} They "
                "belong beside the photos, or in `labels` beside `images`."
            )
        own = {labels[photo].parent for photo in photos if photo in labels}
        orphans = [x for x in orphans if x.parent in own]
    elif stems := {stem(x.name) for x in photos if x not in labels}:
        # Before an image counts as empty, look for its label file in the whole dataset.
        namesakes = (x for x in walk(root) if stem(x.name) in stems and not _is_prediction(x, root))
        elsewhere = _pair_files([], namesakes, loosely=False)
        labels, orphans = elsewhere.labels | labels, sorted({*orphans, *elsewhere.orphans})
    problems += _report_orphans(orphans, photos, labels)
    problems += [x for x in found if isinstance(x, Problem)] + unused
    same = {index: index for index in names}
    return _read_split(
        root, names, lambda _: same, labels, f"{file} ({entries[0]})", photos, problems
    )


def _pair_files(images: Sequence[Path], files: Iterable[Path], loosely: bool) -> Pairing:
    """Pair ``images``, and the other images among ``files``, with the label files among them."""
    files = sorted(files)
    return pair_labels(sorted({*images, *filter(is_photo, files)}), label_files(files), loosely)


def _report_orphans(
    orphans: Sequence[Path], images: Sequence[Path], labels: Container[Path]
) -> list[Problem]:
    """Report the ``orphans`` that hold boxes. The others are notes, or have nothing to lose."""

    def holds_boxes(file: Path) -> bool:
        with suppress(UserError):
            return bool(_BOX_LINE.match(read_text(file)))
        return False

    unlabeled = [x for x in images if x not in labels]
    return report_orphans(list(filter(holds_boxes, orphans)), unlabeled)


def _places(roots: list[Path], entry: str) -> list[Path]:
    parts = Path(entry := entry.replace("\\", "/")).parts
    # Roboflow writes ../train/images for a folder beside the YAML file, and others /content/train.
    places = [root / name for root in roots for name in (entry.removeprefix("../"), entry)]
    places += [roots[-1].joinpath(*parts[i:]) for i in range(1, len(parts)) if split_of(parts[i:])]
    return list(filter(os.path.exists, places))  # which is False for a name that is too long


def _place(file: Path, roots: list[Path], entry: str) -> Path:
    if places := _places(roots, entry):
        return places[0]
    raise UserError(f"{file}: {entry} does not exist in {roots[0]}. Correct or remove its line.")


def _photos(place: Path, root: Path) -> Sequence[Path | Problem]:
    if place.is_dir():
        return find_photos(place)
    if is_photo(place):
        return [place]
    names = [line.replace("\\", "/") for line in read_lines(place)]
    found = {name: [path] for name in names if (path := place.parent / name).is_file()}
    if lost := [name for name in names if name not in found]:
        found |= locate(lost, find_photos(root), root, moved=not found)
    return [only_photo(name, found.get(name, ()), place) for name in names]


def _usual(folder: Path) -> list[Path]:
    """Where the labels of a folder's photos are: in it, or in its twin under ``labels``."""
    tops = [x for x in (folder, *folder.parents) if x.name.lower() == "images"]
    return [folder, *(top.with_name("labels") / folder.relative_to(top) for top in tops[:1])]


def _read_split(
    root: Path,
    names: dict[int, str],
    classes: Classes,
    labels: Mapping[Path, Path],
    source: str,
    photos: list[Path],
    found: list[Problem],
) -> Split:
    records, problems = [], list(found)
    for id, photo in enumerate(photos, 1):
        records.append(Record(id, photo, label := labels.get(photo, photo)))
        if photo in labels:
            for box in _read_boxes(label, classes(label.parent)):
                (records[-1].boxes if isinstance(box, Box) else problems).append(box)
    if bare := [photo for photo in photos if photo not in labels]:
        cause = f"and {len(bare) - 1} other photo(s) have no label file, so they are empty frames."
        problems.append(Problem("no label file", bare[0], cause))
    return assemble(source, names, records, problems, root)


def _read_boxes(label: Path, classes: Mapping[int, int]) -> list[Any]:
    """A ``Box`` or a ``Problem`` for each line."""
    try:
        lines = read_text(label).splitlines()
    except UserError as error:
        return [Problem("bad label", label, str(error).removeprefix(f"{label}: "), True)]
    boxes: list[Box | Problem] = []
    for number, line in enumerate(lines, 1):
        if not line.strip():
            continue
        try:
            index, *values = map(float, line.split())
            corners, cause = _corners(values), f"class {index:g} is not among the species' names."
            if index in classes:
                boxes.append(Box(classes[int(index)], *corners, False, True))
                continue
        except ValueError:
            cause = f"expected `class x y width height`, the last four from 0 to 1: {line[:60]}"
        boxes.append(Problem("bad label", label, f"line {number}: {cause}", True))
    return boxes


def _corners(values: list[float]) -> tuple[float, float, float, float]:
    if not all(-0.5 < value < 1.5 for value in values):
        raise ValueError("not fractions of the photo")
    if len(values) >= 6 and len(values) % 2 == 0:  # an outline
        xs, ys = values[::2], values[1::2]
        return min(xs), min(ys), max(xs), max(ys)
    x, y, width, height = values[:4] if len(values) == 5 else values  # the fifth is a score
    return x - width / 2, y - height / 2, x + width / 2, y + height / 2
