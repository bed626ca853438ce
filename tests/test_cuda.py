"""On a GPU, in its default precision, every model learns, and finds what it finds on a CPU."""

import json
import shutil

import pytest
import torch
from safetensors.torch import load_file
from torch.testing import assert_close
from torchvision.ops import box_iou

from tibet_d2 import Detector
from tibet_d2.config import load_config
from tibet_d2.data.inputs import labelled_input
from tibet_d2.engine.trainer import Trainer
from tibet_d2.hardware import autocast
from tibet_d2.model_folder import REGION_ENCODER
from tibet_d2.modeling.build import build_model
from tibet_d2.modeling.clip_rcnn import looks

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")

CUDA = "MODEL.DEVICE", "cuda", "MODEL.PRECISION", "auto"
BY_HEART = {
    "mamba_fusion": ("SOLVER.EPOCHS", 100),
    "cecs_clip": ("SOLVER.EPOCHS", 80, "INPUT.SIZE", 192, "SOLVER.BASE_LR", 0.004),
}


@pytest.fixture(scope="module", params=BY_HEART)
def run(request, run_training, tmp_path_factory):
    pairs = *CUDA, *BY_HEART[request.param], "DATALOADER.NUM_WORKERS", 2
    return run_training(tmp_path_factory.mktemp("cuda"), *pairs, config=request.param)


def test_training_learns_the_photos(run, command, synthetic, tmp_path):
    assert command("evaluate", run, synthetic, "--split", "train", "--out", tmp_path) == 0
    assert json.loads((tmp_path / "results.json").read_text())["bbox"]["AP"] > 40


def test_a_cpu_finds_the_same_animals(run, synthetic):
    on_cpu = Detector.load(run, overrides=["MODEL.DEVICE", "cpu", "MODEL.RUNTIME", "pytorch"])
    on_gpu, agree = Detector.load(run), []
    for photo in sorted(synthetic.parent.rglob("*.jpg")):
        wanted, found = on_cpu(photo)[:1], on_gpu(photo)
        iou = box_iou(wanted.pred_boxes.tensor, found.pred_boxes.tensor)
        close = (wanted.scores[:, None] - found.scores).abs() < 0.1
        agree += ((iou > 0.85) & close).any(1).tolist()
    assert len(agree) > 5 and sum(agree) > 0.8 * len(agree)


def test_names_alone_score_as_on_a_cpu(tiny, synthetic, monkeypatch):
    monkeypatch.setattr(looks, "FAINTEST", -1)  # the random detector believes in no animal
    photo = min(synthetic.parent.rglob("*.jpg"))
    wanted, found = (
        Detector.from_species("yak, zebra", min_score=0, overrides=[*tiny, *pairs])(photo)
        for pairs in ((), CUDA)
    )
    assert_close(found.scores[0], wanted.scores[0], atol=0.05, rtol=0)


def test_pretraining_runs(command, tiny, synthetic, tmp_path):
    flags = "--config", "region_pretraining", "--epochs", 1, "--out", tmp_path
    assert command("train", synthetic.parent / "val/images", *flags, *tiny, *CUDA) == 0
    assert all(x.isfinite().all() for x in load_file(tmp_path / REGION_ENCODER).values())


def test_a_model_from_a_gpu_exports(run, command, synthetic, tmp_path):
    assert command("export", run, "--out", tmp_path) == 0
    photo = min(synthetic.parent.rglob("*.jpg"))
    wanted, found = (Detector.load(x, min_score=0.01)(photo)[:1] for x in (run, tmp_path))
    assert_close(found.scores, wanted.scores, atol=0.1, rtol=0)


@pytest.mark.parametrize("config", BY_HEART)
def test_a_stopped_run_continues_on_either_device(run_training, tmp_path, monkeypatch, config):
    step, steps = Trainer.run_step, []

    def stop_once(trainer):
        steps.append(trainer.iter)
        if len(steps) == 3:
            raise KeyboardInterrupt
        step(trainer)

    monkeypatch.setattr(Trainer, "run_step", stop_once)
    with pytest.raises(KeyboardInterrupt):
        run_training(tmp_path / "gpu", *CUDA, "SOLVER.CHECKPOINT_PERIOD", 1, config=config)
    shutil.copytree(tmp_path / "gpu", tmp_path / "cpu")
    for name, pairs in (("gpu", CUDA), ("cpu", ())):
        before = len(steps)
        run_training(tmp_path / name, *pairs, "SOLVER.CHECKPOINT_PERIOD", 1, config=config)
        assert steps[before] == 2 and (tmp_path / name / "eval/results.json").exists()


def test_crowded_images_train_in_chunks(tiny):
    settings = "MODEL.DETR.MAX_QUERIES", "2000", "MODEL.DETR.QUERY_THRESH", "0", "INPUT.SIZE", "384"
    model = build_model(
        load_config("mamba_fusion", [*tiny, *CUDA, *settings, "MODEL.SPECIES.NAMES", "['a']"])
    )
    corners = 370 * torch.rand(1000, 2)
    boxes = torch.cat([corners, corners + 10], dim=1)
    sample = labelled_input(
        255 * torch.rand(3, 384, 384), boxes, torch.zeros(1000, dtype=torch.long)
    )
    with autocast("cuda", "auto"):
        losses = model([sample, sample])
    sum(losses.values()).backward()
    assert all(x.grad.isfinite().all() for x in model.parameters() if x.requires_grad)
