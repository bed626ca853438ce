import json
import runpy
import signal
import subprocess
import sys
from types import SimpleNamespace

import pytest
from detectron2.data import DatasetCatalog
from detectron2.data.datasets import register_coco_instances
from detectron2.engine import DefaultTrainer
from detectron2.engine.hooks import EvalHook
from detectron2.evaluation import COCOEvaluator
from detectron2.utils.events import EventStorage
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from tibet_d2 import Detector, WildlifeEvaluator
from tibet_d2.engine.trainer import Trainer


@pytest.fixture
def train_net(monkeypatch, root, tiny):
    def run(*args):
        config = ["--config-file", str(root / "configs/mamba_fusion.yaml")]
        monkeypatch.setattr(sys, "argv", ["train_net.py", *config, *map(str, args), *tiny])
        runpy.run_path(str(root / "tools/train_net.py"), run_name="__main__")

    return run


def results(folder):
    return json.loads((folder / "results.json").read_text())


def test_ten_photos_are_learned_and_scored_as_pycocotools_does(
    command, trained, synthetic, tmp_path
):
    assert (
        command("evaluate", trained / "model", synthetic, "--split", "train", "--out", tmp_path)
        == 0
    )
    scores = results(tmp_path)
    assert scores["bbox"]["AP"] > max(80, scores["dense_bbox"]["AP"])
    labels = COCO(tmp_path / "coco_instances_labels.json")
    oracle = COCOeval(labels, labels.loadRes(str(tmp_path / "coco_instances_results.json")), "bbox")
    oracle.evaluate()
    oracle.accumulate()
    oracle.summarize()
    assert scores["bbox"]["AP"] == pytest.approx(100 * oracle.stats[0])


def test_the_saved_model_scores_as_it_did_in_training(
    command, train_net, trained, synthetic, tmp_path
):
    command("evaluate", trained, synthetic, "--out", tmp_path, "MODEL.PRECISION", "fp32")
    train_net("--eval-only", "--data", synthetic, "MODEL.WEIGHTS", trained, "OUTPUT_DIR", tmp_path)
    assert results(tmp_path) == results(tmp_path / "eval") == results(trained / "eval")


@pytest.mark.parametrize("name", ["index.html", "results.json", "coco_instances_results.json"])
def test_evaluate_replaces_nobody_elses_results(command, trained, synthetic, tmp_path, name):
    (tmp_path / name).write_text("theirs")
    assert name in command("evaluate", trained, synthetic, "--out", tmp_path)
    assert (tmp_path / name).read_text() == "theirs"


def test_detect_takes_one_photo(command, trained, synthetic, tmp_path):
    photo = synthetic.parent / "train/images/synthetic-001.jpg"
    assert command("detect", photo, "--model", trained / "model", "--out", tmp_path) == 0
    (entry,) = json.loads((tmp_path / "detections.json").read_text())["images"]
    assert (entry["file"], len(entry["detections"])) == (photo.name, 2)


def test_train_net_says_when_its_data_is_synthetic(train_net, tmp_path, capsys):
    train_net("SOLVER.EPOCHS", -1, "SOLVER.MAX_ITER", 2, "OUTPUT_DIR", tmp_path)
    assert "uses a synthetic one" in capsys.readouterr().err
    assert "AP-synthetic yak" in results(tmp_path / "eval")["bbox"]


@pytest.mark.parametrize(
    "model",
    [[], ["MODEL.META_ARCHITECTURE", "RetinaNet", "MODEL.ANCHOR_GENERATOR.SIZES", "[[32]]"]],
)
def test_train_net_on_registered_datasets(train_net, trained, synthetic, tmp_path, model):
    if "herd" not in DatasetCatalog:
        photos = synthetic.parent / "val/images"
        register_coco_instances(
            "herd", {}, str(trained / "eval/coco_instances_labels.json"), str(photos)
        )
    sets = "DATASETS.TRAIN", "('herd',)", "DATASETS.TEST", "('herd',)"
    train_net(*sets, *model, "SOLVER.EPOCHS", 2, "TEST.EVAL_PERIOD", 2, "OUTPUT_DIR", tmp_path)
    assert "AP" in results(tmp_path / "eval")["bbox"]
    assert "synthetic zebra" in (tmp_path / "model/species.yaml").read_text()


