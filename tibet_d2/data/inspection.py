"""Decoding every photo of a split, which reading its labels does not do."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from datetime import datetime
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ..console import track
from ..processes import count_threads
from .capture import capture_time
from .copies import LENGTH, SIDE, signature
from .dataset import Photo, Problem, Split, refuse
from .images import UnreadablePhoto, read_photo
from .readers.records import Record, assemble

QUIET_BELOW = 100


class Inspected(NamedTuple):
    split: Split  # with capture times, and with problems in place of the photos that do not decode
    signatures: np.ndarray  # [photos, LENGTH], for finding near-copies


def inspect(split: Split) -> Inspected:
    photos, signatures, problems = [], [], list(split.problems)
    pool = ThreadPoolExecutor(count_threads())
    try:
        seen = zip(split.photos, pool.map(_look, split.photos), strict=True)
        for photo, found in track(seen, "Checking photos", len(split.photos), QUIET_BELOW):
            if isinstance(found, Problem):
                problems.append(found)
            else:
                photos.append(replace(photo, time=photo.time or found[0], descriptor=found[1]))
                signatures.append(found[1])
    finally:
        pool.shutdown(cancel_futures=True)
    table = np.array(signatures, np.float32).reshape(-1, LENGTH)
    return Inspected(replace(split, photos=photos, problems=problems), table)


def get_descriptors(images: Sequence[Photo]) -> np.ndarray:
    """Return the descriptors [images, LENGTH], and decode only the images that have none yet."""
    missing = inspect(Split("the images", [], [], [x for x in images if x.descriptor is None]))
    refuse(missing.split.problems)
    decoded = iter(missing.signatures)
    descriptors = [next(decoded) if x.descriptor is None else x.descriptor for x in images]
    return np.array(descriptors, np.float32).reshape(-1, LENGTH)


def inspect_files(paths: Sequence[Path]) -> Inspected:
    """The same for photos that have no labels."""
    records = [Record(i, path, path) for i, path in enumerate(paths)]
    return inspect(assemble("the photos", {}, records))


def _look(photo: Photo) -> tuple[datetime | None, np.ndarray] | Problem:
    try:
        return capture_time(photo.path), signature(read_photo(photo.path, 2 * SIDE))
    except UnreadablePhoto as error:
        return error.problem
