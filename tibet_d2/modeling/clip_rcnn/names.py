"""CECS-CLIP before any training: the frozen detector's boxes, each named by CLIP from its crop."""

from collections.abc import Sequence
from typing import Any

import torch
from detectron2.config import CfgNode, configurable
from detectron2.modeling import META_ARCH_REGISTRY
from detectron2.structures import Boxes, Instances
from torch import Tensor, nn

from ...encoders import ClipEncoder, PretrainedDetector
from ...encoders.detector import KINDS
from ...knowledge.bank import mean_prompts
from ...knowledge.species import Species, describe, name_key
from ...knowledge.vocabulary import ANIMALS, MIN_PERSON_SCORE
from ...layers.common import fold_batch_norms
from ..frozen import Inputs
from ..heads.instances import extent
from ..pixels import HostPixels
from ..text import load_clip
from .concepts import TEMPERATURE, cosines
from .looks import look_twice

HEAD_START = 2.5  # logits: the user expects their species, and not the others that we list


@META_ARCH_REGISTRY.register()
class NamesOnlyDetector(nn.Module):
    """Its classes are the species, then an unnamed animal, a person and a vehicle.

    The species compete with a list of other animals, so even a single name can be refused.
    ``species_scores`` says how sure it is of each name. ``scores`` is the detector's, of which a
    doubtful name costs at most half: the animal is there all the same.
    """

    bank: Tensor

    @configurable
    def __init__(
        self,
        *,
        detector: PretrainedDetector,
        clip: ClipEncoder,
        pixels: HostPixels,
        species: Sequence[Species],
        min_score: float,
    ) -> None:
        super().__init__()
        self.detector, self.clip, self.pixels = detector, clip, pixels
        self.min_score = min_score
        fold_batch_norms(clip.model.visual)
        self.species = len(species)
        # As a unit vector, a mean of many prompts would be closer to every crop than one prompt is.
        bank = mean_prompts(clip, [*species, *rivals(species)])
        self.register_buffer("bank", bank, persistent=False)

    @classmethod
    def from_config(cls, cfg: CfgNode) -> dict[str, Any]:
        return {
            "species": describe(cfg.MODEL.SPECIES.NAMES, cfg.MODEL.SPECIES.FILE),
            "detector": PretrainedDetector(cfg.MODEL.PROPOSALS.NAME, cfg.MODEL.PROPOSALS.REVISION),
            "clip": load_clip(cfg),
            "pixels": HostPixels(cfg),
            "min_score": cfg.MODEL.ROI_HEADS.SCORE_THRESH_TEST,
        }

    def forward(self, inputs: Inputs) -> list[dict[str, Instances]]:
        return [{"instances": self._detect(x)} for x in inputs]

    def _detect(self, input: dict[str, Any]) -> Instances:
        image = self.pixels.to_rgb(input["image"][None])[0]
        boxes, beliefs = look_twice(self.detector, image)
        scores, kinds = beliefs.max(1)
        is_person = kinds == list(KINDS).index("person")
        keep = (scores >= self.min_score) | (is_person & (scores >= MIN_PERSON_SCORE))
        boxes, scores, classes = boxes[keep], scores[keep], self.species + kinds[keep]
        sureness, animals = torch.ones_like(scores), (classes == self.species).nonzero()[:, 0]
        if self.species and len(animals):
            logits = cosines(self.clip.embed_crops(image, boxes[animals]), self.bank) / TEMPERATURE
            ours, others = logits[:, : self.species], logits[:, self.species :]
            fits = ours.amax(1) + HEAD_START > others.amax(1)
            sureness[animals[fits]], classes[animals[fits]] = ours[fits].softmax(1).max(1)
        size = input.get("height", image.shape[1]), input.get("width", image.shape[2])
        results = Instances(
            size,
            pred_boxes=Boxes(boxes * extent(size, boxes)),
            scores=scores * (1 + sureness) / 2,
            pred_classes=classes,
            species_scores=sureness,
        )
        return results[results.scores.argsort(descending=True)]


def rivals(species: Sequence[Species]) -> list[Species]:
    """The animals that we list, but for those that are one of ``species`` by another name."""
    names = [name_key(name) for s in species for name in s.names]

    def same(rival: str, name: str) -> bool:
        shortened = len(name) > 4 and rival.startswith(name)  # rhino
        return shortened or rival in (name, name.removesuffix("s"), name.rpartition(" ")[2])

    return [Species(x) for x in (*ANIMALS, "person") if not any(same(x, name) for name in names)]
