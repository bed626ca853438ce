import json
import shutil

import numpy as np
import pytest
import torch
import yaml
from PIL import Image
from torchvision.ops import box_iou

from tibet_d2.checkpoint import load_model_config
from tibet_d2.config import load_config
from tibet_d2.data.discover import training_splits
from tibet_d2.engine import supervised, teaching
from tibet_d2.errors import UserError

PYTORCH = "MODEL.RUNTIME", "pytorch"


@pytest.fixture
def more(synthetic, tmp_path):
    """The training photos in a mirror, beside labels that are therefore wrong."""
    folder = shutil.copytree(synthetic.parent / "train", tmp_path / "more")
    for path in (folder / "images").iterdir():
        Image.open(path).transpose(Image.Transpose.FLIP_LEFT_RIGHT).save(path)
    return folder


def test_the_teachers_labels_are_the_true_ones_in_the_students_order(trained, synthetic, tmp_path):
    cfg = load_model_config(trained / "model", PYTORCH)
    cfg.OUTPUT_DIR, cfg.MODEL.SPECIES.NAMES = str(tmp_path), cfg.MODEL.SPECIES.NAMES[::-1]
    truth = training_splits(synthetic)[0].for_training(cfg.MODEL.SPECIES.NAMES)
    media = teaching.new_photos(synthetic.parent / "train", [], [])
    teaching.label(cfg, trained, media)
    taught = {x.path.name: x for x in teaching.taught_photos(cfg, media)}
    right = 0
    for photo in (x for x in truth if len(x.boxes)):
        ours = taught[photo.path.name]
        same = box_iou(torch.tensor(photo.boxes), torch.tensor(ours.boxes)).numpy() > 0.6
        right += (same & (photo.classes[:, None] == ours.classes)).any(1).sum()
    assert right >= 0.8 * sum(len(x.boxes) for x in truth)
    cfg.MODEL.SPECIES.NAMES = ["kiang"]
    with pytest.raises(UserError, match="but the labels are of kiang"):
        teaching.label(cfg, trained, media)


def test_labelled_and_scored_photos_are_never_taught(write, make_photo, tmp_path):
    write(tmp_path, dict.fromkeys(["train.png", "val.png", "card/new.png"]) | {"card/cut.jpg": "x"})
    for name in ("train", "val"):
        shutil.copy(tmp_path / f"{name}.png", tmp_path / f"card/renamed {name}.png")
        Image.open(tmp_path / f"{name}.png").resize((150, 75)).save(
            tmp_path / f"card/like {name}.jpg"
        )
    labelled = [[make_photo(1, [], tmp_path / f"{name}.png")] for name in ("train", "val")]
    assert teaching.new_photos(tmp_path / "card", *labelled).names == ["like train.jpg", "new.png"]
    with pytest.raises(UserError, match="no photos to learn from"):
        teaching.new_photos(tmp_path / "val.png", *labelled)


def test_a_held_out_camera_and_a_scored_video_stay_unseen(write, make_photo, tmp_path):
    names = ["a/train.png", "a/x.mp4-1.png", "b/val.png", "a/new.png", "a/x.mp4-2.png", "b/new.png"]
    write(tmp_path, dict.fromkeys(names))
    train, *scored = (make_photo(i, [], tmp_path / name) for i, name in enumerate(names[:3]))
    assert teaching.new_photos(tmp_path, [train], scored).names == ["a/new.png"]


def test_the_teacher_takes_only_the_settings_that_suit_it():
    pairs = ["INPUT.SIZE", "200", "SEED", "3", "MODEL.WEIGHTS", "old", "MODEL.CLIP.NAME", "RN101"]
    cfg = teaching.teacher_config(load_config("mamba_fusion", pairs), pairs)
    assert (cfg.INPUT.SIZE, cfg.SEED, cfg.MODEL.WEIGHTS, cfg.MODEL.CLIP.NAME) == (
        896,
        3,
        "",
        "RN101",
    )


def test_hidden_labels_play_no_part(command, tiny, synthetic, trained, more, tmp_path):
    weights = []
    for run in tmp_path / "with", tmp_path / "without":
        flags = "--unlabelled", more, "--teacher", trained, "--epochs", 1
        assert command("train", synthetic, "--out", run, *flags, *tiny, *PYTORCH) == 0
        weights.append(torch.load(run / "checkpoint.pt")["model"])
        shutil.rmtree(more / "labels", ignore_errors=True)
    torch.testing.assert_close(*weights, rtol=0, atol=0)
    assert np.ceil(10 / 4) < load_model_config(run / "model").SOLVER.MAX_ITER


def test_a_teacher_is_trained_once(command, tiny, synthetic, trained, more, tmp_path, monkeypatch):
    run, fitted, fit = tmp_path / "run", [], supervised.fit
    monkeypatch.setattr(
        supervised, "fit", lambda cfg, *x: fitted.append(cfg.OUTPUT_DIR) or fit(cfg, *x)
    )
    monkeypatch.setattr(teaching, "_STUDENTS_OWN", ("MODEL.WEIGHTS",))  # a small, quick teacher
    flags = "--unlabelled", more, *tiny, *PYTORCH, "SOLVER.EPOCHS", 1, "TEST.MIN_SCORE", 0.0
    for _ in range(2):
        assert command("train", synthetic, "--out", run, *flags) == 0
    assert fitted == [str(run / "teacher"), str(run), str(run)]
    kinds = [load_model_config(x / "model").MODEL.META_ARCHITECTURE for x in (run / "teacher", run)]
    assert kinds == ["GeneralizedRCNN", "MambaFusionDETR"]
    assert json.loads((run / "unlabelled/detections.json").read_text())["images"]
    assert "had no teacher" in command("train", synthetic, "--out", trained, *flags)


@pytest.mark.parametrize("has_digest", [True, False])
def test_a_resumed_run_refuses_another_teacher(
    command, tiny, synthetic, trained, more, tmp_path, has_digest
):
    def train_with(*teacher):
        flags = "--unlabelled", more, *teacher, "--epochs", 1
        return command("train", synthetic, "--out", tmp_path / "run", *flags, *tiny, *PYTORCH)

    assert train_with("--teacher", trained) == 0
    if not has_digest:  # as 0.4.0 left it
        (tmp_path / "run/unlabelled/teacher.sha256").unlink()
    moved = shutil.copytree(trained / "model", tmp_path / "moved")
    assert train_with("--teacher", moved) == 0
    assert "another teacher" in train_with()
    config = yaml.safe_load((moved / "config.yaml").read_text())
    config["TEST"]["MIN_SCORE"] = 0.987
    (moved / "config.yaml").write_text(yaml.safe_dump(config))
    assert "another teacher" in train_with("--teacher", moved)
