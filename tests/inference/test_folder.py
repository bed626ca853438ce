import csv
import json
import os
import shutil
import signal
import sqlite3
import subprocess
import sys
from contextlib import closing

import av
import pytest
import torch
from PIL import Image
from pycocotools.coco import COCO
from torch.testing import assert_close

from tibet_d2 import Detector, console
from tibet_d2.data import images
from tibet_d2.data.discover import training_splits
from tibet_d2.data.images import fitted_size
from tibet_d2.errors import UserError
from tibet_d2.inference.card import find_media
from tibet_d2.inference.folder import Options, detect_files
from tibet_d2.inference.journal import open_journal

ODD = "=cmd|'<b>#1 & 50%.JPG"


@pytest.fixture(scope="module")
def detector(trained):
    return Detector.load(trained / "model")


@pytest.fixture
def photos(synthetic):
    return sorted((synthetic.parent / "train/images").iterdir())


@pytest.fixture
def card(photos, write, write_video, tmp_path):
    one, two, empty = (photos[i].read_bytes() for i in (0, 1, 9))
    files = {"cam 1/IMG.JPG": one, "雪/IMG.JPG": two, ODD: one, "empty.jpg": empty}
    litter = ("._IMG.JPG", "notes.txt", "$RECYCLE.BIN/a.jpg", "@eaDir/a.jpg", "broken.jpg")
    folder = write(
        tmp_path / "card", files | dict.fromkeys(litter, "text") | {"cut.jpg": one[:3000]}
    )
    write_video(folder / "clip.MP4", [Image.open(photos[i]) for i in [9] * 10 + [1] * 5])
    return folder


@pytest.fixture
def detect(detector, tmp_path):
    def run(path, out=tmp_path / "out", using=detector, **options):
        detect_files(find_media(path), out, lambda: using, Options(**options))
        return {x["file"]: x for x in json.loads((out / "detections.json").read_text())["images"]}

    return run


def count_calls(monkeypatch):
    calls, predict = [], Detector.predict
    monkeypatch.setattr(Detector, "predict", lambda *args: calls.append(1) or predict(*args))
    return calls


def test_a_card_gives_megadetector_results(detect, detector, card):
    for _ in range(2):  # the second run must not take the first one's pictures for photos
        found = detect(card, card / "out", draw=True)
    assert list(found) == [
        ODD,
        "broken.jpg",
        "cam 1/IMG.JPG",
        "clip.MP4",
        "cut.jpg",
        "empty.jpg",
        "雪/IMG.JPG",
    ]
    assert found["broken.jpg"] == {
        "file": "broken.jpg",
        "failure": "not an image",
        "detections": None,
    }
    assert "truncated" in found["cut.jpg"]["failure"] and found["empty.jpg"]["detections"] == []
    video = found["clip.MP4"]
    assert (video["frame_rate"], video["frames_processed"]) == (10, [0, 10])
    assert [x["frame_number"] for x in video["detections"]] == [10, 10]
    assert not any("datetime" in x for x in found.values())

    ours, python = found["雪/IMG.JPG"]["detections"], detector(card / "雪/IMG.JPG")
    x, y, width, height = (torch.tensor([x["bbox"] for x in ours]) * torch.tensor([320, 240] * 2)).T
    assert_close(
        torch.stack([x, y, x + width, y + height], 1), python.pred_boxes.tensor, atol=0.01, rtol=0
    )
    names = json.loads((card / "out/detections.json").read_text())["classification_categories"]
    assert [names[x["classifications"][0][0]] for x in ours] == [
        detector.species[i] for i in python.pred_classes
    ]
    assert (card / "out/drawn/雪/IMG.JPG.jpg").is_file()


def test_the_table_tells_empty_from_failed_and_keeps_text(detect, card, tmp_path):
    detect(card)
    rows = list(csv.DictReader((tmp_path / "out/detections.csv").open(encoding="utf-8-sig")))
    status = {row["file"]: row["status"] for row in rows}
    assert [status[x] for x in (f"'{ODD}", "empty.jpg", "cut.jpg")] == [
        "detected",
        "empty",
        "failed",
    ]
    assert [row["frame"] for row in rows if row["file"] == "clip.MP4"] == ["10", "10"]


