"""A box and class scores from every token of a feature pyramid.

The head learns one-to-many, by task-aligned assignment (TOOD), and gives each edge's distance as a
distribution (Generalized Focal Loss). That takes a few epochs, where a DETR's queries take dozens.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torchvision.ops import generalized_box_iou_loss

from ...layers.chunking import map_row_chunks
from ...layers.common import MLP, to_tokens
from .boxes import Target, centres, distribution_loss, expected_bin, paired_iou, sides, tidy

BINS = 16
TOKENS_PER_ANIMAL = 10
ANIMALS_PER_CHUNK = 128


class DensePrediction(NamedTuple):
    logits: Tensor  # [B, tokens, classes]
    boxes: Tensor  # [B, tokens, 4], without gradient
    edge_logits: Tensor  # [B, tokens, 4, BINS]
    points: Tensor  # [tokens, 4]: each token's centre, twice
    steps: Tensor  # [tokens, 4]: the outward move of each edge for one bin


class DenseHead(nn.Module):
    """``steps`` is the width of a bin at each level, as a share of the image's side.

    Give it where batches are resized and their frozen features are not. Otherwise a bin is a token.
    """

    def __init__(self, width: int, classes: int, steps: Sequence[float] = ()) -> None:
        super().__init__()
        self.steps = steps
        self.classify = MLP(width, width, classes)
        self.locate = MLP(width, width, 4 * BINS, silent=True)
        nn.init.constant_(self.classify[-1].get_parameter("bias"), -math.log(1000))

    def forward(self, maps: Sequence[Tensor]) -> DensePrediction:
        tokens = torch.cat([to_tokens(x) for x in maps], dim=1)
        geometry = map(_token_geometry, maps, self.steps or [0] * len(maps))
        points, steps = (torch.cat(x) for x in zip(*geometry, strict=True))
        edge_logits = self.locate(tokens).unflatten(-1, (4, BINS))
        boxes = tidy(points + steps * expected_bin(edge_logits.detach()))
        return DensePrediction(self.classify(tokens).float(), boxes, edge_logits, points, steps)


def _token_geometry(x: Tensor, step: float) -> tuple[Tensor, Tensor]:
    height, width = x.shape[-2:]
    ys, xs = ((torch.arange(n, device=x.device) + 0.5) / n for n in (height, width))
    points = torch.stack(torch.meshgrid(ys, xs, indexing="ij")[::-1] * 2, dim=2).view(-1, 4)
    across, down = step or 1 / width, step or 1 / height
    steps = [torch.as_tensor(x) for x in (-across, -down, across, down)]
    return points, torch.stack(steps).to(points).expand_as(points)


@torch.no_grad()
def alignment(dense: DensePrediction, image: int, target: Target) -> Tensor:
    """[animals, tokens]: how well each token inside an animal's box both names and bounds it."""
    half_cell = dense.points[0, :2]
    reach = (sides(target.boxes) / 2).maximum(half_cell)  # so that the smallest hold a token too
    distance = (dense.points[:, :2] - centres(target.boxes)[:, None]).abs()
    inside = (distance <= reach[:, None]).all(-1)
    scores = dense.logits[image].T[target.classes].sigmoid()
    iou = paired_iou(target.boxes[:, None], dense.boxes[image])
    return inside * (scores.sqrt() * iou**6).clamp(min=1e-30)


@torch.no_grad()
def find_best_tokens(
    dense: DensePrediction, image: int, target: Target, count: int
) -> tuple[Tensor, ...]:
    """Return each animal's ``count`` highest alignments and their tokens, both [animals, count]."""

    def search_rows(rows: slice) -> tuple[Tensor, ...]:
        aligned = alignment(dense, image, Target(target.boxes[rows], target.classes[rows]))
        return tuple(aligned.topk(min(count, aligned.shape[1])))

    return map_row_chunks(search_rows, len(target.boxes), ANIMALS_PER_CHUNK)


@torch.no_grad()
def assign(dense: DensePrediction, image: int, target: Target) -> tuple[Tensor, Tensor, Tensor]:
    """The positive tokens, the animal of each, and the score that each should learn."""
    aligned, tokens = find_best_tokens(dense, image, target, TOKENS_PER_ANIMAL)
    iou = paired_iou(target.boxes[:, None], dense.boxes[image, tokens]).where(aligned > 0, -1)
    gt_indices = torch.arange(len(tokens), device=tokens.device)[:, None].expand_as(tokens)

    def reduce_by_token(values: Tensor, reduction: str) -> Tensor:
        empty = values.new_zeros(len(dense.points))
        reduced = empty.scatter_reduce(
            0, tokens.flatten(), values.flatten(), reduction, include_self=False
        )
        return reduced[tokens]

    # A token that several animals choose goes to the closest box, and to the first of equals.
    is_closest = (aligned > 0) & (iou == reduce_by_token(iou, "amax"))
    owned = is_closest & (
        gt_indices == reduce_by_token(gt_indices.where(is_closest, len(tokens)), "amin")
    )
    aligned, iou = aligned * owned, iou * owned
    quality = aligned / aligned.amax(1, True).clamp(min=1e-30) * iou.amax(1, True)
    return tokens[owned], gt_indices[owned], quality[owned]


def dense_losses(dense: DensePrediction, targets: Sequence[Target]) -> dict[str, Tensor]:
    wanted_scores = torch.zeros_like(dense.logits)
    wanted_boxes = torch.zeros_like(dense.boxes)
    for image, target in enumerate(targets):
        if len(target.boxes):
            tokens, animals, quality = assign(dense, image, target)
            wanted_scores[image, tokens, target.classes[animals]] = quality
            wanted_boxes[image, tokens] = target.boxes[animals]

    weights = wanted_scores.sum(-1)
    total = weights.sum().clamp(min=1)
    images, tokens = weights.nonzero(as_tuple=True)
    weights, wanted = weights[images, tokens] / total, wanted_boxes[images, tokens]
    logits = dense.edge_logits[images, tokens]
    points, steps = dense.points[tokens], dense.steps[tokens]
    giou = generalized_box_iou_loss(points + steps * expected_bin(logits), wanted)
    edges = distribution_loss(logits, (wanted - points) / steps).mean(-1)
    classes = F.binary_cross_entropy_with_logits(dense.logits, wanted_scores, reduction="sum")
    return {
        "loss_dense_class": classes / total,
        "loss_dense_giou": 2.5 * (weights * giou).sum(),
        "loss_dense_edges": 0.5 * (weights * edges).sum(),
    }
