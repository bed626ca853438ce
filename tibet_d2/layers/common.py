"""Small layers, and moves between maps [B, C, H, W] and tokens [B, H W, C]."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.utils.fusion import fuse_conv_bn_weights


def to_tokens(x: Tensor) -> Tensor:
    """Free of copying, like :func:`to_map`, when the map is channels-last."""
    return x.flatten(2).transpose(1, 2)


def to_map(tokens: Tensor, size: Sequence[int]) -> Tensor:
    return tokens.reshape(len(tokens), *size, tokens.shape[2]).permute(0, 3, 1, 2)


def cells(size: Sequence[int], stride: int) -> list[int]:
    """The size of a map that covers an image. (ONNX rounds negative quotients up.)"""
    return [(side + stride - 1) // stride for side in size]


def resize(x: Tensor, size: Sequence[int], antialias: bool = False) -> Tensor:
    if x.shape[-2:] == tuple(size):
        return x
    return F.interpolate(x, tuple(size), mode="bilinear", antialias=antialias)


def per_image(x: Tensor, counts: list[int]) -> Sequence[Tensor]:
    """Each image's rows. A lone image takes them all, so a trace holds for any number of rows."""
    return [x] if len(counts) == 1 else x.split(counts)


def zero_init[Layer: nn.Module](layer: Layer) -> Layer:
    """Make a branch start silent, so that it can only improve on the path beside it."""
    for parameter in layer.parameters():
        nn.init.zeros_(parameter)
    return layer


def fold_batch_norms(model: nn.Module) -> None:
    """In a frozen ResNet, merge each batch norm into the convolution that is defined before it."""
    for parent in list(model.modules()):
        for (_, conv), (name, norm) in pairwise(list(parent.named_children())):
            if isinstance(conv, nn.Conv2d) and hasattr(norm, "running_var"):
                n: Any = norm
                statistics = (
                    n.running_mean,
                    n.running_var,
                    getattr(n, "eps", 1e-5),
                    n.weight,
                    n.bias,
                )
                conv.weight, conv.bias = fuse_conv_bn_weights(conv.weight, conv.bias, *statistics)
                setattr(parent, name, nn.Identity())


def depthwise(channels: int, kernel: int = 3) -> nn.Conv2d:
    return nn.Conv2d(channels, channels, kernel, padding=kernel // 2, groups=channels)


class ConvBlock(nn.Sequential):
    """3x3 convolution, batch normalisation and ReLU."""

    def __init__(self, inputs: int, outputs: int, stride: int = 1) -> None:
        super().__init__(
            nn.Conv2d(inputs, outputs, 3, stride, padding=1, bias=False),
            nn.BatchNorm2d(outputs),
            nn.ReLU(inplace=True),
        )


class MLP(nn.Sequential):
    def __init__(self, inputs: int, hidden: int, outputs: int, silent: bool = False) -> None:
        last = nn.Linear(hidden, outputs)
        super().__init__(nn.Linear(inputs, hidden), nn.ReLU(), zero_init(last) if silent else last)


class Attention(nn.Module):
    """Multi-head attention on tokens. ``bias`` is added to the [B, heads, Q, K] logits."""

    def __init__(self, width: int, heads: int, source_width: int | None = None) -> None:
        super().__init__()
        self.heads = heads
        self.query = nn.Linear(width, width)
        self.key = nn.Linear(source_width or width, width)
        self.value = nn.Linear(source_width or width, width)
        self.out = nn.Linear(width, width)

    def forward(
        self, query: Tensor, key: Tensor, value: Tensor, bias: Tensor | None = None
    ) -> Tensor:
        q, k, v = (
            x.unflatten(-1, (self.heads, -1)).transpose(1, 2)
            for x in (self.query(query), self.key(key), self.value(value))
        )
        return self.out(F.scaled_dot_product_attention(q, k, v, bias).transpose(1, 2).flatten(2))
