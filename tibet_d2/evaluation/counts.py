"""What becomes of each animal and each frame at one threshold, at IoU 0.5. Rates are 0 to 100."""

import numpy as np

from ..data.boxes import iou
from .matching import Matches, Rows

SAME_ANIMAL_IOU = 0.5
THRESHOLDS = np.arange(1, 96) / 100
NEAR_BEST = 0.5  # points of F1


def share(part: float, whole: float) -> float:
    return 100 * float(part) / float(whole) if whole else np.nan


def sweep(matches: Matches) -> dict[str, np.ndarray]:
    """Precision, detection rate and F1 at each of ``THRESHOLDS``."""
    scores, animals = matches.found.scores, (~matches.crowd).sum()
    right, claims = (
        len(x) - np.sort(x).searchsorted(THRESHOLDS)
        for x in (scores[matches.hit[0]], scores[~matches.ignored[0]])
    )
    with np.errstate(invalid="ignore"):
        rates = right / claims, right / animals, 2 * right / (claims + animals)
    return {k: 100 * x for k, x in zip(("precision", "detection rate", "F1"), rates, strict=True)}


def best_threshold(matches: Matches) -> float | None:
    """Amid those of about the best F1, since the very best is set by a few photos."""
    f1 = np.nan_to_num(sweep(matches)["F1"])
    good = THRESHOLDS[f1 >= f1.max() - NEAR_BEST]
    return float(good[(len(good) - 1) // 2]) if f1.max() > NEAR_BEST else None


class Outcome:
    """Masks over the labels (``animals``, ``missed``) and the detections (``claims``, ``wrong``).

    An animal under another species' name is both missed and a wrong claim. ``mistaken_for`` leads
    from each such label to its detection.
    """

    def __init__(self, matches: Matches, threshold: float) -> None:
        self.matches, self.threshold = matches, threshold
        self.shown = matches.found.scores >= threshold
        self.claims = self.shown & ~matches.ignored[0]
        self.wrong = self.claims & ~matches.hit[0]
        self.animals = ~matches.crowd
        self.missed = self.animals & (matches.truth.scores < threshold)
        self.mistaken_for = self._mistakes()

    def _mistakes(self) -> dict[int, int]:
        found, truth, pairs = self.matches.found, self.matches.truth, {}
        for photo in np.intersect1d(found.photos[self.wrong], truth.photos[self.missed]):
            rows = [i for i in found.of(photo) if self.wrong[i]]
            labels = [i for i in truth.of(photo) if self.missed[i]]
            overlap = iou(found.boxes[rows][:, None], truth.boxes[labels])
            for row in np.argsort(-found.scores[rows], kind="stable"):
                if overlap[row, best := overlap[row].argmax()] >= SAME_ANIMAL_IOU:
                    pairs[labels[best]], overlap[:, best] = rows[row], 0
        return pairs

    def confusion(self) -> np.ndarray:
        """Rows are labels and columns are detections. The last of each is the background."""
        found, truth, last = self.matches.found, self.matches.truth, len(self.matches.split.species)
        given = np.where(self.missed, last, truth.classes)
        given[list(self.mistaken_for)] = found.classes[list(self.mistaken_for.values())]
        matrix = np.zeros((last + 1, last + 1), int)
        np.add.at(matrix, (truth.classes[self.animals], given[self.animals]), 1)
        np.add.at(matrix[last], found.classes[self.false_alarms()], 1)
        return matrix

    def false_alarms(self) -> np.ndarray:
        """The wrong claims that are not some animal under another name."""
        return np.setdiff1d(np.flatnonzero(self.wrong), list(self.mistaken_for.values()))

    def figures(
        self, photos: np.ndarray | None = None, species: int | None = None
    ) -> dict[str, float]:
        """Over the ``photos`` of a mask, or all. With ``species``, other species are not there."""
        found, truth, total = self.matches.found, self.matches.truth, len(self.matches.split.photos)
        photos = np.ones(total, bool) if photos is None else photos

        def per_photo(rows: Rows, mask: np.ndarray) -> np.ndarray:
            mask = mask if species is None else mask & (rows.classes == species)
            return np.bincount(rows.photos[mask], minlength=total)[photos]

        animals, missed, crowds = (
            per_photo(truth, x) for x in (self.animals, self.missed, ~self.animals)
        )
        shown, claims, wrong = (per_photo(found, x) for x in (self.shown, self.claims, self.wrong))
        right, empty, silent = (animals - missed).sum(), animals + crowds == 0, shown == 0
        surplus = (claims - animals)[(animals > 0) | (claims > 0)]
        return {
            "photos": len(animals),
            "empty_frames": int(empty.sum()),
            "animals": int(animals.sum()),
            "precision": share(right, claims.sum()),
            "detection_rate": share(right, animals.sum()),
            "false_positive_rate": share(wrong.sum(), right),  # as in CECS-CLIP's Tables 2 and 3
            "miss_rate": share(missed.sum(), animals.sum()),
            "empty_frames_called_empty": share((empty & silent).sum(), empty.sum()),
            "animal_frames_missed": share((~empty & silent).sum(), (~empty).sum()),
            "count_error": float(abs(surplus).mean()) if len(surplus) else np.nan,
            "count_bias": share(surplus.sum(), animals.sum()),
        }