def test_the_evaluator_serves_detectron2s_own_hook(trained, synthetic, tmp_path):
    labels = str(trained / "eval/coco_instances_labels.json")
    register_coco_instances("hooked", {}, labels, str(synthetic.parent / "val/images"))
    detector = Detector.load(trained, overrides=["MODEL.RUNTIME", "pytorch"])
    cfg, evaluator = detector.network.cfg, WildlifeEvaluator("hooked", detector.species, tmp_path)
    cfg.merge_from_list(["DATASETS.TEST", ("hooked",), "INPUT.MIN_SIZE_TEST", 0])
    cfg.DATALOADER.NUM_WORKERS = 0
    hook = EvalHook(0, lambda: DefaultTrainer.test(cfg, detector.network.model, evaluator))
    with EventStorage() as storage:
        hook.trainer = SimpleNamespace(iter=0, max_iter=1, storage=storage)
        hook.after_train()
    stock = COCOEvaluator("hooked", use_fast_impl=False)
    wanted = DefaultTrainer.test(cfg, detector.network.model, stock)["bbox"]["AP50"]
    assert wanted > 10 and storage.latest()["bbox/AP50"][0] == pytest.approx(wanted)
    assert storage.latest()["counts/photos"][0] == 6 and (tmp_path / "index.html").is_file()


def test_eval_only_without_weights_is_an_error(train_net, synthetic, tmp_path):
    with pytest.raises(SystemExit, match=r"no model\.safetensors"):
        train_net("--eval-only", "--data", synthetic, "OUTPUT_DIR", tmp_path)


@pytest.mark.parametrize(
    ("args", "cause"),
    [
        ("train nowhere", "nowhere: no such file"),
        ("train DATA --config yolo", "one of: cecs_clip, mamba_fusion"),
        ("train DATA SOLVER.LR 1", "SOLVER.LR"),
        ("train DATA SOLVER.BASE_LR", "KEY VALUE"),
        ("train DATA SOLVER.BASE_LR fast", "SOLVER.BASE_LR"),
        ("train DATA INPUT.SIZE 0", "INPUT.SIZE"),
        ("train DATA MODEL.FUSION.WIDTH 100", "MODEL.FUSION.WIDTH"),
        ("train DATA MODEL.DEVICE gpu", "MODEL.DEVICE"),
        ("train DATA MODEL.DEVICE cuda:99", "GPU(s)"),
        ("train DATA MODEL.META_ARCHITECTURE FasterRCNN", "'FasterRCNN'"),
        ("train DATA MODEL.DETR.BOX_HEAD edge", "edges or ffn"),
        ("train DATA SOLVER.LR_SCHEDULER_NAME Cosine", "Unknown LR scheduler"),
        ("train DATA MODEL.WEIGHTS detectron2://R-50.pkl", 'MODEL.WEIGHTS ""'),
        ("train DATA MODEL.CLIP.NAME RN50", "RN50-quickgelu"),
        ("train DATA MODEL.DINO.NAME dinov3-vitl16-pretrain-sat493m", "MODEL.DINO.MEAN"),
        ("train DATA INPUT.KEEP_ASPECT False INPUT.SIZE 800", "multiple of 64"),
        ("detect DATA --species yak MODEL.CLIP.NAME ViT-B/32", "ViT-B-32-quickgelu"),
        ("train DATA --species-file nowhere", "nowhere: No such file"),
        ("evaluate nowhere DATA", "nowhere: holds no model"),
        ("detect DATA", "either --model"),
        ("detect DATA --model nowhere --species yak", "either --model"),
        ("detect DATA --species ,", "at least one species"),
        ("detect DATA --species red fox, deer", "'fox,'. Put quotes"),
        ("describe", "either a dataset"),
        ("describe --species yak --endpoint nowhere", "Give --llm"),
        ("detect nowhere --model nowhere", "nowhere: no such file"),
    ],
)
def test_a_mistake_ends_in_a_short_message(command, synthetic, tmp_path, args, cause):
    message = command(*(synthetic if a == "DATA" else a for a in args.split()), "--out", tmp_path)
    assert cause in message and message.count("\n") < 2


def test_ctrl_c_ends_without_a_traceback(train_net, synthetic, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(
        Trainer, "run_step", lambda _: signal.default_int_handler(signal.SIGINT, None)
    )
    with pytest.raises(SystemExit, match="130"):
        train_net("--data", synthetic, "SOLVER.MAX_ITER", 3, "OUTPUT_DIR", tmp_path)
    assert "The same command continues" in capsys.readouterr().err


def test_the_version_is_the_changelogs(command, root, capsys):
    assert command("--version") == 0
    assert (
        (root / "CHANGELOG.md")
        .read_text()
        .startswith(f"# Changelog\n\n## {capsys.readouterr().out}")
    )


def test_help_does_not_load_pytorch():
    code = "import sys, tibet_d2.cli; assert 'torch' not in sys.modules"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
