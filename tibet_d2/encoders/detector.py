"""A frozen DETR, whose boxes CECS-CLIP borrows."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torchvision.models.detection import FasterRCNN_ResNet50_FPN_Weights
from torchvision.ops import box_convert
from transformers import AutoModelForObjectDetection
from transformers.image_utils import IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD

from ..errors import UserError
from ..layers.common import cells, fold_batch_norms, resize, to_map, to_tokens
from .base import Frozen, digest
from .hub import load_pretrained
from .source import WeightSource

KINDS = {
    "animal": "animal bird cat dog horse sheep cow elephant bear zebra giraffe",
    "person": "person",
    "vehicle": "vehicle bicycle car motorcycle airplane bus train truck boat",
}
COCO_ID_COUNT = 91
_SYNONYMS = {
    **dict.fromkeys(("homo sapiens", "human", "humans", "pedestrian", "people"), "person"),
    **dict.fromkeys(("atv", "bike", "cars", "motorbike", "tractor", "van", "vehicles"), "vehicle"),
}
_BACKGROUND = {"background", "blank", "empty", "n/a", "no object", "no-object", "none"}
# The most channels that a map is lent with, by stride. They are averaged, to spare the disk.
LENT_CHANNELS = {8: 128, 16: 512}


class Borrowed(NamedTuple):
    """What each of the detector's queries found in one image."""

    boxes: Tensor  # [Q, 4] corners, from 0 to 1
    kinds: Tensor  # [Q, 3]: the probability of each of ``KINDS``
    anything: Tensor  # [Q]: the probability of any class at all
    states: Tensor  # [Q, channels]


def assign_categories(labels: Sequence[str]) -> Tensor:
    """Return a mask [labels, 3] of the detector's classes that belong to each of ``KINDS``.

    Any class that is not a person, a vehicle, the background or one of COCO's objects is an animal.
    """
    names = [" ".join(label.lower().replace("_", " ").split()) for label in labels]
    coco_names = set(FasterRCNN_ResNet50_FPN_Weights.COCO_V1.meta["categories"])
    is_coco = len(coco_names.intersection(names)) > len(coco_names) / 2
    not_animals = coco_names | _BACKGROUND
    if not (is_coco or coco_names.issuperset(names)):
        not_animals -= {"kite", "mouse"}  # in COCO, a toy and a computer's

    def get_category(index: int, name: str) -> str | None:
        known = (kind for kind, members in KINDS.items() if name in members.split())
        if category := next(known, _SYNONYMS.get(name)):
            return category
        # Some configs have names for the ids that COCO leaves unused.
        is_unused_id = is_coco and len(names) >= COCO_ID_COUNT > index
        return None if name in not_animals or is_unused_id else "animal"

    categories = [get_category(index, name) for index, name in enumerate(names)]
    return torch.tensor([[category == kind for kind in KINDS] for category in categories])


class PretrainedDetector(Frozen):
    """A DETR that was trained on COCO, or fine-tuned on any species.

    Args:
        name: a Hugging Face name, or a folder.
        revision: a commit of the hub repository; by default its main branch.
    """

    membership: Tensor

    def __init__(self, name: str, revision: str = "") -> None:
        model, directory = load_pretrained(
            AutoModelForObjectDetection, name, "MODEL.PROPOSALS.NAME", ["detr"], revision
        )
        # Every DETR keeps the same first convolution, from ImageNet.
        fingerprint = digest([model.class_labels_classifier.weight.detach()])
        super().__init__(
            model, name, WeightSource.from_directory("PROPOSALS", directory), fingerprint
        )
        fold_batch_norms(model)
        self.labels = [model.config.id2label[i] for i in range(model.config.num_labels)]
        self.register_buffer("membership", assign_categories(self.labels), persistent=False)
        if not self.membership[:, 0].any():
            raise UserError(f"{name}: none of its classes is an animal: {', '.join(self.labels)}.")
        self.channels = model.config.d_model
        stages = zip((16, 8), model.model.backbone.intermediate_channel_sizes[-2::-1], strict=False)
        self.map_channels = {32: self.channels} | {
            s: math.gcd(n, LENT_CHANNELS[s]) for s, n in stages
        }

    def restrict_to_coco_animals(self) -> None:
        """Count only the classes that ``KINDS`` lists by name."""
        listed = [[x.lower() in names.split() for names in KINDS.values()] for x in self.labels]
        self.membership.copy_(torch.tensor(listed))

    def forward(self, image: Tensor) -> Borrowed:
        """``image`` is RGB [3, H, W], from 0 to 1."""
        return self._read(self._run(image)[0])

    def with_maps(self, image: Tensor) -> tuple[Borrowed, list[Tensor]]:
        """Also the maps [C, H / stride, W / stride] that ``map_channels`` lists."""
        states, maps = self._run(image)
        lent = []
        for (stride, channels), x in zip(self.map_channels.items(), maps, strict=False):
            x = to_map(to_tokens(x).unflatten(2, (channels, -1)).mean(3), x.shape[-2:])
            lent.append(resize(x, cells(image.shape[1:], stride))[0])
        return self._read(states), lent

    @torch.no_grad()
    def _run(self, image: Tensor) -> tuple[Tensor, list[Tensor]]:
        """The queries' states, and the maps from the transformer's encoder down."""
        mean, std = image.new_tensor([IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD])[..., None, None]
        pixels = ((image - mean) / std)[None].contiguous(memory_format=torch.channels_last)
        detr, maps = self.model.model, list[Tensor]()
        with detr.backbone.register_forward_hook(lambda *call: maps.extend(x for x, _ in call[2])):
            output = detr(pixels)
        maps[-1] = to_map(output.encoder_last_hidden_state, maps[-1].shape[-2:])
        return output.last_hidden_state[0].float(), maps[::-1]

    @torch.no_grad()
    def _read(self, states: Tensor) -> Borrowed:
        # bf16 would round an edge to several pixels, and every sure score to 1.
        with torch.autocast(states.device.type, enabled=False):
            classes = self.model.class_labels_classifier(states).softmax(-1)[:, :-1]
            boxes = box_convert(self.model.bbox_predictor(states).sigmoid(), "cxcywh", "xyxy")
            return Borrowed(boxes, classes @ self.membership.float(), classes.sum(-1), states)
