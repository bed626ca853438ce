"""From labels as a file states them to a :class:`Split`, checked against the photos' headers."""

import math
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ...console import track
from ...errors import UserError
from ...knowledge.species import distinct, name_key
from ..dataset import Photo, Problem, Split, positions
from ..folders import is_plain, split_of, strip_camera_made
from ..images import Header, UnreadablePhoto, read_header

# Category names that mark a frame with no animal, as given by ``name_key``.
EMPTY = "empty", "blank", "empty frame", "nothing", "no animal", "false trigger"
OVERSHOOT = 0.05  # of the photo's side: more than this is no rounding error
QUIET_BELOW = 5000  # photos, which take about a second


class Box(NamedTuple):
    category: int
    left: float
    top: float
    right: float
    bottom: float
    crowd: bool = False
    fractions: bool = False  # of the photo's sides, and not pixels


@dataclass(slots=True)
class Record:
    id: int | str
    path: Path
    source: str | Path  # the label file
    boxes: list[Box] = field(default_factory=list)
    size: tuple[float, float] | None = None  # that the photo had when it was labelled
    site: str | None = None
    burst: str | None = None
    time: datetime | None = None
    boxes_are_upright: bool = False  # whichever orientation ``size`` has


def rotate_box(box: Box, degrees: float) -> Box:
    """Return the bounding box of ``box``, in pixels, rotated about its centre."""
    if not degrees:
        return box
    cos, sin = abs(math.cos(math.radians(degrees))), abs(math.sin(math.radians(degrees)))
    x, y = (box.left + box.right) / 2, (box.top + box.bottom) / 2
    dx, dy = box.right - x, box.bottom - y
    dx, dy = round(dx * cos + dy * sin, 6), round(dx * sin + dy * cos, 6)
    return box._replace(left=x - dx, top=y - dy, right=x + dx, bottom=y + dy)


def assemble(
    source: str,
    categories: Mapping[int, str],
    records: Sequence[Record],
    problems: Sequence[Problem] = (),
    root: Path | None = None,
) -> Split:
    """Build a split. Categories of one name become one species, and those in ``EMPTY`` none.

    The directories below ``root`` may name sites.
    """
    if not all(map(name_key, categories.values())):
        raise UserError(f"{source}: a species' name is blank.")
    categories = {id: name for id, name in categories.items() if name_key(name) not in EMPTY}
    species, problems = distinct(categories.values()), list(problems)
    classes = dict(zip(categories, positions(categories.values(), species).tolist(), strict=True))
    ids = {position: id for id, position in classes.items()}

    opened = []
    for record in track(records, "Reading labels", len(records), QUIET_BELOW):
        try:
            header = read_header(record.path)
        except UnreadablePhoto as error:
            problems.append(error.problem)
            continue
        record.boxes = [box for box in record.boxes if box.category in categories]
        if record.boxes_are_upright:
            if record.size and _as_stored(record, header):
                record.size = record.size[1], record.size[0]
            header = header._replace(orientation=1)
        opened.append((record, header))
    # A photo turned by 180 degrees has the same size either way, so the others must tell.
    tool_ignored_exif = {_as_stored(*pair) for pair in opened} - {None} == {True}
    sites = _folder_sites({r.path.parent for r in records}, root, species) if root else {}

    # pycocotools loses every box of a photo numbered 7 beside one named "7b".
    mixed_ids = len({type(record.id) for record in records}) > 1

    photos = []
    for record, header in opened:
        as_stored = _as_stored(record, header)
        turn = header.orientation if as_stored or (as_stored is None and tool_ignored_exif) else 1
        table = np.array(record.boxes, dtype=float).reshape(-1, len(Box._fields))
        boxes, found = _upright_boxes(record, header.size, turn, table[:, 1:5], table[:, 6:] > 0)
        if as_stored is None and turn != header.orientation and record.size and len(table):
            cause = "its EXIF turns it, and its boxes are taken to be drawn on the turned photo."
            problems.append(Problem("orientation", record.path, cause))
        problems += found
        keep = (boxes[:, 2:] > boxes[:, :2]).all(1)
        own = np.array([classes[box.category] for box in record.boxes], dtype=int)
        labels = boxes[keep], own[keep], table[keep, 5] > 0
        site = record.site or sites.get(record.path.parent)
        id = str(record.id) if mixed_ids else record.id
        photos.append(
            Photo(id, record.path, *header.size, *labels, site, record.burst, record.time)
        )
    return Split(source, species, [ids[i] for i in range(len(species))], photos, problems)


