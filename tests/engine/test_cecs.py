import json
import math
import runpy
import sys
from functools import reduce

import pytest
import torch
import yaml
from safetensors.torch import load_file

from tibet_d2 import Detector
from tibet_d2.errors import UserError


def first_metrics(run):
    return json.loads((run / "metrics.json").read_text().splitlines()[0])


def test_animals_that_the_frozen_detector_misses_are_learned(
    command, trained_cecs, synthetic, tmp_path
):
    assert command("evaluate", trained_cecs, synthetic, "--split", "train", "--out", tmp_path) == 0
    assert json.loads((tmp_path / "results.json").read_text())["bbox"]["AP"] > 50
    assert not any("detector" in k for k in load_file(trained_cecs / "model/model.safetensors"))


def test_a_run_from_before_the_newer_settings_opens_and_continues(
    run_training, synthetic, tmp_path
):
    newer = {"MODEL.PROPOSALS.MAPS": False, "MODEL.CECS.CALIBRATE": False}
    newer |= {"SOLVER.EPOCH_SCALE": 95.0, "SOLVER.DRAWS_PER_ANIMAL": 0.0}
    upgrade = [x for pair in newer.items() for x in pair]
    run_training(tmp_path, *upgrade, config="cecs_clip")
    config, state = tmp_path / "model/config.yaml", torch.load(tmp_path / "checkpoint.pt")
    stored = yaml.safe_load(config.read_text())
    for key in (*newer, "TEST.MIN_SCORE"):
        *path, last = key.split(".")
        del reduce(dict.get, path, stored)[last]
        state["identity"].pop(key, None)
    config.write_text(yaml.safe_dump(stored))
    torch.save(state, tmp_path / "checkpoint.pt")

    assert Detector.load(tmp_path).min_score == 0.3
    with pytest.raises(UserError, match="CALIBRATE is False, not True"):
        run_training(tmp_path, config="cecs_clip")
    run_training(tmp_path, *upgrade, config="cecs_clip")


@pytest.mark.parametrize("row", ["_baseline", "_ce", "_cs", ""])
def test_every_row_of_table_5_trains(run_training, root, tmp_path, row):
    small = "MODEL.ROI_HEADS.BATCH_SIZE_PER_IMAGE", 16, "MODEL.RPN.POST_NMS_TOPK_TEST", 20
    run_training(tmp_path, *small, config=str(root / f"configs/paper/cecs_clip{row}.yaml"))
    names = " ".join(load_file(tmp_path / "model/model.safetensors"))
    assert (".cem." in names, "log_alpha" in names) == (row in ("_ce", ""), row in ("_cs", ""))
    assert "region_encoder.stages.tuned.layer4" in names
    losses = first_metrics(tmp_path)
    assert all(math.isfinite(losses[f"loss_{name}"]) for name in ("contrastive", "class", "box"))


def test_pretraining_brings_the_student_to_the_teacher_and_fine_tuning_loads_it(
    run_training, root, tiny, synthetic, encoders, tmp_path, monkeypatch
):
    config, run = root / "configs/region_pretraining.yaml", tmp_path / "pretrained"
    args = "--config-file", config, "--data", synthetic.parent / "train/images", *tiny
    args += "SOLVER.EPOCHS", 24, "SOLVER.BASE_LR", 0.001, "OUTPUT_DIR", run
    monkeypatch.setattr(sys, "argv", ["train_net.py", *map(str, args)])
    runpy.run_path(str(root / "tools/train_net.py"), run_name="__main__")
    first, *_, last = map(json.loads, (run / "metrics.json").read_text().splitlines())
    assert last["loss_distillation"] < first["loss_distillation"]

    file = run / "region_encoder.safetensors"
    student = load_file(file)
    teacher = load_file(encoders / "clip-resnet/open_clip_model.safetensors")
    changed = {
        key.split(".")[1]
        for key, x in student.items()
        if not torch.equal(x, teacher[key.replace("backbone", "visual")])
    }
    assert changed == {"layer4", "attnpool"}

    tuned = run_training(tmp_path / "tuned", "MODEL.CLIP.REGION_WEIGHTS", file, config="cecs_clip")
    file.unlink()  # the model folder has its own copy
    pool = Detector.load(
        tuned, overrides=["MODEL.RUNTIME", "pytorch"]
    ).network.model.roi_heads.region_encoder.stages["attnpool"]
    assert torch.equal(pool.c_proj.weight, student["backbone.attnpool.c_proj.weight"])
    with pytest.raises(UserError, match="trained on"):
        Detector.load(tuned, overrides=["MODEL.CLIP.REGION_WEIGHTS", ""])
