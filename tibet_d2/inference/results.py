"""The files of a detection run's folder, written from its journal."""

import os
from collections.abc import Mapping
from pathlib import Path

from ..console import track
from ..data.images import read_photo
from ..errors import UserError
from ..knowledge.vocabulary import kind_of
from .detector import Detector
from .draw import LONGEST_SIDE, save_drawn
from .gallery import THUMBNAILS, anonymize_thumbnails, get_person_boxes, write_gallery
from .journal import Journal
from .megadetector import (
    RESULTS,
    check_replaceable,
    sightings,
    species_by_id,
    write_results,
)
from .outputs import LEDGER, Outputs
from .tables import COLUMNS, TEXTS, stills, table_rows, write_prelabels

JOURNAL, TABLE, PRELABELS, PAGE = (
    "progress.sqlite",
    "detections.csv",
    "prelabels.json",
    "index.html",
)
DRAWN = "drawn"


def claim_outputs(outputs: Outputs, root: Path, names: list[str], draw: bool) -> None:
    out = outputs.folder
    if not (out / JOURNAL).exists():
        if (out / RESULTS).exists():
            if not (out / LEDGER).exists():
                check_replaceable(out / RESULTS, root, names)
                outputs.adopt(out / RESULTS)
        else:
            for name in [THUMBNAILS, DRAWN] if draw else [THUMBNAILS]:
                if (folder := out / name).exists():
                    raise UserError(f"{folder}: was not written by tibet-d2. Choose another --out.")
    outputs.claim([RESULTS, TABLE, PRELABELS, PAGE])


def write_outputs(
    journal: Journal, detector: Detector, root: Path, outputs: Outputs, draw: bool
) -> None:
    described = detector.network.about.species
    species = {id: x.name for id, x in species_by_id(described).items()}
    labels = list(dict.fromkeys(kind_of(name) or name for name in detector.classes))
    photos = Path(os.path.relpath(root.resolve(), outputs.folder.resolve())).as_posix()
    with outputs.open(RESULTS) as file:
        write_results(file, journal, described, detector.min_score, root)
    outputs.write_table(TABLE, COLUMNS, table_rows(journal, species), TEXTS)
    with outputs.open(PRELABELS) as file:
        write_prelabels(file, journal, species, labels, photos)
    anonymize_thumbnails(journal, outputs.folder)
    with outputs.open(PAGE) as file:
        write_gallery(file, journal, species, labels, photos, detector.min_score)
    if draw:
        _draw(journal, species, labels, root, outputs.folder / DRAWN)


def _draw(
    journal: Journal, species: Mapping[str, str], labels: list[str], root: Path, folder: Path
) -> None:
    for entry in track(stills(journal), "Drawing", sum(1 for _ in stills(journal))):
        image = read_photo(root / entry["file"], LONGEST_SIDE)
        # The suffix is added, so that a.png and a.jpg stay apart.
        file = folder / f"{entry['file']}.jpg"
        save_drawn(image, sightings(entry, species), get_person_boxes(entry), labels, file)