def test_progress_shows_within_a_video(detect, card, monkeypatch, capsys):
    monkeypatch.setattr(console, "_SECONDS_BETWEEN_LINES", 0)
    detect(card / "clip.MP4")
    assert "Detecting (1 s into a video): 0/1" in capsys.readouterr().err


def test_prelabels_are_read_back(detect, detector, card, tmp_path, capsys):
    detect(card)
    assert len(COCO(tmp_path / "out/prelabels.json").imgs) == 4
    split = training_splits(tmp_path / "out")[0]
    assert [x.site for x in split.photos] == [None, "cam 1", None, "雪"]
    assert "a model made these labels" in capsys.readouterr().err
    for photo in split.photos:
        found = detector(photo.path)
        assert_close(torch.tensor(photo.boxes).float(), found.pred_boxes.tensor, atol=0.02, rtol=0)
        assert [split.species[i] for i in photo.classes] == [
            detector.species[i] for i in found.pred_classes
        ]


def test_the_page_filters_and_puts_doubt_first(detect, card, browse, tmp_path):
    found = detect(card)
    page = browse(tmp_path / "out/index.html")

    def shown():
        return [x.partition(" · ")[0] for x in page.locator("#gallery .quiet").all_inner_texts()]

    best = {k: max(d["conf"] for d in x["detections"]) for k, x in found.items() if x["detections"]}
    assert page.locator("#totals b").all_inner_texts() == ["4", "1", "2"]
    assert shown() == sorted(best, key=best.get) and page.locator("#gallery rect").count() == 6
    for picture in page.locator("#gallery image").all():
        assert Image.open(tmp_path / "out" / picture.get_attribute("href")).size == (400, 300)
    species = found[ODD]["detections"][0]["classifications"][0][0]
    page.select_option("#show", species)
    assert shown() and set(shown()) == {
        k
        for k in best
        if any(d["classifications"][0][0] == species for d in found[k]["detections"])
    }
    page.select_option("#show", "failed")
    assert "not an image" in page.inner_text("#gallery")
    page.fill("#score", "1")
    assert page.locator("#totals b").all_inner_texts() == ["0", "5", "2"]
    page.fill("#score", page.get_attribute("#score", "min"))
    page.select_option("#show", "detected")
    page.locator("#gallery figure", has_text=ODD).locator("a").click()
    assert page.evaluate("document.images[0].naturalWidth") == 320


def test_no_output_holds_a_position(detect, photos, tmp_path):
    exif = Image.Exif()
    exif.get_ifd(0x8825)[27] = b"the den at 31.5 N"
    exif.get_ifd(0x8769)[0x9003] = "2021:05:01 04:30:09"
    Image.open(photos[0]).save(tmp_path / "a.jpg", exif=exif, comment="the den", xmp=b"the den")
    assert detect(tmp_path / "a.jpg", draw=True)["a.jpg"]["datetime"] == "2021-05-01 04:30:09"
    files = [file for file in (tmp_path / "out").rglob("*") if file.is_file()]
    assert sum(file.suffix == ".jpg" for file in files) == 2
    assert not any(b"the den" in file.read_bytes() for file in files)


def test_odd_files_never_stop_a_run(detect, photos, tmp_path):
    (card := tmp_path / "card").mkdir()
    names = [os.fsdecode(b"caf\xe9.jpg"), "two\nlines.jpg"]
    for name in names:
        shutil.copy(photos[0], card / name)
    (card / "link.jpg").symlink_to("nowhere")
    for name in ("pipe.jpg", "pipe.avi"):
        os.mkfifo(card / name)
    found = detect(card)
    assert [name for name, x in found.items() if "failure" not in x] == names and len(found) == 5
    assert (found["pipe.avi"]["frame_rate"], found["pipe.avi"]["frames_processed"]) == (-1, [])


