"""Labels in Pascal VOC form: an XML file for each photo."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from xml.etree import ElementTree

from ...errors import UserError
from ...files import read_text
from ...knowledge.species import name_key, one_line
from ..dataset import LEFT_OUT, Problem, Split
from ..images import is_photo
from .cameras import is_other_camera
from .layout import Splits, divide
from .pairing import locate, pair_labels, report_orphans
from .records import EMPTY, Box, Record, assemble, rotate_box

_UNREADABLE = ElementTree.ParseError, LookupError, OSError, UserError, ValueError


def voc_splits(root: Path, files: Sequence[Path]) -> Splits:
    """Of the ``files`` in ``root``; none if they are not in this form."""
    xmls = [x for x in files if x.suffix.lower() == ".xml"]
    if not any(map(_stated_photo, xmls)):
        return {}
    photos = [x for x in files if is_photo(x) and not x.parent.name.startswith("Segmentation")]
    labels, problems, orphans = pair_labels(photos, xmls)
    # A label file with a name of its own still says which image it is for.
    stated = {x: name for x in orphans if (name := _stated_photo(x))}
    unlabeled = [x for x in photos if x not in labels]
    matches = locate(set(stated.values()), unlabeled, root)
    candidates = {
        file: [x for x in matches.get(name, ()) if not is_other_camera(file, x)]
        for file, name in stated.items()
    }
    claim_counts = Counter(x for images in candidates.values() for x in images)
    for file, images in candidates.items():
        if len(images) == 1 and claim_counts[images[0]] == 1:
            labels[images[0]] = file
            del stated[file]
    problems += report_orphans(list(stated), [x for x in unlabeled if x not in labels])
    return divide(root, files, photos, labels, problems, partial(_read_split, root, labels))


def _parse_xml(file: Path) -> ElementTree.Element:
    return ElementTree.fromstring(read_text(file))


def _stated_photo(file: Path) -> str | None:
    try:
        content = _parse_xml(file)
    except _UNREADABLE:
        return file.name  # so that it is reported
    return (
        one_line(content.findtext("filename")) or file.name if content.tag == "annotation" else None
    )


def _read_split(
    root: Path, labels: Mapping[Path, Path], source: str, photos: list[Path], found: list[Problem]
) -> Split:
    names: dict[str, int] = {}
    records, problems = [], list(found)
    for id, photo in enumerate(photos, 1):
        if photo not in labels:
            problems.append(Problem(LEFT_OUT, photo, "left out: no label file."))
            continue
        try:
            record = _read(Record(id, photo, labels[photo]), names)
        except _UNREADABLE as error:
            reason = str(error).removeprefix(f"{labels[photo]}: ").removesuffix(".")
            cause = f"not Pascal VOC labels: {reason}."
            problems.append(Problem("bad label", labels[photo], cause, True))
            continue
        if record:
            records.append(record)
        else:
            problems.append(Problem(LEFT_OUT, photo, "left out: a species but no box."))
    categories = {names[name]: name for name in sorted(names, key=name_key)}
    return assemble(source, categories, records, problems, root)


def _read(record: Record, names: dict[str, int]) -> Record | None:
    """Fill in ``record``, and number the species that are new to ``names``."""
    content = _parse_xml(Path(record.source))
    if content.tag != "annotation":
        raise ValueError(f"it begins with <{content.tag}>, not <annotation>")
    width, height = (float(content.findtext(f"size/{x}") or 0) for x in ("width", "height"))
    if not math.isfinite(width + height):
        raise ValueError(f"<size> is {width:g}x{height:g}")
    record.size = (width, height) if min(width, height) > 0 else None
    for animal in content.findall("object"):
        name, box = one_line(animal.findtext("name")), animal.find("bndbox")
        if not name:
            raise ValueError("an <object> has no <name>")
        if name_key(name) in EMPTY:
            continue
        if box is None:
            return None
        left, right = sorted((_number(box, "xmin"), _number(box, "xmax")))
        top, bottom = sorted((_number(box, "ymin"), _number(box, "ymax")))
        hard = one_line(animal.findtext("difficult")).lower() in ("1", "true")
        category = names.setdefault(name, len(names) + 1)
        # VOC numbers pixels from 1, and a box includes its last.
        unrotated = Box(category, left - 1, top - 1, right, bottom, hard)
        rotation = animal.findtext("attributes/attribute[name='rotation']/value")  # CVAT's
        record.boxes.append(rotate_box(unrotated, float(rotation or 0)))
    return record


def _number(box: ElementTree.Element, tag: str) -> float:
    try:
        return float(box.findtext(tag, ""))
    except ValueError:
        raise ValueError(f"<{tag}> must be a number, not {box.findtext(tag, '')!r}") from None