def _same_shape(a: Sequence[float], b: Sequence[float]) -> bool:
    return math.isclose(a[0] / a[1], b[0] / b[1], rel_tol=0.02)


def _as_stored(record: Record, header: Header) -> bool | None:
    """Whether it was labelled without its EXIF rotation, if the size in its labels can tell."""
    if header.orientation < 5 or not record.size or _same_shape(header.size, header.size[::-1]):
        return None
    return _same_shape(record.size, header.size[::-1])


def _upright_boxes(
    record: Record, size: tuple[int, int], turn: int, corners: np.ndarray, fractions: np.ndarray
) -> tuple[np.ndarray, list[Problem]]:
    """Cut off at the border. ``turn`` is the EXIF orientation that the boxes have yet to follow."""
    seen = size[::-1] if turn >= 5 else size
    stated, problems = record.size or seen, []

    def report(kind: str, cause: str, error: bool = True) -> None:
        problems.append(Problem(kind, record.source, cause, error, record.path))

    name = record.path.name
    if not _same_shape(stated, seen):
        report(
            "size mismatch",
            f"{name} was labelled at {stated[0]:g}x{stated[1]:g}, but it is {size[0]}x{size[1]}. "
            "Restore the photo as it was labelled, uncropped and with its EXIF.",
        )
        return np.zeros_like(corners), problems
    limits = np.array(seen * 2)
    # Photos are often shrunk after labelling.
    whole = corners * np.where(fractions, limits, limits / (stated * 2))
    boxes = np.nan_to_num(whole, posinf=0, neginf=0).clip(0, limits)
    sides, beyond = boxes[:, 2:] - boxes[:, :2], (abs(whole - boxes) / limits).max(1)
    tiny = (abs(corners) <= 1).all(1) & ~fractions[:, 0]
    for i in np.flatnonzero((sides <= 0).any(1) | tiny | ~(beyond <= OVERSHOOT)):
        box = f"box {i + 1} of {name}"
        if (sides[i] <= 0).any() or not np.isfinite(beyond[i]):
            report("impossible box", f"{box} has no area inside the photo. Correct or remove it.")
        elif tiny[i]:
            report("impossible box", f"{box} is in fractions of the photo. It must be in pixels.")
        elif turn >= 5:
            report("impossible box", f"{box} fits only the upright photo. Swap width and height.")
        else:
            report("box past the border", f"{box} reaches outside it, and is cut off.", False)
    return _turned(boxes, size, turn), problems


def _turned(boxes: np.ndarray, size: tuple[int, int], orientation: int) -> np.ndarray:
    if orientation >= 5:
        boxes = boxes[:, [1, 0, 3, 2]]
    for axis, mirrored in enumerate([(2, 3, 6, 7), (3, 4, 7, 8)]):
        if orientation in mirrored:
            boxes[:, [axis, axis + 2]] = size[axis] - boxes[:, [axis + 2, axis]]
    return boxes


def _folder_sites(folders: set[Path], root: Path, species: Sequence[str]) -> dict[Path, str]:
    """The highest folder in which photos differ, of those not named for a split or a species."""
    taken = {*map(name_key, species), *EMPTY}

    def tells(name: str) -> bool:
        return not (is_plain(name) or split_of([name]) or name_key(name) in taken)

    paths = {folder: Path(os.path.relpath(folder, root)).parts for folder in folders}
    stripped = strip_camera_made(paths.values())
    names = {folder: tuple(filter(tells, stripped[parts])) for folder, parts in paths.items()}
    if len(set(names.values())) == 1 and any(".." in parts for parts in paths.values()):
        return {}  # it is only the way from the labels to the photos
    depth = len(os.path.commonprefix(list(names.values()))) + 1
    return {folder: "/".join(parts[:depth]) for folder, parts in names.items() if parts}