def test_only_new_and_failed_files_are_done_again(detect, card, photos, monkeypatch):
    before, calls = detect(card), count_calls(monkeypatch)
    for name in ("new.jpg", "cut.jpg"):
        shutil.copy(photos[2], card / name)
    (card / "broken.jpg").unlink()
    after = detect(card)
    assert len(calls) == 2 and after["cut.jpg"]["detections"] and "broken.jpg" not in after
    assert after[ODD] == before[ODD]


def test_other_settings_are_never_mixed_in_and_lose_nothing(
    detect, card, trained, trained_cecs, monkeypatch
):
    first, calls = detect(card), count_calls(monkeypatch)
    assert not any(
        x["detections"] for x in detect(card, using=Detector.load(trained, min_score=1)).values()
    )
    assert detect(card, interval=0.5)["clip.MP4"]["frames_processed"] == [0, 5, 10]
    assert detect(card, using=Detector.load(trained_cecs)) != first
    calls.clear()
    assert detect(card) == first and not calls


KILLED_AT_THE_FOURTH = """
import os, signal
from tibet_d2.cli import main
from tibet_d2.inference.journal import Journal
add = Journal.add
def add_or_die(journal, *args):
    if sum(1 for _ in journal) == 3:
        os.kill(os.getpid(), signal.SIGKILL)
    add(journal, *args)
Journal.add = add_or_die
main()
"""


def test_a_killed_run_continues(detect, trained, photos, tmp_path, monkeypatch):
    args = "detect", photos[0].parent, "--model", trained, "--out", tmp_path / "out"
    assert subprocess.call([sys.executable, "-c", KILLED_AT_THE_FOURTH, *args]) == -signal.SIGKILL
    calls, found = count_calls(monkeypatch), detect(photos[0].parent)
    assert len(calls) == 7 and found == detect(photos[0].parent, tmp_path / "whole")


def test_two_processes_give_what_one_does(torchrun, detect, trained, card, photos, tmp_path):
    for i in range(30):  # more than one round
        shutil.copy(photos[i % 10], card / f"{i}.jpg")
    one, out = detect(card), tmp_path / "two"
    torchrun("-m", "tibet_d2", "detect", card, "--model", trained, "--out", out)
    assert json.loads((out / "detections.json").read_text())["images"] == list(one.values())
    for name in ("detections.csv", "prelabels.json"):
        assert (out / name).read_text() == (tmp_path / "out" / name).read_text()


def test_a_full_disk_is_no_failure_of_the_photo(detect, card, monkeypatch):
    def full(*_):
        raise OSError(28, "No space left on device")

    with monkeypatch.context() as patch, pytest.raises(OSError, match="No space"):
        patch.setattr("pathlib.Path.write_bytes", full)
        detect(card)
    assert detect(card)[ODD]["detections"]


@pytest.mark.parametrize(
    "name",
    [
        "detections.json",
        "detections.csv",
        "index.html",
        "prelabels.json",
        "progress.sqlite",
        "thumbnails/a.jpg",
    ],
)
def test_a_file_that_we_did_not_write_is_never_replaced(detect, photos, write, tmp_path, name):
    write(tmp_path / "out", {name: '{"info": {}}'})
    with pytest.raises(UserError, match=name.partition("/")[0]):
        detect(photos[0])
    assert (tmp_path / "out" / name).read_text() == '{"info": {}}'


@pytest.mark.parametrize("name", ["prelabels.json", "detections.json"])
@pytest.mark.parametrize("journal", [True, False])
def test_corrections_are_never_replaced(detect, photos, tmp_path, name, journal):
    detect(photos[0])
    if not journal:
        (tmp_path / "out/progress.sqlite").unlink()
    file = tmp_path / "out" / name
    file.write_text(file.read_text().replace("synthetic yak", "kiang"))
    with pytest.raises(UserError, match="edited since"):
        detect(photos[0])


@pytest.mark.parametrize("journal", [True, False])
def test_another_cards_results_are_not_replaced(detect, photos, tmp_path, journal):
    (card := tmp_path / "card").mkdir()

    def as_first_released():  # which wrote only detections.json
        for file in () if journal else (tmp_path / "out").glob("*"):
            if file.is_file() and file.name != "detections.json":
                file.unlink()

    for name in ("IMG_1.JPG", "IMG_2.JPG"):  # more photos of the same card are welcome
        shutil.copy(photos[0], card / name)
        detect(card)
        as_first_released()
    shutil.copy(photos[1], card / "IMG_1.JPG")
    for path in (card, card / "IMG_2.JPG"):
        with pytest.raises(UserError, match="results of other photos"):
            detect(path)


