"""Score what ``detect`` would find: ``accuracy.py DATA MODEL|names [KEY VALUE ...]``.

With ``names``, it detects from the dataset's species' names alone. It prints AP by species and for
any animal, and what became of each labelled animal.
"""

import sys
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from detectron2.structures import Instances
from torchvision.ops import box_iou

from tibet_d2 import Detector, WildlifeEvaluator
from tibet_d2.console import track
from tibet_d2.data.dataset import Split
from tibet_d2.data.discover import evaluation_split

LOWEST_SCORE = 0.01


def average_precision(split: Split, results: Sequence[Instances]) -> str:
    evaluator = WildlifeEvaluator(split)
    evaluator.process(
        [{"image_id": p.id} for p in split.photos], [{"instances": x} for x in results]
    )
    scores = evaluator.evaluate()
    ap, low, high = (scores[key] for key in ("bbox", "bbox_low", "bbox_high"))
    return ", ".join(f"{x} {ap[x]:.1f} ({low[x]:.1f} to {high[x]:.1f})" for x in ("AP", "AP50"))


def outcomes(split: Split, results: Sequence[Instances], threshold: float) -> Counter[str]:
    """For each labelled animal, by the box that overlaps it most."""
    counts: Counter[str] = Counter()
    for photo, found in zip(split.photos, results, strict=True):
        found = found[found.scores >= threshold]
        overlaps = box_iou(torch.tensor(photo.boxes), found.pred_boxes.tensor)
        for truth, row in zip(photo.classes, overlaps, strict=True):
            given = int(found.pred_classes[row.argmax()]) if (row >= 0.5).any() else None
            names = {truth: "named rightly", len(split.species): "unnamed", None: "missed"}
            counts[names.get(given, "named wrongly")] += 1
    return counts


def main(data: str, model: str, *settings: str) -> None:
    split = evaluation_split(Path(data), None)
    if model == "names":
        detector = Detector.from_species(split.species, min_score=LOWEST_SCORE, overrides=settings)
    else:
        detector = Detector.load(model, min_score=0, overrides=settings)
        split = split.led_by(detector.species)
    results = [detector(p.path) for p in track(split.photos, "Detecting", len(split.photos))]
    if species := len(detector.species):
        named = [x[x.pred_classes < species] for x in results]
        counts = outcomes(split, results, detector.network.about.min_score)
        print("by species:", average_precision(split, named), dict(counts))
    animals = [x[x.pred_classes <= species] for x in results]
    for x in animals:
        x.pred_classes = torch.zeros_like(x.pred_classes)
    photos = [replace(p, classes=np.zeros_like(p.classes)) for p in split.photos]
    print("any animal:", average_precision(Split(data, ["animal"], [1], photos), animals))


if __name__ == "__main__":
    main(*sys.argv[1:])
