"""What a detector needs of the network behind it, whichever runtime runs that."""

from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
from PIL import Image

from ..knowledge.species import Species

# One detection. ``species_score`` is the probability of its class, given that it is an animal.
FOUND = np.dtype([("box", "f4", 4), ("score", "f4"), ("class", "i8"), ("species_score", "f4")])


@dataclass(frozen=True)
class About:
    species: list[Species]
    other_classes: list[str]
    min_score: float
    size: int  # as INPUT.SIZE
    keep_aspect: bool
    digest: str  # of all that its results depend on


class Network(Protocol):
    about: About

    def prepare(self, image: Image.Image) -> Any:
        """The part of the work that can be done ahead, in another thread."""

    def __call__(self, prepared: Any) -> np.ndarray:
        """:data:`FOUND` records, the surest first, with corners from 0 to 1."""


def records(boxes: Any, scores: Any, classes: Any, species_scores: Any) -> np.ndarray:
    found = np.empty(len(scores), FOUND)
    found["box"], found["score"], found["class"] = boxes, scores, classes
    found["species_score"] = species_scores
    return found
