"""The page of a detection run, and its thumbnails."""

import zlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, TextIO

from PIL import Image

from ..data.images import read_photo
from ..pages import bare_jpeg, fit_image, render_page
from ..pages.blur import blur_boxes
from .journal import Entry, Journal
from .megadetector import CATEGORIES, sightings

THUMBNAILS = "thumbnails"
THUMBNAIL_SIZE = 400, 300


def thumbnail(image: Image.Image, person_boxes: Iterable[Sequence[float]]) -> bytes:
    """Return a JPEG with ``person_boxes``, as normalized xyxy, blurred."""
    return bare_jpeg(blur_boxes(fit_image(image, THUMBNAIL_SIZE), person_boxes), 70)


def shown_frame(entry: Entry) -> int | None:
    """Of a video, the one with the surest detection."""
    best: Entry = max(entry["detections"], key=lambda x: x["conf"], default={})
    return best.get("frame_number", entry.get("frames_processed", [None])[0])


def thumbnail_name(fingerprint: str, entry: Entry) -> str:
    """The name covers what is blurred, so that no other run's thumbnail takes its place."""
    parts = [fingerprint] if (frame := shown_frame(entry)) is None else [fingerprint, str(frame)]
    if blurred := entry.get("blurred"):
        parts.append(f"{zlib.crc32(repr(blurred).encode()):08x}")
    return f"{THUMBNAILS}/{fingerprint[:2]}/{'-'.join(parts)}.jpg"


def get_person_boxes(entry: Entry) -> list[list[float]]:
    """Return what to blur, as normalized xyxy. Entries from before 0.5.0 have only detections."""
    frame = shown_frame(entry)
    people = (x for x in entry["detections"] if x["category"] == CATEGORIES["person"])
    boxes = (x["bbox"] for x in people if x.get("frame_number") == frame)
    return entry.get("blurred") or [[x, y, x + w, y + h] for x, y, w, h in boxes]


def anonymize_thumbnails(journal: Journal, output_directory: Path) -> None:
    """Blur the people in each file's plain thumbnail, which an earlier run may have left."""
    for entry in (x for x in journal if "failure" not in x):
        if person_boxes := get_person_boxes(entry):
            name = thumbnail_name(journal.fingerprint(entry["file"]), entry | {"blurred": None})
            if (file := output_directory / name).exists():
                file.write_bytes(thumbnail(read_photo(file), person_boxes))


def write_gallery(
    file: TextIO,
    journal: Journal,
    species: Mapping[str, str],
    labels: Sequence[str],
    photos: str,
    threshold: float,
) -> None:
    """``photos`` is the way to their folder."""
    rows = _rows(journal, species, {label: i for i, label in enumerate(labels)})
    render_page(
        file, "detections.html", rows=rows, labels=labels, photos=photos, threshold=threshold
    )


def _rows(
    journal: Journal, species: Mapping[str, str], index: Mapping[str, int]
) -> Iterator[dict[str, Any]]:
    for entry in journal:
        if "failure" in entry:
            yield {"file": entry["file"], "failure": entry["failure"], "boxes": []}
            continue
        frame = shown_frame(entry)
        yield {
            "file": entry["file"],
            "time": entry.get("datetime"),
            "size": [entry["width"], entry["height"]],
            "picture": thumbnail_name(journal.fingerprint(entry["file"]), entry),
            "frame": frame,
            "boxes": [
                [index[x.label], x.score, x.frame, *(round(value, 3) for value in x.box)]
                for x in sightings(entry, species)
            ],
        }
