"""From images and frozen features to the three streams x1, x2 and x3 (eqs. 2, 29-32)."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn

from ...layers.common import MLP, ConvBlock, cells, resize, to_map, to_tokens
from ...layers.pyramid import top_down
from .bmb import BridgeMambaBlock
from .fmb import FocusMambaBlock
from .spc import SPCAdapter
from .text import TextGuide

STRIDES = (8, 16, 32)


class Streams(NamedTuple):
    """Each is a map [B, width, H / stride, W / stride] for each of ``STRIDES``."""

    x1: list[Tensor]  # CLIP and DINO
    x2: list[Tensor]  # the same, guided by text
    x3: list[Tensor]  # DINO bridged with SPC's detail, then merged with the other two


class MambaFusion(nn.Module):
    """Everything that is trained between the encoders and the detector.

    Args:
        spc_widths: empty to go without SPC. BMB then bridges DINO's map with itself.
        fmb_levels: which of DINO's three maps exchange with CLIP's; empty to go without FMB.
        bmb: without it, the two maps are averaged.
        norm: see :class:`SelectiveSSM`.
    """

    def __init__(
        self,
        *,
        clip_channels: int,
        dino_channels: int,
        width: int,
        heads: int,
        state: int,
        expand: int,
        spc_widths: Sequence[int],
        fmb_levels: Sequence[int],
        bmb: bool,
        text: TextGuide | None,
        norm: bool = False,
    ) -> None:
        super().__init__()
        self.width = width
        self.clip_in = _projection(clip_channels, width)
        self.dino_in = nn.ModuleList(_projection(dino_channels, width) for _ in STRIDES)
        self.spc = SPCAdapter(spc_widths) if spc_widths else None
        self.spc_in = nn.ModuleList(nn.Conv2d(channels, width, 1) for channels in spc_widths)
        self.fmb_levels = list(fmb_levels)
        self.clip_fmb, self.dino_fmb = (
            nn.ModuleList(FocusMambaBlock(width, heads, state, expand, norm) for _ in fmb_levels)
            for _ in range(2)
        )
        self.bmb = nn.ModuleList(BridgeMambaBlock(width, state, norm) for _ in STRIDES if bmb)
        self.x1 = nn.ModuleList(
            nn.Sequential(MLP(2 * width, width, width), nn.LayerNorm(width)) for _ in STRIDES
        )
        self.enhanced_norm = nn.LayerNorm(width)
        self.text = text or nn.Identity()
        self.x2_norm = nn.LayerNorm(width)
        self.x3 = nn.ModuleList(
            nn.Sequential(*(ConvBlock(width, width) for _ in range(depth))) for depth in (1, 2, 2)
        )

    def forward(self, images: Tensor, frozen: Sequence[Tensor]) -> Streams:
        """``images`` are RGB from 0 to 1; ``frozen`` is CLIP's map, then DINO's three."""
        sizes = [cells(images.shape[-2:], stride) for stride in STRIDES]
        clip_grid, grid = frozen[0].shape[-2:], frozen[1].shape[-2:]
        clip = self.clip_in(to_tokens(frozen[0]))
        dino = [layer(to_tokens(x)) for layer, x in zip(self.dino_in, frozen[1:], strict=True)]
        for i, to_clip, to_dino in zip(self.fmb_levels, self.clip_fmb, self.dino_fmb, strict=True):
            clip, dino[i] = to_clip(clip, dino[i]), to_dino(dino[i], clip)

        def pyramid(levels: Sequence[Tensor]) -> list[Tensor]:
            return [resize(to_map(x, grid), size) for x, size in zip(levels, sizes, strict=True)]

        clip = to_tokens(resize(to_map(clip, clip_grid), grid))
        x1 = pyramid([f(torch.cat([clip, x], -1)) for f, x in zip(self.x1, dino, strict=True)])
        x2 = pyramid([self.x2_norm(self.text(self.enhanced_norm(clip + dino[-1])))] * len(sizes))
        bridged = self._bridge(images, pyramid(dino))

        x3 = top_down([a + b + c for a, b, c in zip(bridged, x1, x2, strict=True)], self.x3)
        return Streams(x1, x2, x3)

    def _bridge(self, images: Tensor, dino: list[Tensor]) -> list[Tensor]:
        detail = dino
        if self.spc is not None:
            detail = [f(y) for f, y in zip(self.spc_in, self.spc(4 * images - 2), strict=True)]
        if self.bmb:
            return [f(x, y) for f, x, y in zip(self.bmb, dino, detail, strict=True)]
        return [(x + y) / 2 for x, y in zip(dino, detail, strict=True)]


def _projection(channels: int, width: int) -> nn.Module:
    return nn.Sequential(nn.Linear(channels, width), nn.LayerNorm(width))
