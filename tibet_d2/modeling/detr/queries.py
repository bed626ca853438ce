"""The decoder's queries: the dense head's best distinct boxes and, in training, noisy true ones."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence
from torchvision.ops import nms

from ..heads.boxes import Target, jitter, tidy
from ..heads.dense_head import TOKENS_PER_ANIMAL, DensePrediction, find_best_tokens

PADDING, DETECTION = -1, 0  # values of ``Queries.group``; denoising groups count from 1
CANDIDATES_PER_QUERY = 10
DISTINCT_IOU = 0.7
MAX_DENOISED_BOXES = 100  # of an image
NOISE = 0.25  # the most that a positive's edge moves, as a share of its box


class Queries(NamedTuple):
    """[B, Q, ...] for a batch, and [Q, ...] for one image."""

    tokens: Tensor  # the token that gives each query its features
    boxes: Tensor
    group: Tensor  # a query attends only to its own group
    animal: Tensor  # the animal that a positive denoising query must find; otherwise -1


@dataclass
class QuerySelector:
    """Gives an image as many queries as it has likely animals, so an empty frame costs little."""

    at_least: int
    at_most: int
    threshold: float
    denoising: int

    @torch.no_grad()
    def __call__(self, dense: DensePrediction, targets: Sequence[Target] | None) -> Queries:
        images = []
        for image in range(len(dense.logits)):
            parts = [self._detections(dense.logits[image].amax(-1).sigmoid(), dense.boxes[image])]
            if targets and self.denoising and len(targets[image].boxes):
                parts.append(self._denoising(dense, image, targets[image]))
            images.append([torch.cat(field) for field in zip(*parts, strict=True)])
        tokens, boxes, group, animal = map(list, zip(*images, strict=True))
        return Queries(
            _stack(tokens), tidy(_stack(boxes)), _stack(group, PADDING), _stack(animal, -1)
        )

    def _detections(self, scores: Tensor, boxes: Tensor) -> Queries:
        best = scores.topk(min(CANDIDATES_PER_QUERY * self.at_most, len(scores))).indices
        likely = (scores > self.threshold).sum()
        best = best[: likely + CANDIDATES_PER_QUERY * self.at_least]
        tokens = best[nms(boxes[best], scores[best], DISTINCT_IOU)]
        count = (scores[tokens] > self.threshold).sum()
        tokens = tokens[: count.clamp(self.at_least, self.at_most)]
        group = torch.full_like(tokens, DETECTION)
        return Queries(tokens, boxes[tokens], group, torch.full_like(tokens, -1))

    def _denoising(self, dense: DensePrediction, image: int, target: Target) -> Queries:
        """Contrastive denoising: each group holds a near and a far copy of each sampled box."""
        count, device = min(len(target.boxes), MAX_DENOISED_BOXES), target.boxes.device
        groups = max(1, self.denoising // (2 * count))
        index = torch.arange(groups * 2 * count, device=device)
        animal, far = index % count, index // count % 2 == 1
        if count < len(target.boxes):
            animal = torch.randperm(len(target.boxes), device=device)[animal]
        _, good = find_best_tokens(dense, image, target, TOKENS_PER_ANIMAL // 2)
        tokens = good[animal, torch.randint_like(animal, good.shape[1])]
        amount = NOISE * (torch.rand(len(index), 1, device=device) + far[:, None])
        boxes = jitter(target.boxes[animal], amount)
        return Queries(tokens, boxes, 1 + index // (2 * count), animal.masked_fill(far, -1))


def _stack(images: list[Tensor], padding: int = 0) -> Tensor:
    # ONNX has no pad_sequence, and a graph takes one image.
    return images[0][None] if len(images) == 1 else pad_sequence(images, True, padding)
