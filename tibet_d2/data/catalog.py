"""Datasets that are registered in Detectron2's catalogs."""

from collections.abc import Sequence
from pathlib import Path

from detectron2.config import CfgNode
from detectron2.data import DatasetCatalog, MetadataCatalog
from detectron2.structures import BoxMode

from ..errors import UserError
from ..knowledge.species import distinct, one_line
from .dataset import Split, merge
from .readers.records import Box, Record, assemble


def species_names(cfg: CfgNode) -> list[str]:
    """``MODEL.SPECIES.NAMES`` or, when that is empty, the classes of ``DATASETS.TRAIN``."""
    return list(cfg.MODEL.SPECIES.NAMES) or _joint_species(cfg.DATASETS.TRAIN)


def count_species(cfg: CfgNode) -> int:
    """The number of a detector's classes. Having none is an error."""
    if not (names := species_names(cfg)):
        raise UserError("No species: set DATASETS.TRAIN, or MODEL.SPECIES.NAMES.")
    return len(names)


def _joint_species(datasets: Sequence[str]) -> list[str]:
    return distinct(name for dataset in datasets for name in registered_species(dataset))


def registered_species(dataset: str) -> list[str]:
    if dataset not in DatasetCatalog:
        raise UserError(f"The dataset {dataset!r} is not registered with Detectron2.")
    if MetadataCatalog.get(dataset).get("thing_classes") is None:
        DatasetCatalog.get(dataset)  # a COCO dataset names its classes once it is loaded
    return list(MetadataCatalog.get(dataset).thing_classes)


def read_registered(datasets: Sequence[str]) -> Split:
    """The datasets as one split, with their species matched by name."""
    return merge([_read(dataset) for dataset in datasets]).usable()


def _read(dataset: str) -> Split:
    species = registered_species(dataset)
    ids = sorted(MetadataCatalog.get(dataset).get("thing_dataset_id_to_contiguous_id", ()))
    ids = ids if len(ids) == len(species) else list(range(len(species)))
    records = []
    for number, x in enumerate(DatasetCatalog.get(dataset), 1):
        boxes = []
        for a in x.get("annotations", ()):
            left, top, right, bottom = BoxMode.convert(
                list(a["bbox"]), a["bbox_mode"], BoxMode.XYXY_ABS
            )
            boxes.append(
                Box(ids[a["category_id"]], left, top, right, bottom, bool(a.get("iscrowd")))
            )
        size = (x["width"], x["height"]) if "width" in x else None
        record = Record(x.get("image_id", number), Path(x["file_name"]), dataset, boxes, size)
        record.site, record.burst = (one_line(x.get(key)) or None for key in ("location", "seq_id"))
        records.append(record)
    return assemble(dataset, dict(zip(ids, species, strict=True)), records)
