"""The files of a detection run, each with its directory and its time."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime, timedelta
from pathlib import Path

from ...data.folders import Parts
from ...errors import UserError
from ...files import read_json
from ...knowledge.species import Species, is_ambiguous_match
from ..journal import Entry
from ..megadetector import Sighting, remove_still_frame, sightings

MAX_VIDEO_SECONDS = 10**7


@dataclass(frozen=True, slots=True)
class Capture:
    file: str
    directory: Parts
    time: datetime
    sightings: list[Sighting]
    rate: float | None = None  # of a video

    def time_of(self, sighting: Sighting) -> datetime:
        if not sighting.frame:
            return self.time
        return self.time + timedelta(seconds=int(sighting.frame / (self.rate or 1)))


@dataclass(frozen=True)
class Run:
    captures: list[Capture]  # in order of time
    scientific_names: dict[str, str]
    species: list[str]  # that were looked for
    untimed: dict[str, list[Sighting]]  # by file
    failed: int
    detector: str


def read_run(file: Path, min_score: float) -> Run:
    if not file.exists():
        raise UserError(
            f"{file.parent}: holds no {file.name}. Run `tibet-d2 detect` to its end first."
        )
    content = read_json(file)
    try:
        species = content.get("classification_categories", {})
        entries = [remove_still_frame(x) for x in content["images"] if not x.get("failure")]
        captures, untimed = [], {}
        for entry in entries:
            detections = [x for x in _parse_detections(entry, species) if x.score >= min_score]
            if entry.get("datetime"):
                directory = tuple(entry["file"].split("/")[:-1])
                time = datetime.fromisoformat(entry["datetime"]).replace(tzinfo=None)
                rate = entry.get("frame_rate")
                captures.append(Capture(entry["file"], directory, time, detections, rate))
            else:
                untimed[entry["file"]] = detections
        return Run(
            sorted(captures, key=lambda x: (x.time, x.file)),
            _get_scientific_names(content),
            [name.strip() for name in species.values()],
            untimed,
            len(content["images"]) - len(entries),
            content["info"]["detector"].strip(),
        )
    except (AttributeError, KeyError, OverflowError, TypeError, ValueError) as error:
        raise UserError(f"{file}: not the results of `tibet-d2 detect`: {error!r}") from error


def _parse_detections(entry: Entry, species: Mapping[str, str]) -> list[Sighting]:
    detections = sightings(entry, species)
    for x in detections:
        if len(x.box) != 4 or not all(-1 <= value <= 2 for value in (x.score, *x.box)):
            raise ValueError(f"a conf or bbox of {entry['file']} is not a fraction")
        if x.frame and not 0 <= x.frame / (entry.get("frame_rate") or 1) < MAX_VIDEO_SECONDS:
            raise ValueError(f"a frame_number of {entry['file']} is out of range")
    return detections


def _get_scientific_names(content: Entry) -> dict[str, str]:
    names = content.get("classification_categories", {})
    descriptions = content.get("classification_category_descriptions", {})
    species = [Species(names[id], text.strip()) for id, text in descriptions.items()]
    if "settings_digest" not in content["info"]:  # before 0.5.0, detect guessed these
        species = [x for x in species if not is_ambiguous_match(x)]
    return {x.name: x.scientific_name for x in species if x.scientific_name != x.name}
