"""What earlier releases stored still opens, and means what it meant."""

import json
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
import torch
from huggingface_hub import constants
from safetensors.torch import load_file
from torch.testing import assert_close

from tibet_d2 import Detector
from tibet_d2.knowledge.species import read_species

RUNS = [
    (release, config) for release in ("0.1.0", "0.3.0") for config in ("mamba_fusion", "cecs_clip")
]
# The changelog's steps for continuing a run.
MAMBA = "SOLVER.MUON False MODEL.DETR.EDGE_PIXELS False MODEL.FUSION.MAMBA_NORM False"
UPGRADES = {
    ("0.1.0", "mamba_fusion"): MAMBA,
    ("0.3.0", "mamba_fusion"): MAMBA,
    ("0.1.0", "cecs_clip"): "MODEL.PROPOSALS.MAPS False MODEL.CECS.CALIBRATE False "
    "SOLVER.EPOCH_SCALE 95.0 SOLVER.DRAWS_PER_ANIMAL 0.0",
}


@pytest.fixture(autouse=True)
def unpacked(tmp_path, monkeypatch):
    shutil.unpack_archive(Path(__file__).with_name("format-1.tar.xz"), tmp_path, filter="data")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)


def assert_finds(detector, file):
    then, now = json.loads(Path(file).read_text()), detector("data/val/images/synthetic-001.jpg")
    assert detector.species == then["species"] and then["boxes"]
    for box, score, index in zip(then["boxes"], then["scores"], then["classes"], strict=True):
        same = (now.pred_boxes.tensor - torch.tensor(box)).abs().amax(1) < 0.1
        same &= (now.scores - score).abs() < 1e-3
        # The patterned CLIP gives the first two names one vector, so rounding picks between them.
        tied = {0, 1} if "cecs_clip" in str(file) and index < 2 else {index}
        assert tied & set(now.pred_classes[same].tolist())


@pytest.mark.parametrize(("release", "config"), RUNS)
def test_a_model_folder_finds_the_same_boxes(release, config):
    folder, exact = Path(release, config), ["MODEL.RUNTIME", "pytorch", "MODEL.PRECISION", "fp32"]
    detector = Detector.load(folder / "model", min_score=0, overrides=exact)
    assert_finds(detector, folder / "found.json")
    assert [x.name for x in read_species(folder / "model/species.yaml")] == detector.species


@pytest.mark.parametrize(("release", "config"), RUNS)
def test_a_stopped_run_continues(command, release, config, capsys):
    run = Path(release, config, "stopped")
    before = torch.load(run / "checkpoint.pt")["model"]
    settings = f"{Path('settings.txt').read_text()} {UPGRADES.get((release, config), '')}".split()
    assert command("train", "data", "--out", run, "--config", config, *settings) == 0
    assert "Continuing after step 2" in capsys.readouterr().err
    after = load_file(run / "model/model.safetensors")
    weights = [key for key in before if key.endswith("weight")]  # its rate hardly moves them
    assert_close([after[x] for x in weights], [before[x] for x in weights], atol=1e-4, rtol=0)


def test_a_model_with_a_regionclip_checkpoint_opens_without_torch_load(monkeypatch):
    shutil.unpack_archive(Path(__file__).with_name("format-1-regionclip.tar.xz"), filter="data")
    monkeypatch.delattr(torch, "load")
    exact = ["MODEL.RUNTIME", "pytorch", "MODEL.PRECISION", "fp32"]
    detector = Detector.load("0.4.0/cecs_clip/model", min_score=0, overrides=exact)
    assert_finds(detector, "0.4.0/cecs_clip/found.json")


def test_training_starts_from_an_earlier_model(command):
    settings = (
        *Path("settings.txt").read_text().split(),
        "MODEL.WEIGHTS",
        "0.3.0/mamba_fusion/model",
    )
    assert command("train", "data", "--out", "run", "--config", "mamba_fusion", *settings) == 0


def test_a_newer_checkpoint_is_refused_and_kept(command):
    file = Path("0.3.0/cecs_clip/stopped/checkpoint.pt")
    torch.save(torch.load(file) | {"format_version": 2}, file)
    assert "format 2 needs a newer" in command("train", "data", "--out", file.parent)
    assert torch.load(file)["format_version"] == 2


def test_an_exported_model_finds_the_same_boxes():
    assert_finds(Detector.load("0.3.0/exported", min_score=0), "0.3.0/exported/found.json")


def test_detections_are_continued_and_summarized(command, capsys):
    out = Path("0.3.0/detected")
    before = json.loads((out / "detections.json").read_text())["images"]
    assert command("summarize", out) == 0
    assert "synthetic" in (out / "summary/events.csv").read_text()
    flags = "--model", "0.3.0/exported", "--out", out, "--min-score", 0
    assert command("detect", "data/val/images", *flags) == 0
    assert "2 of 2 files are done" in capsys.readouterr().err
    assert json.loads((out / "detections.json").read_text())["images"] == before
    with closing(sqlite3.connect(out / "progress.sqlite")) as database:
        assert database.execute("SELECT count(*) FROM results").fetchone() == (2,)
