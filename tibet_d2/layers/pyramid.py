"""A small feature pyramid."""

from collections.abc import Sequence

from torch import Tensor, nn

from .common import ConvBlock, resize

FEATURE_DROPOUT = 0.1


class Pyramid(nn.Module):
    """Brings maps, the finest first, to one ``width``, and passes the coarse ones' meaning down."""

    def __init__(self, channels: Sequence[int], width: int, depth: int = 2) -> None:
        super().__init__()
        self.lateral = nn.ModuleList(
            nn.Sequential(
                nn.Conv2d(c, width, 1), nn.BatchNorm2d(width), nn.Dropout2d(FEATURE_DROPOUT)
            )
            for c in channels
        )
        self.merge = nn.ModuleList(
            nn.Sequential(*(ConvBlock(width, width) for _ in range(depth))) for _ in channels
        )

    def forward(self, maps: Sequence[Tensor]) -> list[Tensor]:
        return top_down([f(x) for f, x in zip(self.lateral, maps, strict=True)], self.merge)


def top_down(maps: Sequence[Tensor], merge: nn.ModuleList) -> list[Tensor]:
    """Each level is ``merge`` of its own map plus the coarser level."""
    levels: list[Tensor] = []
    for i, x in reversed(list(enumerate(maps))):
        levels.insert(0, merge[i](x + resize(levels[0], x.shape[-2:]) if levels else x))
    return levels
