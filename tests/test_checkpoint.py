import pickle
import shutil

import pytest
import torch
from safetensors import safe_open
from safetensors.torch import load_file, save_file
from torch.testing import assert_close

from tibet_d2 import Detector
from tibet_d2.errors import UserError


@pytest.fixture
def model(trained, tmp_path):
    return shutil.copytree(trained / "model", tmp_path / "mailed")


def test_a_moved_folder_loads_without_pickle(trained, model, synthetic, monkeypatch):
    photo = synthetic.parent / "train/images/synthetic-001.jpg"
    expected = Detector.load(trained)(photo)
    for module, name in ((torch, "load"), (pickle, "load"), (pickle, "loads")):
        monkeypatch.delattr(module, name)
    assert_close(Detector.load(model)(photo).pred_boxes.tensor, expected.pred_boxes.tensor)
    assert {f.name for f in model.iterdir()} == {
        "config.yaml",
        "model.safetensors",
        "species.yaml",
        "image_descriptors.safetensors",
    }
    assert str(trained) not in (model / "config.yaml").read_text()


@pytest.mark.parametrize(
    "override",
    [("MODEL.DETR.FFN_WIDTH", "16"), ("MODEL.FUSION.BMB", "False"), ("MODEL.DETR.LAYERS", "3")],
)
def test_weights_that_do_not_fit_are_an_error(model, override):
    with pytest.raises(UserError, match="do not fit"):
        Detector.load(model, overrides=override)


def test_an_encoder_may_move_but_not_change(model, encoders, tmp_path):
    moved = shutil.copytree(encoders / "dinov2", tmp_path / "moved")
    assert len(Detector.load(model, overrides=["MODEL.DINO.NAME", str(moved)]).species) == 3
    with pytest.raises(UserError, match="trained on"):
        Detector.load(model, overrides=["MODEL.DINO.NAME", str(encoders / "other-dinov2")])


def test_a_newer_format_is_refused(model):
    file = model / "model.safetensors"
    with safe_open(file, "pt") as opened:
        metadata = opened.metadata() | {"format_version": "2"}
    save_file({key: x.clone() for key, x in load_file(file).items()}, file, metadata)
    with pytest.raises(UserError, match="format 2 needs a newer"):
        Detector.load(model)


@pytest.mark.parametrize(
    ("file", "content"),
    [
        ("model.safetensors", "cut short"),
        ("config.yaml", "SEED: !!python/object/apply:builtins.int ['1']"),
        ("config.yaml", ""),
        ("species.yaml", "species: [{name: another}]"),
    ],
)
def test_a_damaged_file_is_named(model, file, content):
    (model / file).write_text(content)
    with pytest.raises(UserError, match=file):
        Detector.load(model)
