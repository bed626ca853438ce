"""Two ways to move the boxes of queries or regions. Both start by leaving them alone."""

from collections.abc import Callable
from itertools import accumulate, pairwise
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torchvision.ops import box_convert

from ...layers.chunking import map_row_chunks
from ...layers.common import MLP, per_image, zero_init
from ...layers.regions import interpolator
from .boxes import centre_form, distribution_loss, expected_bin, outward

ACROSS, ALONG = 12, 10  # samples in the strip over each edge
BINS = 2 * ACROSS
LEAST_CONTRAST = 0.03
MAX_STRIP_BOXES = 320  # whose strips are held at once, at about 0.7 MB a box


class EdgeDistribution(NamedTuple):
    logits: Tensor  # [N, 4, BINS]
    first_bin: Tensor  # [N, 4]: where each edge would lie at bin 0
    bin_step: Tensor  # [N, 4]: and its move for each further bin

    def loss(self, wanted: Tensor) -> Tensor:
        """[N, 4], against the true boxes."""
        return distribution_loss(self.logits, (wanted - self.first_bin) / self.bin_step)

    def certainty(self) -> Tensor:
        """[N]: how much of each edge's distribution lies in its likeliest sixth."""
        return self.logits.float().softmax(-1).topk(BINS // 6).values.sum(-1).mean(-1)


class Refinement(NamedTuple):
    """For N queries, the images' one after another."""

    boxes: Tensor  # [N, 4]
    query: Tensor  # [N, width], with what the head has learned of the box's quality
    edges: EdgeDistribution | None = None


class Sources(NamedTuple):
    """What strips are cut from, which every layer shares."""

    features: Tensor  # [B, channels, h, w]
    images: Tensor | None  # [B, 3, H, W], from 0 to 1


class FFNBoxHead(nn.Module):
    """Eq. 39, added to the previous box before the sigmoid, as in Deformable DETR."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.ffn = MLP(width, width, 4, silent=True)

    def prepare(self, fine: Tensor, images: Tensor | None = None) -> Sources:
        return Sources(fine, images)

    def forward(
        self, query: Tensor, boxes: Tensor, counts: list[int], sources: Sources, reach: float
    ) -> Refinement:
        moved = (centre_form(boxes).logit(1e-5) + self.ffn(query)).sigmoid()
        return Refinement(box_convert(moved, "cxcywh", "xyxy"), query)


class EdgeBoxHead(nn.Module):
    """Looks at a strip over each edge of a box, and gives a distribution of where the edge lies.

    Every strip is turned so that the animal is on the same side, and one small convolutional
    network reads them all. So each labelled box teaches it four times, wherever the box lies.

    Args:
        pixels: the strips hold the image's own colours too. A small animal is a few cells of a map.
    """

    def __init__(self, width: int, pixels: bool = False, channels: int = 32) -> None:
        super().__init__()
        self.reduce = nn.Conv2d(width, channels, 1)
        self.modulate = zero_init(nn.Linear(width, 2 * channels))
        self.position = nn.Parameter(0.1 * torch.randn(4, ACROSS, ALONG, channels))
        self.convs = nn.ModuleList(nn.Conv2d(channels, channels, 3, padding=1) for _ in range(2))
        self.profile = nn.Sequential(
            nn.Conv2d(2 * channels, 2 * channels, (3, 1), padding=(1, 0)),
            nn.ReLU(),
            zero_init(nn.Conv2d(2 * channels, BINS // ACROSS, (3, 1), padding=(1, 0))),
        )
        self.certainty = MLP(4 * 4, width, width, silent=True)
        self.colour = nn.Linear(3, channels, bias=False) if pixels else None

    def prepare(self, fine: Tensor, images: Tensor | None = None) -> Sources:
        return Sources(self.reduce(fine), images)

    def forward(
        self, query: Tensor, boxes: Tensor, counts: list[int], sources: Sources, reach: float
    ) -> Refinement:
        """``counts`` is each image's queries; an edge can move by ``reach`` of its box's side."""

        def read_rows(rows: slice) -> tuple[Tensor]:
            chunk = query[rows], boxes[rows], _count_rows_per_image(counts, rows)
            return (self._compute_logits(*chunk, sources, reach),)

        (logits,) = map_row_chunks(read_rows, len(query), MAX_STRIP_BOXES)
        bin_step = outward(boxes) * (2 * reach / BINS)
        first_bin = boxes - bin_step * (BINS - 1) / 2
        peaks = logits.detach().float().softmax(-1).topk(4).values.flatten(1)
        return Refinement(
            first_bin + bin_step * expected_bin(logits),
            query + self.certainty(4 * peaks),
            EdgeDistribution(logits, first_bin, bin_step),
        )

    def _compute_logits(
        self, query: Tensor, boxes: Tensor, counts: list[int], sources: Sources, reach: float
    ) -> Tensor:
        """Return the logits [N, 4, BINS] of each edge's position."""
        each = per_image(boxes, counts)

        def cut(sample: Callable[..., Tensor], maps: Tensor) -> Tensor:
            pairs = zip(maps, each, strict=True)
            return torch.cat([sample(x, some, reach) for x, some in pairs if len(some)])

        strips = cut(sample_strips, sources.features)
        if self.colour is not None and sources.images is not None:
            strips = strips + self.colour(_contrast(cut(sample_pixels, sources.images)))
        scale, shift = self.modulate(query)[:, None, None, None].chunk(2, dim=-1)
        x = torch.addcmul(shift + self.position.to(shift.dtype), strips, 1 + scale)
        x = x.flatten(0, 1).permute(0, 3, 1, 2)
        for conv in self.convs:
            x = F.relu(conv(x), inplace=True)
        pooled = torch.cat([F.max_pool2d(x, (1, ALONG)), F.avg_pool2d(x, (1, ALONG))], dim=1)
        return self.profile(pooled).permute(0, 2, 3, 1).reshape(-1, 4, BINS)


def _count_rows_per_image(counts: list[int], rows: slice) -> list[int]:
    """Return how many of ``rows`` belong to each image, whose rows follow one another."""
    if rows == slice(None):
        return counts
    bounds = pairwise(accumulate(counts, initial=0))
    return [max(0, min(end, rows.stop) - max(start, rows.start)) for start, end in bounds]


def sample_strips(image: Tensor, boxes: Tensor, reach: float) -> Tensor:
    """From a map [C, H, W], the strips [N, 4, ACROSS, ALONG, C] over each box's edges.

    Edges go left, top, right, bottom, and rows from inside the box to outside. The grids are
    axis-aligned, so bilinear sampling is two matrix products, far quicker than ``grid_sample``.
    """
    rows, columns = _strip_lines(boxes, reach)
    strips = []
    for axis, x in enumerate((image.permute(1, 2, 0), image.permute(2, 1, 0))):
        lines = interpolator(columns[:, 1 - axis], x.shape[0]) @ x.flatten(1)
        lines = lines.unflatten(-1, x.shape[1:]).transpose(1, 2).flatten(2)
        strips.append(interpolator(rows[:, axis::2].flatten(1), x.shape[1]) @ lines)
    paired = [strip.unflatten(1, (2, ACROSS)) for strip in strips]
    return torch.stack(paired, dim=2).view(-1, 4, ACROSS, ALONG, len(image))


def sample_pixels(image: Tensor, boxes: Tensor, reach: float) -> Tensor:
    """The same strips from a large map that needs no gradient, where ``grid_sample`` is quicker."""
    rows, columns = _strip_lines(boxes, reach)
    across = rows[..., None].expand(-1, -1, -1, ALONG)
    along = columns[:, [1, 0, 1, 0], None].expand(-1, -1, ACROSS, -1)
    upright = (torch.arange(4, device=boxes.device) % 2 == 0)[:, None, None]
    grid = torch.stack([across.where(upright, along), along.where(upright, across)], dim=-1)
    found = F.grid_sample(image[None], 2 * grid.view(1, -1, ALONG, 2) - 1, align_corners=False)
    return found[0].permute(1, 2, 0).reshape(-1, 4, ACROSS, ALONG, len(image))


def _strip_lines(boxes: Tensor, reach: float) -> tuple[Tensor, Tensor]:
    """Where each edge's rows lie, [N, 4, ACROSS], and the columns in x and y, [N, 2, ALONG]."""
    across, along = ((torch.arange(n).to(boxes) + 0.5) / n for n in (ACROSS, ALONG))
    rows = boxes[..., None] + outward(boxes)[..., None] * reach * (2 * across - 1)
    return rows, torch.lerp(boxes[:, :2, None], boxes[:, 2:, None], along)


def _contrast(strips: Tensor) -> Tensor:
    """Each strip's colours against its own mean and spread, so that the light does not matter."""
    x = strips - strips.mean((2, 3), keepdim=True)
    return x / (x.square().mean((2, 3, 4), keepdim=True) + LEAST_CONTRAST**2).sqrt()
