"""A Camera Trap Data Package, version 1.0.2."""

import csv
import hashlib
import json
import mimetypes
import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

from ..megadetector import Sighting
from ..outputs import Outputs, no_formula
from .assignment import Cameras
from .deployments import Deployment
from .events import Event, Seen
from .package_metadata import COORDINATE_PRECISION, LICENSE_URLS, PackageMetadata
from .rates import Row, Survey

FOLDER = "camtrap-dp"
STANDARD = "https://raw.githubusercontent.com/tdwg/camtrap-dp/1.0.2"
TYPES = {"animal": "animal", "person": "human", "vehicle": "vehicle"}
HIGHER_TAXA = {"animal": "Animalia", "person": "Homo sapiens"}
COLUMNS = {
    "deployments": """
        deploymentID locationID locationName latitude longitude coordinateUncertainty
        deploymentStart deploymentEnd setupBy cameraID cameraModel cameraDelay cameraHeight
        cameraDepth cameraTilt cameraHeading detectionDistance timestampIssues baitUse featureType
        habitat deploymentGroups deploymentTags deploymentComments""",
    "media": """
        mediaID deploymentID captureMethod timestamp filePath filePublic fileName fileMediatype
        exifData favorite mediaComments""",
    "observations": """
        observationID deploymentID mediaID eventID eventStart eventEnd observationLevel
        observationType cameraSetupType scientificName count lifeStage sex behavior individualID
        individualPositionRadius individualPositionAngle individualSpeed bboxX bboxY bboxWidth
        bboxHeight classificationMethod classifiedBy classificationTimestamp
        classificationProbability observationTags observationComments""",
}
FILES = [f"{FOLDER}/{name}" for name in ("datapackage.json", *(f"{x}.csv" for x in COLUMNS))]


