"""From a trained network to the content of ``model.onnx``."""

import hashlib
import logging
import tempfile
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import onnx
import onnxruntime
import torch

from ...checkpoint import encoder_ids, load_model_config
from ...console import say, waiting
from ...errors import UserError
from ...files import atomic_path
from ...model_folder import GRAPH, find_model
from ...modeling.build import MambaFusionDETR
from ...modeling.clip_rcnn.cached import CachedRCNN
from ..onnx_network import OnnxNetwork, metadata, session_options
from ..torch_network import TorchNetwork
from .int8 import dead_leaves, quantise
from .tracing import trace

MOST_PARAMETERS = 480_000_000  # an ONNX file holds 2 GiB


def export(model: Path, out: Path, int8: bool, overrides: Sequence[str]) -> None:
    """``tibet-d2 export``. It replaces an earlier export, and no other file."""
    folder, file = find_model(model), out / GRAPH
    if file.exists():
        OnnxNetwork.load_exported(file)
    cfg = load_model_config(folder, [*overrides, "MODEL.DEVICE", "cpu", "MODEL.PRECISION", "fp32"])
    network = TorchNetwork.load(cfg, folder)
    if reason := obstacle(network):
        raise UserError(f"{folder}: cannot be exported: {reason}.")
    with waiting("Exporting, which takes about a minute."), atomic_path(file) as partial:
        graph = build_graph(network, int8)
        graph.graph.output.pop()  # species_scores, which OnnxNetwork.load_exported declares again
        partial.write_bytes(graph.SerializeToString())
    say(f"The model is in {file}")


def obstacle(network: TorchNetwork) -> str | None:
    model = network.model
    if not (isinstance(model, MambaFusionDETR) or CachedRCNN.fits(model)):
        return "it is neither Mamba fusion nor CECS-CLIP on borrowed proposals"
    if sum(x.numel() for x in model.parameters()) > MOST_PARAMETERS:
        return f"it has over {MOST_PARAMETERS // 10**6} million parameters"
    return None


def build_graph(network: TorchNetwork, int8: bool) -> onnx.ModelProto:
    traced = trace(network.cfg, network.model, torch.from_numpy(dead_leaves(0)))
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, GRAPH)
        _fold_constants(traced, file)
        opsets = [onnx.helper.make_opsetid(x.domain, x.version) for x in traced.opset_import]
        del traced  # a copy of every weight
        if int8:
            logging.disable(logging.WARNING)  # it advises the folding that has just been done
            try:
                quantise(file, [x["fingerprint"] for x in encoder_ids(network.model).values()])
            finally:
                logging.disable(logging.NOTSET)
        graph = onnx.load(file)
    graph.ClearField("opset_import")  # ONNX Runtime has listed its own, which no node uses
    graph.opset_import.extend(opsets)
    digest = hashlib.sha256(f"{network.about.digest} onnx {int8}".encode()).hexdigest()[:32]
    onnx.helper.set_model_props(graph, metadata(replace(network.about, digest=digest)))
    return graph


def _fold_constants(graph: onnx.ModelProto, file: Path) -> None:
    """At this level the operators stay standard ones."""
    options = session_options()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
    options.optimized_model_filepath = str(file)
    onnxruntime.InferenceSession(
        graph.SerializeToString(),
        options,
        providers=["CPUExecutionProvider"],
        disabled_optimizers=["MatMulAddFusion"],  # so that the quantiser finds each product
    )
