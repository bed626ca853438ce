"""The commands and programs that the docs show, run on tiny encoders."""

import re
import runpy
import shlex
import shutil
import sys
from pathlib import Path

import pytest
import torch
from detectron2.data import DatasetCatalog
from detectron2.structures import Boxes, Instances
from detectron2.utils.events import EventStorage
from PIL import Image

from tibet_d2.data.discover import training_splits
from tibet_d2.data.export import write_splits
from tibet_d2.data.register import register_datasets
from tibet_d2.encoders import ClipEncoder, DinoEncoder
from tibet_d2.engine.describe import Authors
from tibet_d2.modeling import text
from tibet_d2.modeling.backbone import adapter

ROOT = Path(__file__).parents[1]
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"), ROOT / "datasets/README.md"])
# These download real models, or take minutes, or are run by test_plugin.py and the torchrun tests.
ELSEWHERE = re.compile(r"demo|test|pip |python benchmarks/|torchrun |DETECTRON2_ENV_MODULE=")
RUNS_A_MODEL = "train", "evaluate", "detect", "export", "describe"


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.DOTALL)


def commands(page):
    """Without the parts in brackets, which are optional."""
    script = re.sub(r"\\\n|\n(?= )", " ", "".join(blocks(page, "sh")))
    while (shorter := re.sub(r"\[[^\[\]]*\]", "", script)) != script:
        script = shorter
    lines = (line.removeprefix("./run ") for line in script.splitlines())
    return [shlex.split(line, comments=True) for line in lines if not ELSEWHERE.match(line)]


@pytest.fixture(scope="module")
def model(run_training, tmp_path_factory):
    return run_training(tmp_path_factory.mktemp("run"), "TEST.MIN_SCORE", 0.0) / "model"


@pytest.fixture
def workplace(synthetic, model, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(synthetic.parent, "DATA")
    shutil.copytree(model, "MODEL")
    shutil.copytree(ROOT / "configs", "configs")
    exif = Image.Exif()
    exif.get_ifd(0x8769)[0x9003] = "2021:03:14 22:00:00"
    for folder in ("PHOTOS", "PATH"):
        Path(folder).mkdir()
        for photo in sorted(Path("DATA/val/images").iterdir())[:2]:
            Image.open(photo).save(Path(folder, photo.name), exif=exif)
    monkeypatch.setattr(Authors, "ask", lambda *_: "It has a brown coat with pale stripes.")
    monkeypatch.setattr(Authors, "caption", lambda *_: "An animal on grass.")


@pytest.mark.parametrize(
    "page", [x for x in PAGES if commands(x) and x.name != "figures.md"], ids=lambda x: x.name
)
def test_the_commands_run(page, workplace, command, tiny, monkeypatch):
    for program, name, *args in commands(page):
        if "DIR" in args and name != "summarize":
            shutil.rmtree("DIR", ignore_errors=True)  # each synopsis has its own
        training = name in ("train", "tools/train_net.py")
        args += (
            ["SOLVER.EPOCHS", "1"]
            if training
            else ["MODEL.RUNTIME", "pytorch"] * (name == "detect")
        )
        if program == "tibet-d2":
            assert command(name, *args, *(tiny if name in RUNS_A_MODEL else ())) == 0
        else:
            monkeypatch.setattr(sys, "argv", [name, *args, *tiny])
            runpy.run_path(str(ROOT / name), run_name="__main__")


def test_every_option_in_a_synopsis_exists(command, capsys):
    for block in (x for page in PAGES for x in blocks(page, "sh")):
        for name, rest in re.findall(r"tibet-d2 (\w+)(.*(?:\n .*)*)", block):
            command(name, "--help")
            assert set(re.findall(r"--[\w-]+", rest)) <= set(capsys.readouterr().out.split())


def test_the_detector_example(workplace, capsys):
    shutil.copytree("MODEL", "runs/mine/model")
    shutil.copy(next(Path("PHOTOS").iterdir()), "photo.jpg")
    exec(*blocks(ROOT / "docs/commands.md", "python"), {})
    assert capsys.readouterr().out.startswith("synthetic")


def test_the_detectron2_examples(encoders, synthetic, tmp_path, monkeypatch):
    clip, dino = str(encoders / "clip-resnet"), str(encoders / "dinov2")
    monkeypatch.setattr(text, "ClipEncoder", lambda *_: ClipEncoder(clip, "", 64))
    monkeypatch.setattr(adapter, "DinoEncoder", lambda *_: DinoEncoder(dino, [0, 1, 2], 84))
    names = {}
    exec("".join(blocks(ROOT / "docs/detectron2.md", "python")), names)

    truth = Boxes(torch.tensor([[10.0, 10, 60, 50]]))
    labels = Instances((64, 96), gt_boxes=truth, gt_classes=torch.tensor([1]))
    with EventStorage():
        losses = names["model"]([{"image": 255 * torch.rand(3, 64, 96), "instances": labels}])
    assert sum(losses.values()).isfinite()

    write_splits({"val": training_splits(synthetic)[1]}, tmp_path / "documented")
    monkeypatch.setenv("DETECTRON2_DATASETS", str(tmp_path))
    register_datasets()
    assert "documented_val" in DatasetCatalog
    cfg = names["cfg"]
    cfg.DATASETS.TRAIN, cfg.DATASETS.TEST = ("documented_val",), ("documented_val",)
    cfg.MODEL.DEVICE, cfg.OUTPUT_DIR, cfg.DATALOADER.NUM_WORKERS = "cpu", str(tmp_path), 0
    cfg.MODEL.SPECIES.NAMES, cfg.MODEL.ROI_HEADS.NUM_CLASSES = [], 3
    cfg.INPUT.MIN_SIZE_TRAIN, cfg.INPUT.MIN_SIZE_TEST, cfg.MODEL.RPN.POST_NMS_TOPK_TEST = (
        (64,),
        64,
        9,
    )
    cfg.SOLVER.MAX_ITER, cfg.SOLVER.IMS_PER_BATCH, cfg.SOLVER.STEPS = 2, 1, ()
    names["train"](cfg)
    assert (tmp_path / "model_averaged.pth").is_file() and (tmp_path / "eval/index.html").is_file()


@pytest.mark.parametrize("page", PAGES, ids=lambda x: str(x.relative_to(ROOT)))
def test_links_and_scripts_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / file if file else page
        headings = re.findall(r"(?m)^#+ (.*)", target.read_text().lower())
        assert not anchor or anchor in [
            re.sub(r"[^\w -]", "", x).replace(" ", "-") for x in headings
        ]
    for script in re.findall(r"python (\S+\.py)", page.read_text()):
        assert (ROOT / script).is_file()
