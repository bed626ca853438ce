"""Detections matched to labels by pycocotools, and COCO's AP."""

import contextlib
import io
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from ..data.dataset import Split
from ..data.export import to_coco

COCO_LIMIT = 100  # detections of a species in a photo
NO_LIMIT = 10**9


class Rows(NamedTuple):
    """Boxes of a whole split, in the order of its photos."""

    photos: np.ndarray  # positions in the split
    classes: np.ndarray
    boxes: np.ndarray
    scores: np.ndarray

    @classmethod
    def join(cls, photos: Sequence[tuple[np.ndarray, np.ndarray, np.ndarray]]) -> "Rows":
        """From each photo's classes, boxes and scores."""
        owners = np.arange(len(photos)).repeat([len(classes) for classes, _, _ in photos])
        return cls(owners, *map(np.concatenate, zip(*photos, strict=True)))

    def of(self, photo: int) -> range:
        return range(*self.photos.searchsorted([photo, photo + 1]))


class Matches:
    """
    Attributes:
        truth: the labels. A score is that of the detection that finds it at IoU 0.5, or -inf.
        hit, ignored: [IoU thresholds, detections]. One that lies on a crowd is ignored.
        counted: the detections within COCO's limit.
    """

    def __init__(self, split: Split, found: Rows) -> None:
        self.split, self.found = split, found
        self.truth = Rows.join(
            [(p.classes, p.boxes, np.full(len(p.boxes), -np.inf)) for p in split.photos]
        )
        self.crowd = np.concatenate([p.crowd for p in split.photos])
        self.labels = to_coco(split)
        self.results = coco_results(split, found)
        coco = _evaluate(self.labels, self.results)
        self.recalls = coco.params.recThrs

        self.hit, self.ignored = np.zeros((2, len(coco.params.iouThrs), len(found.scores)), bool)
        self.counted = np.zeros(len(found.scores), bool)
        for cell in coco.evalImgs:
            if cell and cell["dtIds"] and cell["aRng"] == coco.params.areaRng[0]:
                rows = np.array(cell["dtIds"]) - 1
                self.ignored[:, rows] = cell["dtIgnore"]
                self.hit[:, rows] = hit = (cell["dtMatches"] > 0) & ~self.ignored[:, rows]
                self.counted[rows[:COCO_LIMIT]] = True
                animals = cell["dtMatches"][0, hit[0]].astype(int) - 1
                self.truth.scores[animals] = found.scores[rows[hit[0]]]
        order = np.argsort(split.category_ids).argsort()
        # [IoU thresholds, recalls, species, sizes, limits], which is -1 where nothing is labelled
        self.precision = coco.eval["precision"][:, :, order]

    def average_precision(self) -> dict[str, float]:
        """From 0 to 100, under the names that Detectron2's ``COCOEvaluator`` gives."""
        limited = self.precision[..., 0]
        whole = limited[..., 0]
        parts = {"AP": whole, "AP50": whole[0], "AP75": whole[5]}
        parts |= {f"AP{size}": limited[..., i] for i, size in enumerate("sml", 1)}
        parts |= {f"AP-{name}": whole[..., i] for i, name in enumerate(self.split.species)}
        if any(np.bincount(p.classes, minlength=1).max() > COCO_LIMIT for p in self.split.photos):
            parts["AP_herds"] = self.precision[..., 0, 1]
        return {
            k: 100 * float(x[x > -1].mean()) if x.max() > -1 else np.nan for k, x in parts.items()
        }

    def weighted_ap(self, groups: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """AP [R, species, IoU thresholds], with each photo there ``weights[:, groups]`` times."""
        found, truth = self.found, self.truth
        ap = np.zeros((len(weights), len(self.split.species), len(self.hit)))
        rank = np.argsort([photo.id for photo in self.split.photos]).argsort()
        order = np.lexsort([rank[found.photos], -found.scores])  # pycocotools' order of ties
        order = order[self.counted[order]]
        for species in range(ap.shape[1]):
            animals = weights[
                :, groups[truth.photos[(truth.classes == species) & ~self.crowd]]
            ].sum(1)
            rows = order[found.classes[order] == species]
            own = weights[:, groups[found.photos[rows]]]
            so_far = own.cumsum(1)
            for i, (hit, ignored) in enumerate(
                zip(self.hit[:, rows], self.ignored[:, rows], strict=True)
            ):
                claims = (so_far - (own * ignored).cumsum(1) if ignored.any() else so_far)[:, hit]
                right = own[:, hit].cumsum(1)
                best = np.maximum.accumulate((right / claims.clip(1))[:, ::-1], axis=1)[:, ::-1]
                reached = self.recalls.searchsorted(right / animals.clip(1)[:, None], "right")
                ap[:, species, i] = (best * np.diff(reached, prepend=0)).sum(1)
            ap[animals == 0, species] = np.nan
        return 100 * ap / len(self.recalls)


def coco_results(split: Split, found: Rows) -> list[dict[str, Any]]:
    return [
        {
            "image_id": split.photos[photo].id,
            "category_id": split.category_ids[index],
            "bbox": [left, top, right - left, bottom - top],
            "score": score,
        }
        for photo, index, (left, top, right, bottom), score in zip(
            *(x.tolist() for x in found), strict=True
        )
    ]


def _evaluate(labels: dict[str, Any], results: list[dict[str, Any]]) -> COCOeval:
    # ``COCO.loadRes`` would fail on an empty list.
    detections = [
        x | {"id": id, "area": x["bbox"][2] * x["bbox"][3]} for id, x in enumerate(results, 1)
    ]
    with contextlib.redirect_stdout(io.StringIO()):
        sides = COCO(), COCO()
        for side, rows in zip(sides, (map(dict, labels["annotations"]), detections), strict=True):
            side.dataset = labels | {"annotations": list(rows)}
            side.createIndex()
        coco = COCOeval(*sides, "bbox")
        coco.params.maxDets = [COCO_LIMIT, NO_LIMIT]
        coco.evaluate()
        coco.accumulate()
    return coco
