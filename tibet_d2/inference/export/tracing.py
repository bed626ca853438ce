"""Tracing a detector, with the resizing before it and the NMS after it."""

import io
import warnings
from typing import Any

import onnx
import torch
import torch.nn.functional as F
from detectron2.config import CfgNode
from torch import Tensor, nn
from torch.onnx import symbolic_helper

from ...data.images import MAX_STRETCH, SIDE_STEP
from ...modeling.heads.instances import extent
from ..onnx_network import INPUT, OUTPUTS

OPSET = 18


class PhotoToBoxes(nn.Module):
    """From RGB bytes [H, W, 3] of any size to the ``OUTPUTS``, with boxes in those pixels."""

    def __init__(self, cfg: CfgNode, model: nn.Module) -> None:
        super().__init__()
        self.model, self.options = model, cfg.INPUT

    def forward(self, photo: Tensor) -> tuple[Tensor, ...]:
        pixels = photo.permute(2, 0, 1)[None]
        image = F.interpolate(pixels, self._size(photo), mode="bilinear", antialias=True)[0]
        image = image.flip(0) if self.options.FORMAT == "BGR" else image
        found = self.model([{"image": image}])[0]["instances"]
        boxes = found.pred_boxes.tensor
        scale = extent(photo.shape[:2], boxes) / extent(image.shape, boxes)
        return boxes * scale, found.scores, found.pred_classes, found.species_scores

    def _size(self, photo: Tensor) -> list[Any]:
        """``fitted_size``, in operations that a graph can hold."""
        size = self.options.SIZE
        if not self.options.KEEP_ASPECT:
            return [size, size]
        height, width = (torch.as_tensor(side).double() for side in photo.shape[:2])
        stretch = (width / height).sqrt().clamp(1 / MAX_STRETCH, MAX_STRETCH)
        sides = (size * s / SIDE_STEP for s in (1 / stretch, stretch))
        return [SIDE_STEP * side.round().clamp(min=1).long() for side in sides]


def trace(cfg: CfgNode, model: nn.Module, photo: Tensor) -> onnx.ModelProto:
    """The graph serves photos of any size, and any number of animals, whatever ``photo`` shows."""
    torch.onnx.register_custom_op_symbolic("aten::_upsample_bilinear2d_aa", _filtered_resize, OPSET)
    axes = {INPUT: {0: "height", 1: "width"}} | {name: {0: "detections"} for name in OUTPUTS}
    content: Any = io.BytesIO()
    # torch.export cannot follow Detectron2's structures, or counts that depend on the photo.
    with warnings.catch_warnings(), torch.no_grad():
        warnings.simplefilter("ignore")
        torch.onnx.export(
            PhotoToBoxes(cfg, model).eval(),
            (photo,),
            content,
            input_names=[INPUT],
            output_names=OUTPUTS,
            dynamic_axes=axes,
            opset_version=OPSET,
            dynamo=False,
        )
    graph = onnx.load_from_string(content.getvalue())
    _drop_attention_guards(graph)
    return graph


def _drop_attention_guards(graph: onnx.ModelProto) -> None:
    """Attention is exported with a costly guard for rows that are wholly masked. None here is."""
    tests = {node.output[0] for node in graph.graph.node if node.op_type == "IsNaN"}
    for node in graph.graph.node:
        if node.op_type == "Where" and node.input[0] in tests:
            node.op_type = "Identity"
            del node.input[:2]
    used = {name for node in graph.graph.node for name in node.input}
    for node in [x for x in graph.graph.node if x.output[0] in tests - used]:
        graph.graph.node.remove(node)


def _filtered_resize(g: Any, image: Any, size: Any, *_: Any) -> Any:
    """PyTorch's own conversion has no antialiasing."""
    absent = symbolic_helper._optional_input_placeholder_tensor(g)
    whole = g.op("Concat", g.op("Shape", image, end_i=2), size, axis_i=0)
    sides = symbolic_helper._maybe_get_const(size, "is")
    shape = image.type().varyingSizes()[:2] + (sides if isinstance(sides, list) else [None, None])
    # At the border, PyTorch weighs only the pixels that exist. ONNX's default repeats the last.
    options = {"mode_s": "linear", "antialias_i": 1, "exclude_outside_i": 1}
    resized = g.op("Resize", image, absent, absent, whole, **options)
    return resized.setType(image.type().with_sizes(shape))
