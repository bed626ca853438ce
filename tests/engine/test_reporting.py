"""A saved model and its report stay true when commands are repeated, stopped or mixed."""

import json
import runpy
import shutil
import sys

import pytest
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from tibet_d2.checkpoint import load_model_config
from tibet_d2.config import load_config
from tibet_d2.data.discover import training_splits
from tibet_d2.engine import supervised
from tibet_d2.engine.train import train


def read_results(directory):
    return json.loads((directory / "results.json").read_text())


def test_a_stopped_or_absent_evaluation_keeps_the_threshold(
    run_training, tiny, synthetic, tmp_path, monkeypatch
):
    def interrupt(*_):
        raise KeyboardInterrupt

    def train_until_evaluation():
        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
            patch.setattr(supervised, "evaluate", interrupt)
            run_training(tmp_path)

    train_until_evaluation()
    assert not (tmp_path / "model").exists()
    threshold = load_model_config(run_training(tmp_path) / "model").TEST.MIN_SCORE
    before = {x.name: x.read_bytes() for x in (tmp_path / "model").iterdir()}
    train_until_evaluation()
    assert {x.name: x.read_bytes() for x in (tmp_path / "model").iterdir()} == before

    cfg = load_config("mamba_fusion", [*tiny, "SOLVER.EPOCHS", "2", "DATASETS.HOLD_OUT", "0"])
    cfg.OUTPUT_DIR = str(tmp_path)
    train(cfg, training_splits(synthetic)[0], None)
    assert load_model_config(tmp_path / "model").TEST.MIN_SCORE == threshold is not None


def test_eval_only_uses_the_models_settings_and_keeps_the_report(
    command, root, trained_cecs, synthetic, tmp_path, monkeypatch
):
    run = shutil.copytree(trained_cecs, tmp_path / "run")
    report = (run / "eval/index.html").read_bytes()
    args = "--config-file", "cecs_clip", "--data", synthetic, "--eval-only", "OUTPUT_DIR", run
    hardware = "MODEL.DEVICE", "cpu", "MODEL.PRECISION", "fp32"
    monkeypatch.setattr(sys, "argv", ["train_net.py", *map(str, args), *hardware])
    runpy.run_path(str(root / "tools/train_net.py"), run_name="__main__")
    assert read_results(run / "inference")["bbox"] == pytest.approx(
        read_results(run / "eval")["bbox"]
    )
    assert "report of a training run" in command("evaluate", run, synthetic, "--out", run / "eval")
    assert (run / "eval/index.html").read_bytes() == report


@pytest.fixture
def leaky_data(synthetic, tmp_path):
    """The val split also has two of the training images, under other names."""
    directory = shutil.copytree(synthetic.parent, tmp_path / "data")
    for kind in ("images", "labels"):
        for file in sorted((directory / "train" / kind).iterdir())[:2]:
            shutil.copy(file, directory / "val" / kind / f"copy of {file.name}")
    return directory


@pytest.mark.parametrize("has_descriptors", [True, False])
def test_evaluate_leads_with_the_ap_without_duplicates(
    command, trained, leaky_data, tmp_path, capsys, browse, has_descriptors
):
    model, out = shutil.copytree(trained / "model", tmp_path / "model"), tmp_path / "out"
    if has_descriptors:
        shutil.rmtree(leaky_data / "train")
    else:  # as 0.4.0 saved it
        (model / "image_descriptors.safetensors").unlink()
    assert command("evaluate", model, leaky_data, "--out", out) == 0
    results = read_results(out)
    assert next(iter(results)) == "bbox_without_duplicates" and results["counts"]["duplicates"] == 2
    ap = results["bbox_without_duplicates"]["AP"]
    assert capsys.readouterr().err.partition("\nAP ")[2].startswith(f"{ap:.1f}")

    labels = COCO(out / "coco_instances_labels.json")
    for key, prefix in (("bbox", ""), ("bbox_without_duplicates", "synthetic")):
        oracle = COCOeval(labels, labels.loadRes(str(out / "coco_instances_results.json")), "bbox")
        oracle.params.imgIds = [
            i for i, x in labels.imgs.items() if x["file_name"].startswith(prefix)
        ]
        for step in (oracle.evaluate, oracle.accumulate, oracle.summarize):
            step()
        assert results[key]["AP"] == pytest.approx(100 * oracle.stats[0])
    page = browse(out / "index.html")
    assert page.locator(".tiles b").first.inner_text() == f"{ap:.1f}"
    assert ("include 6 of these" if has_descriptors else "does not record") in page.inner_text(
        "#threshold"
    )


def test_train_reports_duplicates_too(command, tiny, leaky_data, tmp_path, capsys):
    flags = "--config", "mamba_fusion", "--epochs", 1, "--out", tmp_path / "run"
    assert command("train", leaky_data, *flags, *tiny) == 0
    assert "without the 2 image(s) that duplicate" in capsys.readouterr().err
    assert {"bbox", "bbox_without_duplicates"} < read_results(tmp_path / "run/eval").keys()


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ((), "chosen on these same"),
        (("TEST.MIN_SCORE", 0.987), "fixed beforehand"),
        (("--split", "train"), "fixed beforehand"),
    ],
)
def test_the_page_says_where_the_threshold_was_chosen(
    command, trained, synthetic, tmp_path, flags, expected
):
    assert command("evaluate", trained, synthetic, "--out", tmp_path, *flags) == 0
    page = (tmp_path / "index.html").read_text()
    assert expected in page and ("Every image is a near-duplicate" in page) == ("train" in flags)