@dataclass(frozen=True)
class Package:
    cameras: Cameras
    survey: Survey
    scientific_names: Mapping[str, str]
    classified_by: str
    metadata: PackageMetadata

    def write(self, outputs: Outputs) -> None:
        tables = self._deployments(), self._media(), self._observations()
        for (name, columns), rows in zip(COLUMNS.items(), tables, strict=True):
            with outputs.open(f"{FOLDER}/{name}.csv") as file:
                table = csv.DictWriter(file, columns.split())
                table.writeheader()
                table.writerows(rows)
        with outputs.open(FILES[0]) as file:
            json.dump(self._descriptor(), file, indent=1)

    def _deployments(self) -> Iterator[Row]:
        """The standard has no outages, so each active period is a deployment of its own."""
        for x in self.cameras:
            assert x.position is not None
            for period in x.periods:
                yield self.metadata.get_location_fields(*x.position) | {
                    "deploymentID": _get_deployment_id(x, period.start),
                    "locationID": _name(x.location),
                    "locationName": _name(x.location),
                    "deploymentStart": _stamp(period.start, x),
                    "deploymentEnd": _stamp(period.end, x),
                }

    def _media(self) -> Iterator[Row]:
        for deployment, captures in self.cameras.items():
            for x in captures:
                yield {
                    "mediaID": _id(x.file),
                    "deploymentID": _get_deployment_id(deployment, x.time),
                    "timestamp": _stamp(x.time, deployment),
                    # The standard allows no two dots in a row, and its pattern no line break.
                    "filePath": f"media/{x.file}".replace("..", "%2E%2E").replace("\n", "%0A"),
                    "filePublic": "false",  # a detector may have missed a person in any file
                    "fileMediatype": _get_mime_type(x.file, "video" if x.rate else "image"),
                }

    def _observations(self) -> Iterator[Row]:
        for deployment, captures in self.cameras.items():
            for empty in (x for x in captures if not x.sightings):
                id = _id(empty.file, "blank")
                yield self._build_row(id, deployment, empty.time, empty.time) | {
                    "observationLevel": "media",
                    "observationType": "blank",
                    "mediaID": _id(empty.file),
                }
            camera = self.survey[deployment]
            for event in (x for x in camera.events if not x.recurring):
                yield from self._build_event_rows(deployment, event)
            for index, repeated in enumerate(camera.repeated):
                for number, x in enumerate(repeated.seen, 1):
                    id = _id(x.capture.file, "recurring", str(index), str(number))
                    yield self._build_box_row(id, deployment, x) | {
                        "observationType": "unknown",
                        "observationTags": f"recurring box|label:{_tag(x.sighting.label)}",
                    }

    def _build_event_rows(self, deployment: Deployment, event: Event) -> Iterator[Row]:
        first, last = event.seen[0], event.seen[-1]
        id = _id(first.capture.file, event.label, str(first.time))
        shared = self._taxon(first.sighting) | {"eventID": id}
        # camtrapdp links a file to an event by its timestamp, which for a video is its start.
        start = min(x.capture.time for x in event.seen)
        row = self._build_row(id, deployment, start, last.time)
        yield row | shared | {"observationLevel": "event", "count": event.most_at_once}
        for number, x in enumerate(event.seen, 1):
            yield self._build_box_row(f"{id}_{number}", deployment, x) | shared | {"count": 1}

    def _build_box_row(self, id: str, deployment: Deployment, x: Seen) -> Row:
        box = (min(max(value, 1e-6), 1) for value in x.sighting.box)
        return (
            self._build_row(id, deployment, x.capture.time, x.time)
            | dict(zip(("bboxX", "bboxY", "bboxWidth", "bboxHeight"), box, strict=True))
            | {
                "observationLevel": "media",
                "mediaID": _id(x.capture.file),
                "classificationProbability": x.sighting.score,
            }
        )

    def _build_row(self, id: str, deployment: Deployment, start: datetime, end: datetime) -> Row:
        return {
            "observationID": id,
            "deploymentID": _get_deployment_id(deployment, start),
            "eventStart": _stamp(start, deployment),
            "eventEnd": _stamp(end, deployment),
            "classificationMethod": "machine",
            "classifiedBy": no_formula(self.classified_by),
        }

    def _taxon(self, x: Sighting) -> Row:
        """A species with no scientific name is Animalia, with the user's name in a tag."""
        name = self.scientific_names.get(x.species) or HIGHER_TAXA.get(x.kind)
        return {
            "observationType": TYPES[x.kind],
            "scientificName": name and _name(name),
            "observationTags": x.species and f"label:{_tag(x.species)}",
        }

    def _descriptor(self) -> dict[str, Any]:
        events = (x for camera in self.survey.values() for x in camera.events if not x.recurring)
        taxa = sorted({self._taxon(x.seen[0].sighting)["scientificName"] for x in events} - {None})
        positions = [[x["longitude"], x["latitude"]] for x in self._deployments()]
        periods, metadata = [period for x in self.cameras for period in x.periods], self.metadata
        description = metadata.description or (
            f"Camera-trap records from {len(self.cameras)} deployment(s), classified by "
            f"{self.classified_by} and not checked by a person."
        )
        license = {"name": metadata.license, "path": LICENSE_URLS[metadata.license]}
        return {
            "profile": f"{STANDARD}/camtrap-dp-profile.json",
            "created": datetime.now(UTC).isoformat(timespec="seconds"),
            "title": metadata.title,
            "description": f"{description} {metadata.describe_coordinates()}",
            "licenses": [license | {"scope": scope} for scope in ("data", "media")],
            "contributors": [{"title": metadata.contributor, "role": "contributor"}],
            "project": {
                "title": metadata.title,
                "samplingDesign": metadata.sampling_design,
                "captureMethod": ["activityDetection"],
                "individualAnimals": False,
                "observationLevel": ["media", "event"],
            },
            **({} if metadata.exact_coordinates else {"coordinatePrecision": COORDINATE_PRECISION}),
            "spatial": {"type": "MultiPoint", "coordinates": positions},
            "temporal": {
                "start": str(min(x.start for x in periods).date()),
                "end": str(max(x.end for x in periods).date()),
            },
            "taxonomic": [{"scientificName": name} for name in taxa],
            "resources": [
                {
                    "name": name,
                    "path": f"{name}.csv",
                    "profile": "tabular-data-resource",
                    "format": "csv",
                    "mediatype": "text/csv",
                    "encoding": "utf-8",
                    "schema": f"{STANDARD}/{name}-table-schema.json",
                }
                for name in COLUMNS
            ],
        }


def _get_deployment_id(deployment: Deployment, time: datetime) -> str:
    if len(deployment.periods) == 1:
        return _name(deployment.id)
    return _name(f"{deployment.id} part {sum(x.start <= time for x in deployment.periods)}")


def _get_mime_type(file: str, top_level_type: str) -> str:
    guessed = mimetypes.guess_type(f"a{file[-6:]}")[0] or ""
    return guessed if guessed.startswith(top_level_type) else f"{top_level_type}/*"


def _tag(text: str) -> str:
    return text.replace("|", "/")  # which separates tags


def _name(text: str) -> str:
    """Neither a formula, nor one of the standard's words for a missing value."""
    return f"'{text}" if text in ("NA", "NaN", "nan") else no_formula(text)


def _id(*parts: str) -> str:
    """The same in every package of these files. The letter keeps it from looking like a number."""
    return "x" + hashlib.sha256(os.fsencode("\0".join(parts))).hexdigest()[:15]


def _stamp(time: datetime, deployment: Deployment) -> str:
    return time.replace(tzinfo=deployment.zone).isoformat(timespec="seconds")
