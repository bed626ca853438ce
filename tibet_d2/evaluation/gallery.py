"""Pictures of a model's worst mistakes."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from ..data.boxes import area
from ..data.images import read_photo
from ..knowledge.vocabulary import MIN_PERSON_SCORE, kind_of
from ..pages import bare_jpeg, data_uri
from ..pages.blur import blur_boxes
from .counts import Outcome
from .matching import Rows

PICTURES = 12
WINDOW = np.array([480, 360])
SURROUNDINGS = 2.5  # times the box
LEAST_VIEW = 0.3  # of the photo's width

Picture = dict[str, Any]


def worst_misses(outcome: Outcome) -> list[Picture]:
    """The largest, since they should be the easiest."""
    split, truth, found = outcome.matches.split, outcome.matches.truth, outcome.matches.found
    missed = np.flatnonzero(outcome.missed)
    frames = np.array([photo.width * photo.height for photo in split.photos])
    sizes = area(truth.boxes) / frames[truth.photos]
    pictures = []
    for row in _one_a_photo(truth, missed[np.argsort(-sizes[missed])]):
        if (other := outcome.mistaken_for.get(row)) is not None:
            fate = f"taken for {split.species[found.classes[other]]} ({found.scores[other]:.2f})"
        else:
            fate = f"scored only {truth.scores[row]:.2f}" if truth.scores[row] > 0 else "not found"
        pictures.append(_picture(outcome, truth, row, fate))
    return pictures


def worst_false_alarms(outcome: Outcome) -> list[Picture]:
    found, alarms = outcome.matches.found, outcome.false_alarms()
    rows = _one_a_photo(found, alarms[np.argsort(-found.scores[alarms])])
    return [_picture(outcome, found, row, f"scored {found.scores[row]:.2f}") for row in rows]


def _one_a_photo(rows: Rows, order: Iterable[int]) -> list[int]:
    first: dict[int, int] = {}
    for row in order:
        first.setdefault(rows.photos[row], row)
    return list(first.values())[:PICTURES]


def _get_person_boxes(outcome: Outcome, image_index: int) -> np.ndarray:
    """Return the boxes [N, 4] of the people who are labeled or detected in one image."""
    matches = outcome.matches
    is_person = np.array([kind_of(name) == "person" for name in matches.split.species])
    image, predictions = matches.split.photos[image_index], matches.found
    rows = [
        i
        for i in predictions.of(image_index)
        if is_person[predictions.classes[i]]
        and predictions.scores[i] >= min(outcome.threshold, MIN_PERSON_SCORE)
    ]
    return np.concatenate([image.boxes[is_person[image.classes]], predictions.boxes[rows]])


def _picture(outcome: Outcome, rows: Rows, row: int, fate: str) -> Picture:
    split, truth, found = outcome.matches.split, outcome.matches.truth, outcome.matches.found
    index, box = rows.photos[row], rows.boxes[row]
    photo = split.photos[index]
    size = np.array([photo.width, photo.height])
    zoom = max(*(SURROUNDINGS * (box[2:] - box[:2]) / WINDOW), LEAST_VIEW * size[0] / WINDOW[0])
    view = np.minimum(zoom * WINDOW, size)
    corner = ((box[:2] + box[2:] - view) / 2).clip(0, size - view)
    scale = (WINDOW / view).min()
    width, height = np.ceil(view * scale).astype(int).tolist()
    image = read_photo(photo.path, int(size.max() * scale))
    crop = np.hstack([corner, corner + view]) / np.tile(size, 2)
    image = blur_boxes(image, _get_person_boxes(outcome, index) / np.tile(size, 2))
    image = image.resize((width, height), box=tuple(crop.clip(0, 1) * (image.size * 2)))

    boxes = []
    for style, side, shown in (
        ("label", truth, outcome.animals),
        ("detection", found, outcome.shown),
    ):
        for i in (i for i in side.of(index) if shown[i]):
            corners = ((side.boxes[i] - np.tile(corner, 2)) * scale).round().tolist()
            boxes.append((f"{style} fault" if side is rows and i == row else style, corners))
    return {
        "address": data_uri(bare_jpeg(image), "image/jpeg"),
        "width": width,
        "height": height,
        "boxes": boxes,
        "caption": f"{split.species[rows.classes[row]]}, {fate}",
        "file": f"{photo.site}: {photo.path.name}" if photo.site else photo.path.name,
    }
