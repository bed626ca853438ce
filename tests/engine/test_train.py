import json
import math
import shutil
import signal
import subprocess
import time

import pytest
import torch
from safetensors.torch import load_file
from torch.testing import assert_close

from tibet_d2 import Detector
from tibet_d2.config import load_config
from tibet_d2.data.discover import training_splits
from tibet_d2.engine.run_folder import claimed
from tibet_d2.engine.settings import complete_config
from tibet_d2.engine.trainer import Trainer
from tibet_d2.errors import UserError
from tibet_d2.modeling.build import MambaFusionDETR

TABLE_5 = ["baseline", "spc", "fmb", "bmb", "spc_fmb", "spc_bmb", "fmb_bmb", "spc_fmb_bmb", ""]


def weights(run):
    return load_file(run / "model" / "model.safetensors")


def metrics(run):
    return [json.loads(line) for line in (run / "metrics.json").read_text().splitlines()]


@pytest.mark.parametrize("row", TABLE_5)
def test_every_row_of_table_5_trains(run_training, root, encoders, tmp_path, row):
    config = root / "configs" / "paper" / f"mamba_fusion_{row}".rstrip("_")
    run_training(tmp_path, "MODEL.DINO.NAME", encoders / "dinov3", config=f"{config}.yaml")
    names = " ".join(weights(tmp_path))
    present = [part for part in ("spc", "fmb", "bmb", "text") if f"{part}." in names]
    assert "_".join(present) == {"baseline": "", "": "spc_fmb_bmb_text"}.get(row, row)
    assert math.isfinite(metrics(tmp_path)[0]["total_loss"])


def test_learning_rate_follows_a_cosine(trained):
    peak = load_config("mamba_fusion").SOLVER.BASE_LR
    for line in (line for line in metrics(trained) if "lr" in line and line["iteration"] > 25):
        assert line["lr"] == pytest.approx(
            peak * (1 + math.cos(math.pi * line["iteration"] / 250)) / 2
        )


def test_the_saved_weights_are_the_moving_average(run_training, tmp_path, monkeypatch):
    key, history, step = "dense_head.classify.0.bias", [], Trainer.run_step

    def record(trainer):
        step(trainer)
        history.append(trainer.model.state_dict()[key].clone())

    monkeypatch.setattr(Trainer, "run_step", record)
    run_training(tmp_path, "SOLVER.EMA_DECAY", 0.2)
    expected = history[0]
    for value, decay in zip(history[1:], [1 / 11, 2 / 12, 0.2, 0.2], strict=True):
        expected = decay * expected + (1 - decay) * value
    assert_close(weights(tmp_path)[key], expected)


def test_a_killed_run_continues_to_the_same_weights(run_training, tiny, synthetic, tmp_path):
    settings = ["SOLVER.EPOCHS", "12", "SOLVER.CHECKPOINT_PERIOD", "1"]
    run = tmp_path / "killed"
    command = [
        "tibet-d2",
        "train",
        synthetic,
        "--config",
        "mamba_fusion",
        "--out",
        run,
        *tiny,
        *settings,
    ]
    for _ in range(2):
        last = (run / "checkpoint.pt").stat().st_mtime_ns if run.exists() else 0
        with subprocess.Popen(command) as process:
            while process.poll() is None:
                if any(file.stat().st_mtime_ns > last for file in run.glob("checkpoint.pt")):
                    process.kill()
                time.sleep(0.01)
        assert process.returncode == -signal.SIGKILL and not (run / "model").exists()
    assert "Continuing after step" in subprocess.run(command, capture_output=True, text=True).stderr
    assert_close(weights(run), weights(run_training(tmp_path / "whole", *settings)), rtol=0, atol=0)


def test_a_failed_write_leaves_the_last_checkpoint(run_training, tmp_path, monkeypatch):
    save = torch.save

    def fail_at_the_third(state, file):
        if state["trainer"]["iteration"] == 2:
            file.write(b"half")
            raise OSError(28, "No space left on device")
        save(state, file)

    monkeypatch.setattr(torch, "save", fail_at_the_third)
    with pytest.raises(OSError):
        run_training(tmp_path, "SOLVER.CHECKPOINT_PERIOD", 1)
    assert torch.load(tmp_path / "checkpoint.pt")["trainer"]["iteration"] == 1


def test_another_run_is_never_overwritten(run_training, tmp_path):
    before = weights(run_training(tmp_path))
    with pytest.raises(UserError, match=r"SOLVER.BASE_LR is .*, not 0.5"):
        run_training(tmp_path, "SOLVER.BASE_LR", 0.5)
    with pytest.raises(UserError, match=r"CACHE\.REUSE is"):
        run_training(tmp_path, "CACHE.REUSE", 2)
    with claimed(tmp_path), pytest.raises(UserError, match="using it now"):
        run_training(tmp_path)
    species = tmp_path / "model/species.yaml"
    species.write_text(species.read_text() + "# edited")
    assert_close(weights(run_training(tmp_path)), before, rtol=0, atol=0)
    assert species.read_text().endswith("# edited")
    (tmp_path / "checkpoint.pt").unlink()
    with pytest.raises(UserError, match="already holds a model"):
        run_training(tmp_path)


