"""A trained model, ready to be called on photos."""

import hashlib
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from PIL import Image

from ..data.images import upright_rgb
from ..errors import UserError, needs_detectron2
from ..knowledge.species import read_species, split_names
from ..knowledge.vocabulary import MIN_PERSON_SCORE, kind_of
from ..model_folder import find_graph, find_model
from .compiled import open_model
from .media import Frame, View, read_still, views
from .network import Network
from .onnx_network import OnnxNetwork
from .tiling import SMALLEST, merge_windows

if TYPE_CHECKING:
    from detectron2.structures import Instances


class FrameResult(NamedTuple):
    """Boxes are in the frame's full-size pixels."""

    frame: Frame
    detections: np.ndarray  # from the detector's ``min_score`` up
    person_boxes: np.ndarray  # [N, 4] to blur, which includes those below ``min_score``


class Detector:
    """``Detector.load("runs/yak/model")(photo)`` gives Detectron2's ``Instances``.

    They hold ``pred_boxes``, in the upright photo's pixels, ``scores``, ``species_scores``, and
    ``pred_classes``, which index :attr:`classes`: the :attr:`species` and then, from names alone,
    ``animal`` for one that fits no name, ``person`` and ``vehicle``.
    """

    def __init__(self, network: Network, min_score: float | None = None) -> None:
        self.network, about = network, network.about
        self.min_score = about.min_score if min_score is None else min_score
        self.species = [species.name for species in about.species]
        self.classes = self.species + about.other_classes
        self._person_classes = [i for i, x in enumerate(self.classes) if kind_of(x) == "person"]

    @classmethod
    @needs_detectron2()
    def load(
        cls, path: str | Path, *, min_score: float | None = None, overrides: Sequence[str] = ()
    ) -> "Detector":
        """Open a model folder, or an exported model.

        ``min_score`` is by default the threshold that training chose. ``overrides`` are pairs such
        as ``["MODEL.DEVICE", "cpu"]``.
        """
        if (graph := find_graph(path)) is None:
            return cls(open_model(find_model(path), overrides), min_score)
        if overrides:
            raise UserError(f"{graph}: an exported model takes no settings. Give them to `export`.")
        return cls(OnnxNetwork.load_exported(graph), min_score)

    @classmethod
    @needs_detectron2()
    def from_species(
        cls,
        names: str | Sequence[str] | None = None,
        *,
        file: str | Path | None = None,
        min_score: float | None = None,
        overrides: Sequence[str] = (),
    ) -> "Detector":
        """A detector that needs no training. Without ``names``, it takes all those in ``file``."""
        if names is None:
            names = [species.name for species in read_species(Path(file))] if file else []
        elif isinstance(names, str):
            names = split_names(names)
        if not names:
            raise UserError('Name at least one species, as in "snow leopard, yak".')
        from .torch_network import TorchNetwork

        network = TorchNetwork.from_species(names, str(file or ""), min_score, overrides)
        return cls(network, min_score)

    def __call__(
        self, photo: str | Path | Image.Image | np.ndarray, tile: int | None = None
    ) -> "Instances":
        """``photo`` is a path, a Pillow image, or an RGB array [H, W, 3] of ``uint8``.

        With ``tile``, it is also searched in overlapping squares of that many pixels.
        """
        if tile is not None and tile < SMALLEST:
            raise UserError(f"A tile must be {SMALLEST} pixels or more.")
        if isinstance(photo, str | Path):
            frame = read_still(Path(photo), self.network.about, tile)
        elif not isinstance(photo, Image.Image | np.ndarray):
            raise UserError(f"Give one path, Pillow image or array, not a {type(photo).__name__}.")
        else:
            try:
                given = Image.fromarray(photo) if isinstance(photo, np.ndarray) else photo
                frame = Frame(image := upright_rgb(given), image.size)
            except (TypeError, ValueError) as error:
                raise UserError(f"Give the photo as RGB [H, W, 3] of uint8: {error}") from error
        result = next(self.frames(views([frame], self.network, tile)))
        return self._instances(result.detections, frame.size)

    def frames(self, inputs: Iterable[View]) -> Iterator[FrameResult]:
        """Merge the detections in each frame's views."""
        predictions = []
        for view in inputs:
            predictions.append(self.predict(view.input))
            if not view.windows:
                continue
            detections = [x[x["score"] >= self.min_score] for x in predictions]
            threshold = min(self.min_score, MIN_PERSON_SCORE)
            people = [
                x[(x["score"] >= threshold) & np.isin(x["class"], self._person_classes)]
                for x in predictions
            ]
            person_boxes = merge_windows(people, view.windows)["box"]
            yield FrameResult(view.frame, merge_windows(detections, view.windows), person_boxes)
            predictions = []

    def predict(self, prepared: Any) -> np.ndarray:
        """Return one view's detections, before any threshold."""
        return self.network(prepared)

    def digest(self, *more: object) -> str:
        """Of all that its results depend on, and of ``more``."""
        settings = self.network.about.digest, self.min_score, more
        return hashlib.sha256(repr(settings).encode()).hexdigest()[:32]

    @needs_detectron2()
    def _instances(self, found: np.ndarray, size: tuple[int, int]) -> "Instances":
        import torch
        from detectron2.structures import Boxes, Instances

        boxes, scores, classes, own = (
            torch.tensor(found[key].flatten()) for key in ("box", "score", "class", "species_score")
        )
        fields = {"pred_boxes": Boxes(boxes.view(-1, 4)), "scores": scores, "pred_classes": classes}
        return Instances(size[::-1], **fields, species_scores=own)
