"""Hungarian matching of one image's predictions to its animals (eq. 40)."""

from dataclasses import dataclass

import torch
from scipy.optimize import linear_sum_assignment
from torch import Tensor
from torchvision.ops import generalized_box_iou

from ...layers.chunking import map_row_chunks
from ..heads.boxes import Target, centre_form

QUERIES_PER_CHUNK = 512


@dataclass
class HungarianMatcher:
    class_weight: float
    l1_weight: float
    giou_weight: float

    @torch.no_grad()
    def __call__(self, scores: Tensor, boxes: Tensor, target: Target) -> tuple[Tensor, Tensor]:
        """The matched queries, and their animals. ``scores`` is [Q, classes], from 0 to 1."""

        def compute_costs(rows: slice) -> tuple[Tensor]:
            l1 = (centre_form(boxes[rows])[:, None] - centre_form(target.boxes)).abs().sum(-1)
            giou = generalized_box_iou(boxes[rows], target.boxes)
            class_scores = scores[rows, target.classes]
            return (
                -self.class_weight * class_scores + self.l1_weight * l1 - self.giou_weight * giou,
            )

        (cost,) = map_row_chunks(compute_costs, len(boxes), QUERIES_PER_CHUNK)
        # A diverged model should end in the trainer's report of its loss, not in scipy's error.
        queries, animals = linear_sum_assignment(cost.nan_to_num().cpu())
        return torch.from_numpy(queries).to(cost.device), torch.from_numpy(animals).to(cost.device)