def test_cache_encodes_each_view_once_and_keeps_to_its_budget(
    run_training, encoders, tmp_path, monkeypatch
):
    encode, cache = MambaFusionDETR.encode, tmp_path / "cache"

    def encoded(name, *pairs):
        views = []

        def count(model, inputs):
            views.extend(x for x in inputs if "instances" in x)
            return encode(model, inputs)

        monkeypatch.setattr(MambaFusionDETR, "encode", count)
        run_training(tmp_path / name, "CACHE.DIR", cache, "DATALOADER.BALANCE", 0.0, *pairs)
        return len(views)

    assert encoded("first") == 10 + 6  # with the validation photos of the AP curve
    assert encoded("second") == 0
    assert encoded("other encoder", "MODEL.DINO.NAME", encoders / "other-dinov2") == 16
    shutil.rmtree(cache)
    assert encoded("small", "CACHE.BUDGET_GB", 1e-4) > 16
    assert 0 < sum(file.stat().st_size for file in cache.iterdir()) <= 1e5
    losses = [metrics(tmp_path / name)[0]["loss_dense_class"] for name in ("first", "small")]
    assert losses[0] == pytest.approx(losses[1], rel=0.02)


def test_the_report_has_the_runs_curves(trained, browse):
    assert [x["iteration"] for x in metrics(trained) if "sample/AP" in x] == [61, 124, 186, 249]
    last = next(x["sample/AP"] for x in reversed(metrics(trained)) if "sample/AP" in x)
    whole = json.loads((trained / "eval/results.json").read_text())["bbox"]["AP"]
    assert last == pytest.approx(whole, abs=3)  # the sample is all six photos
    page = browse(trained / "eval/index.html")
    for title in ("Loss", "Validation AP"):
        assert page.get_by_alt_text(title).evaluate("x => x.naturalWidth") > 0


def test_the_threshold_is_chosen_on_validation_data_and_kept(command, trained, synthetic, tmp_path):
    chosen = json.loads((trained / "eval/results.json").read_text())["counts"]["best_min_score"]
    assert Detector.load(trained).min_score == chosen != 0.3
    assert command("evaluate", trained, synthetic, "--split", "train", "--out", tmp_path) == 0
    assert json.loads((tmp_path / "results.json").read_text())["counts"]["min_score"] == chosen


def test_labels_without_splits_get_one_to_validate_on(command, tiny, synthetic, tmp_path, capsys):
    data = shutil.copytree(synthetic.parent / "train", tmp_path / "data")
    (data / "classes.txt").write_text("yak\nzebra\nleopard")
    args = "train", data, "--config", "mamba_fusion", "--epochs", 1, "--out", data / "run", *tiny
    assert [command(*args), command(*args)] == [0, 0]
    assert "of the 10 photos are held out" in capsys.readouterr().err
    train, val = training_splits(data / "run/split")
    assert len({p.path for p in train.photos + val.photos}) == 10 > len(train.photos) > 6
    scored = json.loads((data / "run/eval/coco_instances_labels.json").read_text())["images"]
    assert [x["file_name"] for x in scored] == [p.path.name for p in val.photos]

    damaged = next((data / "images").iterdir())
    damaged.write_bytes(damaged.read_bytes()[:2000])
    assert f"{damaged.name}: cannot be read" in command(*args)


def test_limits_on_detections_make_room_for_the_largest_herd(make_photo):
    cfg = complete_config(load_config("cecs_clip"), [make_photo(0, [[0, 0, 0, 5, 5]] * 400)])
    assert (
        cfg.TEST.DETECTIONS_PER_IMAGE
        == cfg.MODEL.PROPOSALS.COUNT
        == cfg.MODEL.DETR.MAX_QUERIES
        == 800
    )


KEEPS_ITS_WEIGHTS = """
import os, torch
from tibet_d2.cli import main
from tibet_d2.engine import loop
models, build = [], loop.build_model
loop.build_model = lambda cfg: models.append(build(cfg)) or models[0]
try:
    main()
finally:
    torch.save(dict(models[0].named_parameters()), __file__ + os.environ["RANK"])
"""


@pytest.mark.parametrize("config", ["mamba_fusion", "cecs_clip"])
def test_two_processes_stay_in_step(torchrun, config, tiny, synthetic, tmp_path):
    (script := tmp_path / "worker.py").write_text(KEEPS_ITS_WEIGHTS)
    run = tmp_path / "run"
    torchrun(script, "train", synthetic, "--out", run, "--config", config, "--epochs", 2, *tiny)
    assert_close(*(torch.load(f"{script}{rank}") for rank in "01"), rtol=0, atol=0)
    found = json.loads((run / "eval" / "coco_instances_results.json").read_text())
    assert {row["image_id"] for row in found} == {1, 2, 3, 4, 5, 6}
