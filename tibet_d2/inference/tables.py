"""Results as a table for spreadsheets, and as COCO labels for people to correct."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import count
from typing import Any, TextIO

from ..data.export import MODEL_LABELLED, PHOTO_FOLDER
from .journal import Entry
from .megadetector import sightings
from .outputs import write_json

BOX = "left", "top", "width", "height"
COLUMNS = (
    "file",
    "status",
    "datetime",
    "frame",
    "category",
    "species",
    "score",
    "species_score",
    *BOX,
    "failure",
)
TEXTS = "file", "species", "failure"


def table_rows(entries: Iterable[Entry], species: Mapping[str, str]) -> Iterator[dict[str, Any]]:
    """One for each detection, and one for each file that has none."""
    for entry in entries:
        row = {"file": entry["file"], "datetime": entry.get("datetime")}
        if "failure" in entry:
            yield row | {"status": "failed", "failure": entry["failure"]}
        elif not entry["detections"]:
            yield row | {"status": "empty"}
        for x in sightings(entry, species):
            names = {"status": "detected", "category": x.kind, "species": x.species}
            numbers = {"frame": x.frame, "score": x.score, "species_score": x.species_score}
            yield row | names | numbers | dict(zip(BOX, x.box, strict=True))


def stills(entries: Iterable[Entry]) -> Iterator[Entry]:
    """The photos that could be read."""
    return (x for x in entries if "failure" not in x and "frame_rate" not in x)


def write_prelabels(
    file: TextIO,
    entries: Iterable[Entry],
    species: Mapping[str, str],
    labels: Sequence[str],
    photos: str,
) -> None:
    """Of the photos that could be read. ``photos`` is the way to their folder."""
    ids = {label: id for id, label in enumerate(labels, 1)}

    def annotations() -> Iterator[dict[str, Any]]:
        numbers = count(1)
        for id, entry in enumerate(stills(entries), 1):
            for x in sightings(entry, species):
                scale = [entry["width"], entry["height"]] * 2
                box = [round(value * side, 2) for value, side in zip(x.box, scale, strict=True)]
                yield {
                    "id": next(numbers),
                    "image_id": id,
                    "category_id": ids[x.label],
                    "bbox": box,
                    "area": round(box[2] * box[3], 2),
                    "iscrowd": 0,
                    "segmentation": [],
                    "score": x.score,
                }

    content = {
        "info": {"description": MODEL_LABELLED, PHOTO_FOLDER: photos},
        "categories": [{"id": id, "name": name, "supercategory": ""} for name, id in ids.items()],
    }
    images = (
        {"id": id, "file_name": x["file"], "width": x["width"], "height": x["height"]}
        for id, x in enumerate(stills(entries), 1)
    )
    write_json(file, content, images=images, annotations=annotations())
