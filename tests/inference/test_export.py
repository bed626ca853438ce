import json
import shutil
import subprocess
import sys

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from detectron2.structures import Boxes, Instances
from PIL import Image
from torch.testing import assert_close

from tibet_d2 import Detector
from tibet_d2.checkpoint import encoder_ids
from tibet_d2.config import load_config
from tibet_d2.data.images import fitted_size
from tibet_d2.errors import UserError
from tibet_d2.inference import compiled
from tibet_d2.inference.export import build, int8
from tibet_d2.inference.export.tracing import PhotoToBoxes, trace
from tibet_d2.inference.onnx_network import OnnxNetwork, session_options
from tibet_d2.inference.torch_network import TorchNetwork
from tibet_d2.layers.common import resize

PYTORCH = ["MODEL.RUNTIME", "pytorch", "MODEL.PRECISION", "fp32"]
WITHOUT_PYTORCH = "import sys; sys.modules.update(torch=None, detectron2=None)\n"


@pytest.fixture(scope="module")
def photos(synthetic):
    """Of several shapes, with no animal, one, and a herd."""
    images = [Image.open(x) for x in sorted((synthetic.parent / "train/images").iterdir())]
    herd = Image.fromarray(np.tile(images[1], (2, 3, 1)))
    return [images[0], images[9], herd, images[2].resize((150, 400)), images[3].resize((50, 40))]


@pytest.fixture(scope="module")
def exported(trained, tmp_path_factory):
    build.export(trained, out := tmp_path_factory.mktemp("exported"), False, ())
    return out


def assert_same_boxes(ours, theirs, photos):
    """At the model's own size, since two libraries' resizing may differ by a grey level."""
    counts, same, about = set(), [], theirs.network.about
    for photo in photos:
        photo = photo.resize(fitted_size(*photo.size, about.size, about.keep_aspect))
        a, b = ours(photo), theirs(photo)
        near = (a.pred_boxes.tensor[:, None] - b.pred_boxes.tensor).abs().amax(2) < 0.05
        near &= (a.scores[:, None] - b.scores).abs() < 1e-3
        near &= (a.species_scores[:, None] - b.species_scores).abs() < 1e-2
        near &= a.pred_classes[:, None] == b.pred_classes
        same += near.any(0).tolist() + near.any(1).tolist()
        counts.add(len(a))
    assert np.mean(same) > 0.9  # a box at the margin of a threshold may come or go
    assert len(counts) > 1  # so no count was traced as a constant


@pytest.mark.parametrize("run", ["trained", "trained_cecs"])
def test_the_compiled_model_gives_pytorchs_boxes(run, request, photos):
    folder = request.getfixturevalue(run)
    ours, theirs = (Detector.load(folder, min_score=0.02, overrides=x) for x in ((), PYTORCH))
    assert isinstance(ours.network, OnnxNetwork) and isinstance(theirs.network, TorchNetwork)
    assert_same_boxes(ours, theirs, photos)
    for photo in photos[0], photos[0].resize((1280, 960)):
        assert_close(*(x(photo).pred_boxes.tensor[0] for x in (ours, theirs)), atol=2, rtol=0)


def test_the_papers_heads_compile_too(trained, run_training, encoders, photos, tmp_path):
    pairs = {
        "MODEL.DINO.NAME": encoders / "dinov3",
        "MODEL.CLIP.NAME": encoders / "clip-vit",
        "MODEL.DETR.BOX_HEAD": "ffn",
        "MODEL.DETR.CLASS_LOSS": "cross_entropy",
        "MODEL.FUSION.FMB_LEVELS": [0, 2],
        "INPUT.FORMAT": "BGR",
        "INPUT.SIZE": 100,
        "SOLVER.EPOCHS": 10,
    }
    run = run_training(tmp_path, *(x for pair in pairs.items() for x in pair))
    assert_same_boxes(
        *(Detector.load(run, min_score=0, overrides=x) for x in ((), PYTORCH)), photos
    )


def test_a_photo_is_resized_although_the_traced_picture_was_not(trained_cecs, photos):
    assert fitted_size(*int8.dead_leaves(0).shape[1::-1], 896, True) == (1024, 768)
    ours = Detector.load(trained_cecs, min_score=0, overrides=["INPUT.SIZE", "896"])
    flat = [Image.new("RGB", size, "olive") for size in ((1024, 768), (40, 30))]
    assert_close(*(ours(x).scores for x in flat))


def test_the_graph_sizes_a_photo_as_training_does(trained_cecs):
    network = Detector.load(trained_cecs, overrides=PYTORCH).network
    module = PhotoToBoxes(network.cfg, network.model)
    for height, width in np.random.default_rng(0).integers(1, 5000, (300, 2)).tolist():
        sides = module._size(torch.empty(height, width, 0))
        assert tuple(map(int, sides[::-1])) == fitted_size(width, height, 192, True)


@pytest.mark.parametrize("side", [40, 56, 96])
def test_the_graph_resizes_as_pytorch_does_up_to_the_border(side):
    class PixelsAsBoxes(torch.nn.Module):
        def forward(self, inputs):
            rows = resize(inputs[0]["image"][None].float(), (side, side), True).reshape(-1, 4)
            fields = {"pred_boxes": Boxes(rows), "scores": rows[:, 0], "pred_classes": rows[:, 1]}
            return [{"instances": Instances((64, 64), species_scores=rows[:, 2], **fields)}]

    cfg, model = load_config("mamba_fusion", ["INPUT.SIZE", "64"]), PixelsAsBoxes()
    photo = torch.from_numpy(np.random.default_rng(0).integers(0, 256, (64, 64, 3), np.uint8))
    graph = trace(cfg, model, photo).SerializeToString()
    session = onnxruntime.InferenceSession(graph, session_options())
    found = torch.from_numpy(session.run(None, {"image": photo.numpy()})[0])
    assert_close(found, PhotoToBoxes(cfg, model)(photo)[0], atol=0.01, rtol=0)


