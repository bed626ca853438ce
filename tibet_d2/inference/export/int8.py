"""Eight-bit arithmetic, for those frozen encoders whose accuracy under it has been measured.

CLIP's ResNet is not one of them: in eight bits, its last map is wrong by as much as it holds.
"""

import re
from collections.abc import Collection
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnxruntime import quantization
from PIL import Image, ImageDraw

from ..onnx_network import INPUT

DINOV2_SMALL, DETR_R50 = "aedbefb5e6f32a5f", "60fa3257a23d58f7"  # their weights' fingerprints
# The names of the nodes to quantise. With DINO's first two blocks in fp32, its error is 40% less.
TRANSFORMERS = {DINOV2_SMALL: r"/dino/.*/layer\.(?![01]/)"}
RESNETS = {DETR_R50: r"/proposal_generator/.*/backbone/.*/layer\d"}
# With seven-bit weights, sums cannot saturate on a processor that lacks VNNI.
_WEIGHTS: dict[str, Any] = {"per_channel": True, "reduce_range": True}
CALIBRATION_PICTURES, PICTURE_SIZE = 2, (1024, 768)


def dead_leaves(seed: int) -> np.ndarray:
    """Discs of every size on top of each other, which have much the statistics of a photo.

    Calibrating on these, and not on the user's, makes a model the same wherever it is compiled.
    """
    rng, image = np.random.default_rng(seed), Image.new("RGB", PICTURE_SIZE)
    draw = ImageDraw.Draw(image)
    for radius in sorted(3 / np.sqrt(rng.uniform(1e-4, 1, 30_000)), reverse=True):
        centre = rng.uniform(0, 1, 2) * PICTURE_SIZE
        colour = (rng.uniform(0, 255) + rng.normal(0, 30, 3)).clip(0, 255).astype(int)
        draw.ellipse([*(centre - radius), *(centre + radius)], fill=tuple(colour))
    return np.array(image)


class _Pictures(quantization.CalibrationDataReader):
    def __init__(self) -> None:
        self._inputs = ({INPUT: dead_leaves(seed)} for seed in range(CALIBRATION_PICTURES))

    def get_next(self) -> dict[str, np.ndarray] | None:
        return next(self._inputs, None)


def quantise(file: Path, fingerprints: Collection[str]) -> None:
    """In place. A transformer's ranges are taken from each photo, and a ResNet's are fixed."""
    names = [node.name for node in onnx.load(file).graph.node]

    def nodes(patterns: dict[str, str]) -> list[str]:
        present = [patterns[x] for x in fingerprints if x in patterns]
        return [name for name in names if any(re.search(x, name) for x in present)]

    if chosen := nodes(TRANSFORMERS):
        quantization.quantize_dynamic(
            file, file, op_types_to_quantize=["MatMul"], nodes_to_quantize=chosen, **_WEIGHTS
        )
    if chosen := nodes(RESNETS):
        quantization.quantize_static(
            file,
            file,
            _Pictures(),
            op_types_to_quantize=["Conv", "Relu", "Add"],
            nodes_to_quantize=chosen,
            activation_type=quantization.QuantType.QUInt8,
            **_WEIGHTS,
        )
