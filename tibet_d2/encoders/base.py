"""What every frozen encoder has in common."""

import hashlib
import math
from collections.abc import Iterable, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from ..layers.common import resize
from .source import WeightSource


class Frozen(nn.Module):
    """A pretrained ``model`` that never trains, and keeps its weights out of every ``state_dict``.

    Attributes:
        name: where the weights came from.
        source: their hub revision and digest.
        fingerprint: by default a digest of the first convolution. It recognizes a published
            encoder, and is all that models from before 0.5.0 recorded.
    """

    def __init__(
        self, model: nn.Module, name: str, source: WeightSource, fingerprint: str = ""
    ) -> None:
        super().__init__()
        self.model: Any = model.requires_grad_(False)
        self.name, self.source = name, source
        convolutions = (m.weight for m in model.modules() if isinstance(m, nn.Conv2d))
        self.fingerprint = fingerprint or digest([next(convolutions)])
        self.register_state_dict_post_hook(_omit_weights)
        self.register_load_state_dict_pre_hook(_keep_weights)
        self.eval()

    def train(self, mode: bool = True) -> "Frozen":
        # In training mode CLIP's batch norm would drift, and DINOv3 would jitter its positions.
        return super().train(False)


class FrozenEncoder(Frozen):
    """Maps RGB images [B, 3, H, W], from 0 to 1, to a list of maps [B, channels, h, w].

    It resizes and normalises its own input.
    """

    channels: int
    mean: Tensor
    std: Tensor

    def __init__(
        self,
        model: nn.Module,
        name: str,
        source: WeightSource,
        size: int,
        stride: int,
        mean: Sequence[float],
        std: Sequence[float],
    ) -> None:
        super().__init__(model, name, source)
        self.size, self.stride = size, stride
        self.register_buffer("mean", torch.tensor(mean).view(3, 1, 1), persistent=False)
        self.register_buffer("std", torch.tensor(std).view(3, 1, 1), persistent=False)

    def grid(self, height: int, width: int) -> tuple[int, int]:
        """The tokens down and across: the image's proportions, at ``size`` squared pixels."""
        scale = self.size / math.sqrt(height * width) / self.stride
        return max(1, round(height * scale)), max(1, round(width * scale))

    @torch.no_grad()
    def forward(self, images: Tensor) -> list[Tensor]:
        grid = self.grid(*map(int, images.shape[-2:]))
        images = resize(images, [n * self.stride for n in grid], antialias=True)
        return self.features((images - self.mean) / self.std, grid)

    def features(self, pixels: Tensor, grid: tuple[int, int]) -> list[Tensor]:
        raise NotImplementedError


def digest(weights: Iterable[Tensor]) -> str:
    return hashlib.sha256(b"".join(x.half().cpu().numpy().tobytes() for x in weights)).hexdigest()[
        :16
    ]


def _omit_weights(module: nn.Module, state: dict[str, Tensor], prefix: str, *_: object) -> None:
    for key in [key for key in state if key.startswith(prefix)]:
        del state[key]


def _keep_weights(module: Frozen, state: dict[str, Tensor], prefix: str, *_: object) -> None:
    state.update(module.model.state_dict(prefix=f"{prefix}model."))