def test_a_journal_in_use_or_from_a_newer_release_is_refused(detect, photos, tmp_path):
    detect(photos[0])
    with open_journal(tmp_path / "out/progress.sqlite"), pytest.raises(UserError, match="using it"):
        detect(photos[0])
    with closing(sqlite3.connect(tmp_path / "out/progress.sqlite")) as database:
        database.execute("PRAGMA user_version = 2")
    with pytest.raises(UserError, match="newer"):
        detect(photos[0])


@pytest.mark.parametrize(
    ("name", "container", "codec"),
    [
        ("a.MKV", "matroska", "mpeg4"),
        ("a.MTS", "mpegts", "mpeg2video"),
        ("a.WMV", "asf", "wmv2"),
        ("a.TLV", "avi", "mpeg4"),
        ("a.MOD", "mpeg", "mpeg2video"),
        ("FILE0001.CHK", "flv", "flv"),
    ],
)
def test_any_video_that_decodes_is_read(detect, tmp_path, name, container, codec):
    (card := tmp_path / "card").mkdir()
    with av.open(card / name, "w", container) as output:
        stream = output.add_stream(codec, 25, width=64, height=48)
        for _ in range(30):
            output.mux(stream.encode(av.VideoFrame.from_image(Image.new("RGB", (64, 48), "gray"))))
        output.mux(stream.encode())
    assert detect(card)[name]["frames_processed"] == [0, 25]


def test_other_formats_are_read_or_named(detect, photos, write, tmp_path, capsys):
    image = Image.open(photos[0])
    files = dict.fromkeys(("a.heic", "b.png", "c.jpg"), image) | {
        "no suffix": photos[0].read_bytes()
    }
    files |= {"wide.png": Image.new("RGB", (20000, 1)), "tall.jpg": Image.new("RGB", (1, 9000))}
    card = write(tmp_path / "card", files | {"raw.CR2": b"II*", "sound.WAV": b"RIFF", "a.txt": ""})
    image.save(card / "animated.gif", append_images=[image.rotate(180)], duration=1000)
    entries, messages = detect(card, draw=True), capsys.readouterr().err
    assert set(entries) == {*files, "animated.gif"} and not any(
        "failure" in x for x in entries.values()
    )
    assert "raw.CR2" in messages and "sound.WAV" in messages and "a.txt" not in messages
    assert len(entries["animated.gif"]["frames_processed"]) == 2

    # Timelapse drops any file but a JPEG that has no frame rate.
    assert "frame_rate" not in entries["c.jpg"] and entries["b.png"]["frame_rate"] > 0
    assert {x["frame_number"] for x in entries["b.png"]["detections"]} == {0}
    assert len(COCO(tmp_path / "out/prelabels.json").imgs) == len(files)


def test_a_thin_image_has_a_bounded_input(detect, trained_cecs, write, tmp_path):
    card = write(tmp_path / "card", {"a.png": Image.new("RGB", (60000, 1))})
    assert "failure" not in detect(card, using=Detector.load(trained_cecs))["a.png"]
    assert fitted_size(60000, 1, 896, True) == (7168, 128)


def test_symlink_loops_cost_only_the_links(photos, write, tmp_path):
    write(
        tmp_path, dict.fromkeys(("card/a/1.jpg", "card/b/1.jpg", "other card/1.jpg", "disk/1.jpg"))
    )
    links = {"a/self": "self", "a/to b": "../b", "b/to a": "../a", "up": "..", "x": "../disk"}
    for name, target in (links | {"y": "../disk"}).items():
        (tmp_path / "card" / name).symlink_to(target)
    media = find_media(tmp_path / "card")
    assert (media.names, media.closed) == (["a/1.jpg", "b/1.jpg", "x/1.jpg"], {})


