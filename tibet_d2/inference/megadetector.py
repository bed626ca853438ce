"""Results in MegaDetector's batch output format, version 1.6."""

import hashlib
import json
from collections.abc import Collection, Iterable, Mapping, Sequence
from datetime import datetime
from pathlib import Path
from typing import Any, NamedTuple, TextIO

import numpy as np

from ..errors import UserError
from ..files import read_json
from ..knowledge.species import Species
from ..knowledge.vocabulary import kind_of
from .journal import Entry, Journal
from .outputs import write_json

RESULTS = "detections.json"
DETECTOR = "tibet_d2"
CATEGORIES = {"animal": "1", "person": "2", "vehicle": "3"}
KINDS = {id: kind for kind, id in CATEGORIES.items()}
_JPEG_SUFFIXES = ".jpg", ".jpeg"
_STILL_FRAME = {"still_image": True, "frame_rate": 1.0, "frames_processed": [0]}


class Sighting(NamedTuple):
    """One detection, with names in place of ids."""

    kind: str
    species: str  # blank for a person, a vehicle or an unnamed animal
    score: float
    species_score: float | None
    box: list[float]  # left, top, width and height, as fractions
    frame: int | None

    @property
    def label(self) -> str:
        return self.species or self.kind


def to_detections(
    found: np.ndarray, size: tuple[int, int], classes: Sequence[str], frame: int | None
) -> list[dict[str, Any]]:
    """From ``FOUND`` records, in the pixels of a frame of ``size``."""
    width, height = size
    rows = zip(
        found["box"].tolist(),
        found["score"].tolist(),
        found["class"].tolist(),
        found["species_score"].tolist(),
        strict=True,
    )
    detections = []
    for (left, top, right, bottom), score, index, species_score in rows:
        box = left / width, top / height, (right - left) / width, (bottom - top) / height
        kind = kind_of(classes[index])
        detection = {
            "category": CATEGORIES[kind or "animal"],
            "conf": round(score, 6),
            "bbox": [round(value, 5) for value in box],
        }
        if kind is None:
            detection["classifications"] = [[str(index), round(species_score, 4)]]
        detections.append(detection if frame is None else detection | {"frame_number": frame})
    return detections


def sightings(entry: Entry, species: Mapping[str, str]) -> list[Sighting]:
    found = []
    for x in entry.get("detections") or ():
        id, sureness = next(iter(x.get("classifications") or ()), (None, None))
        name = "" if id is None else species[id]
        found.append(
            Sighting(
                KINDS[x["category"]], name, x["conf"], sureness, x["bbox"], x.get("frame_number")
            )
        )
    return found


def species_by_id(species: Sequence[Species]) -> dict[str, Species]:
    return {str(i): x for i, x in enumerate(species) if kind_of(x.name) is None}


def write_results(
    file: TextIO, entries: Journal, species: Sequence[Species], threshold: float, root: Path
) -> None:
    named = species_by_id(species)
    content: dict[str, Any] = {
        "info": {
            "format_version": "1.6",
            "detector": DETECTOR,
            "detection_completion_time": f"{datetime.now():%Y-%m-%d %H:%M:%S}",
            # Timelapse takes these for its own, and would otherwise hide some of the results.
            "detector_metadata": {
                "typical_detection_threshold": float(threshold),
                "conservative_detection_threshold": float(threshold),
            },
            "photos_digest": _digest(root, (entry["file"] for entry in entries)),
            "settings_digest": entries.settings,
        },
        "detection_categories": KINDS,
        "classification_categories": {id: x.name for id, x in named.items()},
        "classification_category_descriptions": {
            id: x.scientific_name or x.name for id, x in named.items()
        },
    }
    write_json(file, content, images=map(_add_still_frame, entries))


def _add_still_frame(entry: Entry) -> Entry:
    """Timelapse takes any file but a JPEG for a video, and drops it unless it has a frame rate."""
    if (
        "frame_rate" in entry
        or "failure" in entry
        or entry["file"].lower().endswith(_JPEG_SUFFIXES)
    ):
        return entry
    detections = [x | {"frame_number": 0} for x in entry["detections"]]
    return entry | _STILL_FRAME | {"detections": detections}


def remove_still_frame(entry: Entry) -> Entry:
    """Return an entry of ``detections.json`` without the fields that only Timelapse needs."""
    if not entry.get("still_image"):
        return entry
    detections = [{k: v for k, v in x.items() if k != "frame_number"} for x in entry["detections"]]
    return {k: v for k, v in entry.items() if k not in _STILL_FRAME} | {"detections": detections}


def check_replaceable(path: Path, root: Path, files: Collection[str]) -> None:
    """Results may be replaced only by new ones for the same photos, or for those and more."""
    content = read_json(path)
    info = content.get("info") if isinstance(content, dict) else None
    if not isinstance(info, dict) or info.get("detector") != DETECTOR:
        raise UserError(f"{path}: was not written by tibet-d2. Choose another --out.")
    before = [entry.get("file") for entry in content.get("images", ())]
    if not set(before) <= set(files) or info.get("photos_digest") != _digest(root, before):
        raise UserError(f"{path}: holds the results of other photos. Choose another --out.")


def _digest(root: Path, files: Iterable[str]) -> str:
    """Sizes count, since every card has an IMG_0001.JPG."""
    sizes = [(file, (root / file).is_file() and (root / file).stat().st_size) for file in files]
    return hashlib.sha256(json.dumps(sizes).encode()).hexdigest()[:16]
