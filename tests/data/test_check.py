import json
import subprocess
import sys

import pytest
from PIL import Image, ImageDraw, ImageEnhance, ImageOps

from tibet_d2.data.check import check

BOX = "0 0.5 0.5 0.2 0.4\n"


def kinds(report):
    return sorted((x["kind"], x["file"].rpartition("/")[2]) for x in report["problems"])


@pytest.fixture
def dataset(tmp_path, write):
    files = {"data.yaml": "train: train\nval: val\nnames: [yak, '[b]wolf']"}
    for name in ("train/a", "train/b", "train/c", "val/d", "val/e"):
        files |= {f"{name}.jpg": None, f"{name}.txt": BOX}
    return write(tmp_path, files | {"train/c.txt": ""})


def test_a_clean_dataset_is_counted(command, dataset, capsys):
    assert command("check", dataset, "--json") == 0
    report = json.loads(capsys.readouterr().out)
    assert report["problems"] == []
    assert report["splits"]["train"] == {
        "images": 3,
        "boxes": 2,
        "crowd_regions": 0,
        "empty": 1,
        "left_out": 0,
        "sites": 0,
        "species": {"yak": {"images": 2, "boxes": 2}},
        "box_sizes": {"small": 0, "medium": 2, "large": 0},
        "box_side": {"least": 40, "median": 40, "most": 40},
    }


def test_every_problem_is_listed_with_its_file(command, dataset, write, capsys):
    whole = (dataset / "train/b.jpg").read_bytes()
    faults = {
        "train/a.txt": "0 0.5 0.5 0 0.4\n1 0.9 0.5 0.5 0.4\nwords",
        "train/b.jpg": whole[: len(whole) // 2],
        "train/gone.txt": BOX,
        "val/d.txt": BOX * 2,
    }
    assert kinds(check(write(dataset, faults))) == [
        ("absent species", "data.yaml (train)"),
        ("absent species", "data.yaml (val)"),
        ("bad label", "a.txt"),
        ("box past the border", "a.txt"),
        ("impossible box", "a.txt"),
        ("missing photo", "gone.txt"),
        ("repeated box", "d.jpg"),
        ("unreadable photo", "b.jpg"),
    ]
    assert command("check", dataset) == 1
    text = capsys.readouterr().out
    assert "3 error(s) and 5 warning(s)" in text and "  [b]wolf" in text


@pytest.mark.parametrize(
    "change",
    [
        ImageOps.mirror,
        ImageOps.grayscale,
        lambda x: x.resize((90, 70)),
        lambda x: ImageEnhance.Brightness(x).enhance(0.6),
    ],
)
def test_near_copies_are_found(dataset, change):
    change(Image.open(dataset / "train/b.jpg")).save(dataset / "val/e.jpg", quality=40)
    (problem,) = check(dataset)["problems"]
    assert problem["file"].endswith("e.jpg") and "b.jpg" in problem["cause"]


def test_dark_frames_with_one_banner_are_not_copies(dataset):
    night = Image.new("RGB", (200, 100), (3, 3, 3))
    ImageDraw.Draw(night).rectangle((0, 93, 120, 100), "white")
    for name in ("train/c.jpg", "val/e.jpg"):
        night.save(dataset / name)
    assert check(dataset)["problems"] == []


def test_the_copies_in_a_real_dataset_are_found(public):
    assert [kind for kind, _ in kinds(check(public("african-wildlife")))] == ["near-copy"] * 8


def test_it_loads_no_pytorch():
    code = "import sys, tibet_d2.data.check; assert 'torch' not in sys.modules"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
