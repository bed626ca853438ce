"""Detectron2's own train_net.py, unmodified, in a process of its own."""

import json
import os
import shutil
import subprocess
import sys

import pytest
from detectron2.data import DatasetCatalog, MetadataCatalog

from tibet_d2.data.register import register_datasets

OWN_MODULE = """
def setup_environment():
    from detectron2.data.datasets import register_coco_instances
    from tibet_d2 import plugin

    plugin.setup_environment()
    for name in ("herd_train", "herd_val"):
        register_coco_instances(name, {{}}, "{labels}", "{photos}")
"""


@pytest.mark.parametrize("config", ["cecs_clip", "mamba_fusion"])
def test_the_stock_script_trains_and_evaluates(config, root, tiny, synthetic, trained, tmp_path):
    env = os.environ | {"DETECTRON2_ENV_MODULE": "tibet_d2.plugin", "DETECTRON2_DATASETS": "sets"}
    if config == "cecs_clip":
        shutil.copytree(synthetic.parent, tmp_path / "sets/herd")
    else:
        paths = {
            "labels": trained / "eval/coco_instances_labels.json",
            "photos": synthetic.parent / "val/images",
        }
        (tmp_path / "mine.py").write_text(OWN_MODULE.format(**paths))
        env["DETECTRON2_ENV_MODULE"] = "mine"
    settings = {
        "DATASETS.TRAIN": ("herd_train",),
        "DATASETS.TEST": ("herd_val",),
        "INPUT.MIN_SIZE_TRAIN": (96,),
        "INPUT.MIN_SIZE_TEST": 96,
        "SOLVER.MAX_ITER": 3,
        "SOLVER.WARMUP_ITERS": 1,
        "OUTPUT_DIR": "run",
    }
    script = [
        sys.executable,
        "-m",
        "tools.train_net",
        "--config-file",
        f"{root}/configs/{config}.yaml",
    ]
    pairs = [str(x) for pair in settings.items() for x in pair]
    subprocess.run([*script, *tiny, *pairs], cwd=tmp_path, env=env, check=True)
    assert "bbox/AP-synthetic yak" in (tmp_path / "run/metrics.json").read_text()
    assert (tmp_path / "run/model_final.pth").is_file()
    assert not list(tmp_path.glob("run/**/*coco_format.json"))


def test_our_script_takes_datasets_that_a_module_registers(
    root, tiny, synthetic, run_training, tmp_path
):
    paths = {
        "labels": run_training(tmp_path / "first") / "eval/coco_instances_labels.json",
        "photos": synthetic.parent / "val/images",
    }
    (tmp_path / "mine.py").write_text(OWN_MODULE.format(**paths))
    env = os.environ | {"DETECTRON2_ENV_MODULE": str(tmp_path / "mine.py")}
    script = sys.executable, root / "tools/train_net.py", "--config-file", "mamba_fusion"
    sets = "DATASETS.TRAIN", "('herd_train',)", "DATASETS.TEST", "('herd_val',)"
    more = "SOLVER.MAX_ITER", "2", "OUTPUT_DIR", "run"
    subprocess.run([*script, *tiny, *sets, *more], cwd=tmp_path, env=env, check=True)
    assert "AP-synthetic yak" in (tmp_path / "run/eval/results.json").read_text()


def test_our_modules_may_be_imported_before_detectron2():
    code = "import tibet_d2.config as c; assert 'CECS' in c.get_cfg().MODEL"
    env = os.environ | {"DETECTRON2_ENV_MODULE": "tibet_d2.plugin"}
    assert subprocess.run([sys.executable, "-c", code], env=env).returncode == 0


def test_registered_splits_share_one_class_order(synthetic, tmp_path, monkeypatch):
    for split, names in (("train", ["flock", "yak", "kiang"]), ("valid", ["Kiang", "yak"])):
        (folder := tmp_path / "swapped" / split).mkdir(parents=True)
        shutil.copy(synthetic.parent / "val/images/synthetic-000.jpg", folder / "a.jpg")
        boxes = [
            {"id": 0, "image_id": "a", "category_id": i, "bbox": [len(name), 0, 9, 9]}
            for i, name in enumerate(names)
            if name != "flock"
        ]
        content = {
            "images": [{"id": "a", "file_name": "a.jpg"}],
            "categories": [{"id": i, "name": name} for i, name in enumerate(names)],
            "annotations": boxes,
        }
        (folder / "labels.json").write_text(json.dumps(content))
    (tmp_path / "not a dataset").mkdir()
    monkeypatch.setenv("DETECTRON2_DATASETS", str(tmp_path))
    register_datasets()
    for name in ("swapped_val", "swapped_train"):
        (record,) = DatasetCatalog.get(name)
        assert {a["category_id"]: a["bbox"][0] for a in record["annotations"]} == {0: 3, 1: 5}
        assert MetadataCatalog.get(name).thing_classes == ["yak", "kiang"]
