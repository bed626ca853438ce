"""Which images a model has seen: in training, and when its threshold was chosen."""

from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
from safetensors import SafetensorError
from safetensors.numpy import load, save

from ..data.copies import LENGTH, originals
from ..errors import UserError, first_line
from ..files import atomic_path, open_regular_file

FILE_NAME = "image_descriptors.safetensors"
SAME_IMAGE_SIMILARITY = 0.998


class Leakage(NamedTuple):
    """What the evaluated images share with those that the model has seen.

    Attributes:
        duplicates: the indices of those that are near-duplicates of training images.
        threshold_image_count: how many of them the threshold was chosen on; None if unknown.
    """

    duplicates: frozenset[int] = frozenset()
    threshold_image_count: int | None = 0


@dataclass(frozen=True)
class Provenance:
    """DCT descriptors [N, LENGTH] of the images. ``threshold`` is None if it was not recorded."""

    train: np.ndarray
    threshold: np.ndarray | None

    @classmethod
    def load(cls, model_directory: Path) -> "Provenance | None":
        """Return None for a model from before 0.5.0, or one whose owner has removed the file."""
        if not (file := model_directory / FILE_NAME).exists():
            return None
        try:
            with open_regular_file(file, 2**31) as opened:
                arrays = load(opened.read())
            arrays = {key: x.astype(np.float32).reshape(-1, LENGTH) for key, x in arrays.items()}
            return cls(arrays["train"], arrays.get("threshold"))
        except (KeyError, SafetensorError, ValueError) as error:
            raise UserError(f"{file}: damaged: {first_line(error)}. Delete it.") from error

    def save(self, model_directory: Path) -> None:
        arrays = {key: x.astype(np.float16) for key, x in vars(self).items() if x is not None}
        with atomic_path(model_directory / FILE_NAME) as partial:
            partial.write_bytes(save(arrays))

    def find_leakage(self, descriptors: np.ndarray) -> Leakage:
        duplicates = frozenset(originals(descriptors, self.train))
        if self.threshold is None:
            return Leakage(duplicates, None)
        # A featureless frame has a descriptor shorter than 1, and would not match itself.
        query, reference = (
            x / np.linalg.norm(x, axis=1, keepdims=True).clip(1e-6)
            for x in (descriptors, self.threshold)
        )
        return Leakage(duplicates, len(originals(query, reference, SAME_IMAGE_SIMILARITY)))