def test_renamed_deleted_and_edited_files_cost_no_other_inference(
    detect, card, photos, monkeypatch, tmp_path
):
    before, calls = detect(card, draw=True), count_calls(monkeypatch)
    (card / "cam 1").rename(card / "ridge")
    (card / "clip.MP4").rename(tmp_path / "clip.MP4")
    swap = (card / "empty.jpg").rename(tmp_path / "swap")
    (card / "雪/IMG.JPG").rename(card / "empty.jpg")
    swap.rename(card / "雪/IMG.JPG")
    after = detect(card)
    assert not calls and set(after) == set(before) - {"clip.MP4", "cam 1/IMG.JPG"} | {
        "ridge/IMG.JPG"
    }
    for old, new in (("cam 1/IMG.JPG", "ridge/IMG.JPG"), ("雪/IMG.JPG", "empty.jpg")):
        assert after[new] == before[old] | {"file": new}
    assert not (tmp_path / "out/drawn/cam 1/IMG.JPG.jpg").exists()

    (tmp_path / "clip.MP4").rename(card / "clip.MP4")
    shutil.copy(photos[9], card / ODD)
    after = detect(card)
    assert (
        len(calls) == 1 and after["clip.MP4"] == before["clip.MP4"] and not after[ODD]["detections"]
    )


def test_a_part_of_the_card_does_not_replace_the_whole(detect, card):
    detect(card)
    with pytest.raises(UserError, match="other photos too"):
        detect(card / "雪")


@pytest.mark.parametrize("is_link", [True, False])
def test_a_card_that_is_not_mounted_is_not_taken_for_deleted(detect, photos, tmp_path, is_link):
    shutil.copytree(photos[0].parent, tmp_path / "survey/cam1")
    mount = shutil.copytree(photos[0].parent, tmp_path / ("disk" if is_link else "survey/cam2"))
    if is_link:
        (tmp_path / "survey/cam2").symlink_to(mount)
    detect(tmp_path / "survey")
    shutil.rmtree(mount)
    if not is_link:
        mount.mkdir()
    with pytest.raises(UserError, match="cam2: can no longer be read"):
        detect(tmp_path / "survey")


def read_outputs(directory):
    return {x.name: x.read_bytes() for x in directory.glob("*.*") if x.suffix != ".sqlite"}


@pytest.mark.parametrize("failure", ["unmounted", "I/O error"])
def test_a_card_that_vanishes_replaces_no_output(detect, card, tmp_path, monkeypatch, failure):
    expected = detect(card)
    before, predict = read_outputs(tmp_path / "out"), Detector.predict

    def raise_io_error(path):
        raise OSError(5, "Input/output error")

    with monkeypatch.context() as patch:

        def predict_and_vanish(*args):
            if failure == "I/O error":
                patch.setattr(images, "check_file", raise_io_error)
            elif card.exists():
                card.rename(tmp_path / "away")
            return predict(*args)

        patch.setattr(Detector, "predict", predict_and_vanish)
        with pytest.raises(UserError, match="can no longer be read"):
            detect(card, interval=2)
    assert read_outputs(tmp_path / "out") == before
    if failure == "unmounted":
        (tmp_path / "away").rename(card)
    assert detect(card) == expected


@pytest.mark.parametrize("damage", ["header", "truncated", "page", "entry"])
def test_a_damaged_journal_is_rebuilt_from_the_results(
    detect, card, photos, tmp_path, monkeypatch, damage
):
    Image.open(photos[0]).save(card / "a.png")
    expected, calls = detect(card), count_calls(monkeypatch)
    content = (file := tmp_path / "out/progress.sqlite").read_bytes()
    damaged = {
        "header": b"x" * 100 + content[100:],
        "truncated": content[:5000],
        "page": content[:4096] + b"x" * 4096 + content[8192:],
        "entry": content.replace(b'"width":', b'"width"?'),
    }
    file.write_bytes(damaged[damage])
    (card / expected.pop("empty.jpg")["file"]).unlink()
    assert detect(card) == expected and not calls
    assert file.with_suffix(".sqlite.damaged").exists()
