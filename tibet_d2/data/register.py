"""Putting datasets into Detectron2's catalogs, for scripts that read them from there."""

import json
import os
import tempfile
from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import Any

from detectron2.data import DatasetCatalog, MetadataCatalog
from detectron2.data.datasets import load_coco_json

from ..errors import UserError
from ..knowledge.species import distinct
from .dataset import Split
from .discover import find_splits
from .export import to_coco


def register_datasets() -> None:
    """Each one in ``$DETECTRON2_DATASETS`` becomes ``FOLDER_train`` and so on, read when used."""
    root = Path(os.environ.get("DETECTRON2_DATASETS", "datasets")).expanduser()
    for folder in sorted(root.glob("*/")):
        try:
            splits = {name: cache(read) for name, read in find_splits(folder).items()}
        except (OSError, UserError):  # such as another project's dataset, in a form of its own
            continue
        for split, read in splits.items():
            if (name := f"{folder.name}_{split}") not in DatasetCatalog:
                DatasetCatalog.register(name, partial(_load, name, read, splits.get("train", read)))
                MetadataCatalog.get(name).evaluator_type = "coco"


def _load(name: str, read: Callable[[], Split], train: Callable[[], Split]) -> list[dict[str, Any]]:
    # Detectron2 matches classes by position, so every split begins with the train split's species.
    species = distinct(train().boxed_species() + read().usable().boxed_species())
    photos = [
        replace(p, id=id, boxes=p.boxes[known], classes=p.classes[known], crowd=p.crowd[known])
        for id, p in enumerate(read().led_by(species).photos, 1)
        for known in [p.classes < len(species)]  # all but crowds of a species with no other box
    ]
    content = to_coco(Split(name, species, list(range(1, len(species) + 1)), photos), str)
    # With a file of labels, COCOEvaluator does not keep and reuse a conversion of its own.
    file = Path(_scratch().name, f"{name}.json")
    file.write_text(json.dumps(content))
    MetadataCatalog.get(name).json_file = str(file)
    records = load_coco_json(file, "", name)
    return [
        x | {"location": p.site, "seq_id": p.burst} for x, p in zip(records, photos, strict=True)
    ]


@cache
def _scratch() -> tempfile.TemporaryDirectory[str]:
    return tempfile.TemporaryDirectory()
