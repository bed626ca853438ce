"""The deformable decoder (eqs. 33-39), over the selected tokens [B, Q, width]."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn

from ...layers.chunking import map_row_chunks
from ...layers.common import MLP, Attention, to_tokens
from ...layers.deformable import DeformableAttention
from ..backbone.fusion import STRIDES, Streams
from ..heads.box_heads import EdgeBoxHead, FFNBoxHead, Refinement
from ..heads.boxes import centre_form, paired_iou, tidy
from .queries import PADDING, Queries

FIRST_REACH, LAST_REACH = 0.3, 0.15
MAX_QUERY_PAIRS = 2**20  # whose attention weights are held at once


class LayerPrediction(NamedTuple):
    """For the N queries that are not padding, the images' one after another."""

    logits: Tensor  # [N, classes]
    start: Tensor  # [N, 4]: the boxes that the layer was given
    refinement: Refinement


class DecoderLayer(nn.Module):
    def __init__(self, width: int, heads: int, ffn_width: int) -> None:
        super().__init__()
        self.attention = Attention(width, heads)
        # Some heads start by looking at overlapping boxes, to decide which is the duplicate.
        self.overlap_bias = nn.Parameter(torch.linspace(0, 8, heads).view(heads, 1, 1))
        self.deformable = DeformableAttention(width, heads, len(STRIDES))
        self.ffn = MLP(width, ffn_width, width)
        self.norms = nn.ModuleList(nn.LayerNorm(width) for _ in range(3))

    def forward(
        self,
        x3: Tensor,
        x1: Tensor,
        x2: Tensor,
        boxes: Tensor,
        values: Sequence[Tensor],
        groups: Tensor,
    ) -> Tensor:
        """``groups`` is each query's group [B, Q]. It attends to the queries of that group."""

        def update_rows(rows: slice) -> tuple[Tensor]:
            own_x1, own_x2, own_x3, own_boxes = (x[:, rows] for x in (x1, x2, x3, boxes))
            overlap = paired_iou(own_boxes[:, None, :, None], boxes[:, None, None])
            is_hidden = groups[:, None, rows, None] != groups[:, None, None]
            bias = (self.overlap_bias * overlap).masked_fill(is_hidden, -torch.inf)
            attended = self.attention(own_x3 + own_x2, x3 + x1, x3, bias)
            x5 = self.norms[0](own_x3 + attended)  # eqs. 33-34
            x6 = self.norms[1](x5 + self.deformable(x5 + own_x1, own_boxes, values))  # eqs. 35-37
            return (self.norms[2](x6 + self.ffn(x6)),)  # eq. 38

        chunk_size = max(1, MAX_QUERY_PAIRS // int(groups.numel()))
        return map_row_chunks(update_rows, groups.shape[1], chunk_size, dim=1)[0]


class Decoder(nn.Module):
    """Starts at the dense head's boxes and scores, and corrects both at each layer."""

    def __init__(
        self,
        *,
        width: int,
        heads: int,
        ffn_width: int,
        layers: int,
        classes: int,
        box_head: EdgeBoxHead | FFNBoxHead,
    ) -> None:
        super().__init__()
        self.value = nn.Conv2d(2 * width, width, 1)
        self.score_in = nn.Linear(1, width)
        self.box_in = MLP(4, width, width)
        self.layers = nn.ModuleList(DecoderLayer(width, heads, ffn_width) for _ in range(layers))
        self.classify = nn.ModuleList(MLP(width, width, classes, True) for _ in range(layers))
        self.box_head = box_head
        self.reaches = torch.linspace(FIRST_REACH, LAST_REACH, layers).tolist()

    def forward(
        self, streams: Streams, queries: Queries, dense_logits: Tensor, images: Tensor
    ) -> list[LayerPrediction]:
        at = torch.arange(len(dense_logits))[:, None], queries.tokens
        x1, x2, x3 = (torch.cat([to_tokens(x) for x in maps], dim=1)[at] for maps in streams)
        prior = dense_logits.detach()[at]
        values = [
            self.value(torch.cat(pair, dim=1)).float().contiguous()
            for pair in zip(streams.x1, streams.x2, strict=True)
        ]
        sources = self.box_head.prepare(streams.x3[0], images)
        real = queries.group != PADDING
        counts = real.sum(1).tolist()

        x3 = x3 + self.score_in(prior.amax(-1, keepdim=True))
        boxes, predictions = queries.boxes, []
        for layer, classify, reach in zip(self.layers, self.classify, self.reaches, strict=True):
            x3 = layer(x3 + self.box_in(centre_form(boxes)), x1, x2, boxes, values, queries.group)
            start = boxes[real]
            refinement = self.box_head(x3[real], start, counts, sources, reach)
            logits = prior[real] + classify(refinement.query)
            predictions.append(LayerPrediction(logits, start, refinement))
            boxes = boxes.index_put((real,), tidy(refinement.boxes.detach()))
            x3 = x3.index_put((real,), refinement.query)
        return predictions