def test_an_exported_model_gives_species_probabilities(exported, trained, photos):
    ours = Detector.load(exported, min_score=0.02)
    assert_same_boxes(ours, Detector.load(trained, min_score=0.02, overrides=PYTORCH), photos)
    instances = ours(photos[2])
    assert (instances.species_scores >= instances.scores.clamp(min=1 / 3)).any()
    assert instances.species_scores.min() >= 1 / 3 and instances.species_scores.min() < 1


def test_the_file_is_standard_onnx(exported):
    graph = onnx.load(exported / "model.onnx")
    onnx.checker.check_model(graph)
    assert {node.domain for node in graph.graph.node} == {""}


def test_the_documented_script_needs_no_pytorch(exported, trained, root, photos, tmp_path):
    script = (root / "docs/export.md").read_text().split("```python\n")[1].split("```")[0]
    shutil.copytree(exported, tmp_path / "exported")
    photos[0].save(tmp_path / "photo.jpg")
    printed = subprocess.check_output(
        [sys.executable, "-c", WITHOUT_PYTORCH + script], cwd=tmp_path
    )
    detector = Detector.load(trained, overrides=PYTORCH)
    expected = [detector.classes[i] for i in detector(tmp_path / "photo.jpg").pred_classes]
    assert expected and [x.split(":")[0] for x in printed.decode().splitlines()] == expected


@pytest.mark.parametrize("model", ["exported", "trained"])
def test_detect_needs_no_pytorch_once_there_is_a_graph(model, request, synthetic, tmp_path):
    Detector.load(folder := request.getfixturevalue(model))
    args = "detect", synthetic.parent / "train/images", "--model", folder, "--out", tmp_path
    script = (
        WITHOUT_PYTORCH + "import shutil; shutil.which = lambda _: None\nimport tibet_d2.__main__"
    )
    subprocess.check_call([sys.executable, "-c", script, *args])
    found = json.loads((tmp_path / "detections.json").read_text())["images"]
    assert sum(bool(x["detections"]) for x in found) == 9


@pytest.mark.parametrize(
    ("run", "table", "nodes", "operator"),
    [
        ("trained", "TRANSFORMERS", int8.TRANSFORMERS[int8.DINOV2_SMALL], "MatMulInteger"),
        ("trained_cecs", "RESNETS", "/proposal_generator/.*/backbone/", "QuantizeLinear"),
    ],
)
def test_int8_touches_only_measured_encoders(
    run, table, nodes, operator, request, photos, monkeypatch
):
    folder = request.getfixturevalue(run)
    cached = onnx.load(compiled._cached_file(Detector.load(folder) and folder / "model", ()))
    assert not [x for x in cached.graph.node if "Quantize" in x.op_type]
    exact = Detector.load(folder, overrides=PYTORCH)
    fingerprints = [x["fingerprint"] for x in encoder_ids(exact.network.model).values()]
    monkeypatch.setattr(int8, table, dict.fromkeys(fingerprints, nodes))
    graph = build.build_graph(exact.network, int8=True)
    assert operator in {x.op_type for x in graph.graph.node}
    graph = graph.SerializeToString()
    boxes = (x(photos[0]).pred_boxes.tensor[0] for x in (Detector(OnnxNetwork(graph)), exact))
    assert_close(*boxes, atol=3, rtol=0)


def test_the_cache_follows_edits_and_stays_small(trained, exported, tmp_path, monkeypatch):
    model, built = shutil.copytree(trained / "model", tmp_path / "model"), []
    graph = onnx.load(exported / "model.onnx")
    monkeypatch.setattr(build, "build_graph", lambda *_, **__: built.append(1) or graph)
    monkeypatch.setattr(compiled, "KEPT", 2)
    monkeypatch.setenv("TIBET_D2_CACHE", str(tmp_path / "cache"))
    for edits in range(1, 4):
        with (model / "species.yaml").open("a") as file:
            file.write("\n")
        assert Detector.load(model).species == Detector.load(model).species
        assert len(built) == edits
    assert len(list((tmp_path / "cache/compiled").glob("*.onnx"))) == 2
    compiled._cached_file(model, ()).write_text("damaged")
    assert Detector.load(model).species and len(built) == 4
    content = bytearray(compiled._cached_file(model, ()).read_bytes())
    largest = max((x.raw_data for x in graph.graph.initializer), key=len)
    content[content.index(largest) + 3] ^= 0x40  # the file still parses
    compiled._cached_file(model, ()).write_bytes(content)
    assert Detector.load(model).species and len(built) == 5
    monkeypatch.setenv("TIBET_D2_CACHE", str(model / "config.yaml"))  # which cannot be a folder
    assert isinstance(Detector.load(model).network, OnnxNetwork)


def test_foreign_damaged_and_newer_files_are_refused_and_kept(command, exported, trained, tmp_path):
    graph, file = onnx.load(exported / "model.onnx"), tmp_path / "model.onnx"
    for properties, cause in (({}, "not written by"), ({"tibet_d2.format_version": "2"}, "newer")):
        onnx.helper.set_model_props(graph, properties)
        onnx.save(graph, file)
        with pytest.raises(UserError, match=cause):
            Detector.load(tmp_path)
    file.write_text("cut short")
    assert "cannot be read as ONNX" in command("export", trained, "--out", tmp_path)
    assert file.read_text() == "cut short"
    with pytest.raises(UserError, match="takes no settings"):
        Detector.load(exported, overrides=PYTORCH)
