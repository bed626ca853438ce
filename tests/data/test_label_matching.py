"""A label goes only to the image that it names, whichever tool exported it."""

import json
import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from tibet_d2.data.check import check
from tibet_d2.data.discover import find_splits, training_splits
from tibet_d2.data.readers.records import Box, rotate_box
from tibet_d2.errors import UserError

YOLO_LINE = "0 0.25 0.5 0.3 0.4\n"
CORNERS = [20, 30, 80, 70]
CLASSES = {"classes.txt": "yak"}
YAML = {"data.yaml": "train: images\nnames: [yak]"}


def build_coco(names, annotation=(), **top_level):
    box = {"category_id": 1, "bbox": [20, 30, 60, 40]} | dict(annotation)
    return {
        "images": [
            {"id": i, "file_name": x, "width": 200, "height": 100} for i, x in enumerate(names)
        ],
        "categories": [{"id": 1, "name": "yak"}],
        "annotations": [box | {"image_id": i} for i in range(len(names))],
    } | top_level


def build_voc(file_name, extra=""):
    box = "<xmin>21</xmin><ymin>31</ymin><xmax>80</xmax><ymax>70</ymax>"
    animal = f"<object><name>yak</name><bndbox>{box}</bndbox>{extra}</object>"
    return f"<annotation><filename>{file_name}</filename>{animal}</annotation>"


def read_boxes(directory):
    images = training_splits(directory)[0].photos
    return {x.path.relative_to(directory).as_posix(): x.boxes.round(3).tolist() for x in images}


@pytest.mark.parametrize(
    ("named", "present"),
    [
        ("cam1", "cam2"),
        ("north", "south"),
        ("D:/survey/north", "images/south"),
        ("north/cam1", "south/cam1"),
        ("north", "south/images"),
        ("north/images", "south"),
        ("north/DCIM/100RECNX", "south/DCIM/100RECNX"),
        ("north/images", "south/images"),
        ("/home/a/cam1/images", "cam2"),
    ],
)
def test_coco_labels_of_another_camera_are_missing_images(tmp_path, write, named, present):
    write(tmp_path, {"labels.json": build_coco([f"{named}/1.jpg"]), f"{present}/1.jpg": None})
    assert ("missing photo", True) in [(x["kind"], x["error"]) for x in check(tmp_path)["problems"]]


@pytest.mark.parametrize(
    ("named", "present"),
    [
        ("/home/a/photos", "any/directory"),
        ("D:/survey/cam1", "images/cam1"),
        ("D:/survey/cam1", "cam1"),
        ("cam1", "2021/cam1"),
        ("/home/a", "raw"),
    ],
)
def test_coco_labels_follow_a_moved_directory(tmp_path, write, named, present):
    write(tmp_path, {"labels.json": build_coco([f"{named}/1.jpg"]), f"{present}/1.jpg": None})
    assert read_boxes(tmp_path) == {f"{present}/1.jpg": [CORNERS]}


@pytest.mark.parametrize(
    ("label_directory", "image_directory"),
    [
        ("labels/cam1", "images/cam2"),
        ("labels/north", "images/south"),
        ("labels/north", "south"),
        ("north/labels", "south/images"),
        ("cam1", "cam2"),
        ("north", "south"),
    ],
)
@pytest.mark.parametrize("label", [("1.txt", YOLO_LINE), ("1.xml", build_voc("1.jpg"))])
def test_label_files_of_another_camera_are_an_error(
    tmp_path, write, label_directory, image_directory, label
):
    files = {f"{label_directory}/{label[0]}": label[1], f"{image_directory}/1.jpg": None}
    with pytest.raises(UserError, match="matches no image"):
        training_splits(write(tmp_path, CLASSES | files))


@pytest.mark.parametrize("index", [CLASSES, YAML])
@pytest.mark.parametrize(
    ("label", "image"),
    [("labels/IMG_2.txt", "images/IMG_0002.jpg"), ("labels/north/2.txt", "images/south/2.jpg")],
)
def test_an_orphan_is_an_error_only_beside_an_unlabeled_image(tmp_path, write, index, label, image):
    write(tmp_path, index | {"images/1.jpg": None, "labels/1.txt": YOLO_LINE, label: YOLO_LINE})
    assert read_boxes(tmp_path) == {"images/1.jpg": [CORNERS]}
    with pytest.raises(UserError, match=f"{label}: matches no image.*{image}"):
        training_splits(write(tmp_path, {image: None}))


@pytest.mark.parametrize("directory", ["labels/yolo", "my boxes", "project-1/labels", "checked"])
def test_labels_may_lie_in_a_directory_that_names_no_camera(tmp_path, write, directory):
    write(tmp_path, CLASSES | {f"{directory}/1.txt": YOLO_LINE, "images/north/1.jpg": None})
    assert read_boxes(tmp_path) == {"images/north/1.jpg": [CORNERS]}


@pytest.mark.parametrize("directory", ["labels/north", "labels/val"])
def test_a_listed_images_misplaced_label_is_an_error(tmp_path, write, directory):
    files = {"images/1.jpg": None, "labels/1.txt": YOLO_LINE, "images/south/2.jpg": None}
    files["data.yaml"] = "train: [images/1.jpg, images/south/2.jpg]\nnames: [yak]"
    with pytest.raises(UserError, match="matches no image"):
        training_splits(write(tmp_path, files | {f"{directory}/2.txt": YOLO_LINE}))


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"obj.names": "yak\nwolf", "obj.data": "classes = 3"}, "`classes` is 3"),
        ({"classes.txt": "yak\N{FULLWIDTH COMMA}kiang\nwolf"}, "full-width comma"),
    ],
)
def test_a_class_list_that_would_shift_the_classes_is_an_error(tmp_path, write, files, message):
    with pytest.raises(UserError, match=message):
        find_splits(write(tmp_path, files | {"1.jpg": None, "1.txt": YOLO_LINE}))


def test_notes_and_other_splits_labels_are_not_orphans(tmp_path, write):
    files = dict.fromkeys(f"images/{i}.jpg" for i in range(3)) | {
        "data.yaml": "train: [images/0.jpg, images/1.jpg]\nval: images/2.jpg\nnames: [yak]",
        "labels/0.txt": YOLO_LINE,
        "labels/2.txt": YOLO_LINE,
        "labels/deleted.txt": "",
        "images/camera log.txt": "2021 battery low",
    }
    assert read_boxes(write(tmp_path, files)) == {"images/0.jpg": [CORNERS], "images/1.jpg": []}


@pytest.mark.parametrize(
    ("exported", "original"),
    [
        ("0a1b2c3d-IMG_1", "IMG_1"),
        ("12345678-IMG_1", "IMG_1"),
        ("ffeeddcc__0a1b2c3d-IMG_1", "IMG_1"),
        ("0a1b2c3d-IMG_1_2", "IMG 1 (2)"),
        ("IMG%201", "IMG 1"),
        ("0a1b2c3d-%E9%9B%AA%E8%B1%B9", "雪豹"),
        ("50%25", "50%25"),
    ],
)
@pytest.mark.parametrize("form", ["yolo", "voc", "coco"])
def test_label_studio_names_lead_to_the_original_image(tmp_path, write, exported, original, form):
    labels = {
        "yolo": CLASSES | {f"labels/{exported}.txt": YOLO_LINE, "notes.json": {"categories": []}},
        "voc": {f"Annotations/{exported}.xml": build_voc(f"{exported}.jpg")},
        "coco": {"result.json": build_coco([f"../../media/upload/3/{exported}.jpg"])},
    }
    write(tmp_path, labels[form] | {f"images/{original}.jpg": None})
    assert read_boxes(tmp_path) == {f"images/{original}.jpg": [CORNERS]}


def test_a_local_storage_url_keeps_its_directory(tmp_path, write):
    labels = build_coco(["/data/local-files/?d=my%20survey%5Ccam2%5C1.jpg"])
    write(tmp_path, {"result.json": labels, "cam1/1.jpg": None, "cam2/1.jpg": None})
    assert read_boxes(tmp_path) == {"cam2/1.jpg": [CORNERS]}


@pytest.mark.parametrize(
    "files",
    [
        {"labels/0a1b2c3d-1.txt": YOLO_LINE, "labels/4e5f6a7b-1.txt": YOLO_LINE, "1.jpg": None},
        {"labels/0a1b2c3d-1.txt": YOLO_LINE, "4e5f6a7b-1.jpg": None},
        {"labels/20210314-1.txt": YOLO_LINE, "1.jpg": None},
    ],
)
def test_a_prefix_that_distinguishes_files_is_not_dropped(tmp_path, write, files):
    with pytest.raises(UserError, match=r"could go with|matches no image"):
        training_splits(write(tmp_path, CLASSES | files))


@pytest.mark.parametrize("stated_size", [(200, 100), (100, 200)])
def test_label_studio_boxes_are_upright(tmp_path, write, stated_size):
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.new("RGB", (200, 100)).save(tmp_path / "a.jpg", exif=exif)
    labels = build_coco(["a.jpg"], info={"contributor": "Label Studio"})
    width, height = labels["images"][0]["width"], labels["images"][0]["height"] = stated_size
    polygon = {
        "bbox": [0.1 * width, 0.5 * height, 0.2 * width, 0.25 * height],
        "segmentation": [[1]],
    }
    labels["annotations"].append(labels["annotations"][0] | polygon)
    write(tmp_path, {"result.json": labels})
    assert read_boxes(tmp_path) == {"a.jpg": [CORNERS, [10, 100, 30, 150]]}


@given(st.floats(-360, 360))
def test_a_rotated_box_bounds_its_rotated_corners(degrees):
    corners = np.array([-30 - 20j, 30 - 20j, 30 + 20j, -30 + 20j])
    points = 50 + 50j + corners * np.exp(1j * math.radians(degrees))
    expected = points.real.min(), points.imag.min(), points.real.max(), points.imag.max()
    assert rotate_box(Box(0, *CORNERS), degrees)[1:5] == pytest.approx(expected, abs=1e-5)


CVAT_ROTATION = (
    "<attributes><attribute><name>rotation</name><value>90.0</value></attribute></attributes>"
)
MASK = {"iscrowd": 1, "segmentation": {"counts": [1], "size": [100, 200]}}


@pytest.mark.parametrize(
    ("labels", "expected"),
    [
        ({"a.json": build_coco(["a.jpg"], {"attributes": {"rotation": 90.0}})}, [30, 20, 70, 80]),
        ({"a.xml": build_voc("a.jpg", CVAT_ROTATION)}, [30, 20, 70, 80]),
        ({"a.json": build_coco(["a.jpg"], MASK | {"attributes": {"rotation": 90.0}})}, CORNERS),
    ],
)
def test_cvat_rotation_applies_to_rectangles(tmp_path, write, labels, expected):
    assert read_boxes(write(tmp_path, labels | {"a.jpg": None})) == {"a.jpg": [expected]}


@pytest.mark.parametrize(
    ("extra", "counts"),
    [
        ({"attributes": {"occluded": False}}, (1, 0)),
        ({"attributes": {"occluded": False, "iscrowd": True}}, (0, 1)),
        ({}, (0, 1)),
    ],
)
def test_a_cvat_mask_is_an_animal_and_a_coco_crowd_is_not(tmp_path, write, extra, counts):
    write(tmp_path, {"a.json": build_coco(["a.jpg"], MASK | extra), "a.jpg": None})
    summary = check(tmp_path)["splits"]["train"]
    assert (summary["boxes"], summary["crowd_regions"]) == counts


def test_a_cvat_subset_outside_the_splits_is_reported_or_used(tmp_path, write):
    files = {f"{x}.txt": f"data/images/{x}/1.jpg" for x in ("Train", "winter")}
    for subset in ("Train", "winter"):
        files |= {f"images/{subset}/1.jpg": None, f"labels/{subset}/1.txt": YOLO_LINE}
    text = "names: {0: yak}\npath: .\nwinter: winter.txt\n"
    write(tmp_path, files | {"data.yaml": text + "Train: Train.txt"})
    (problem,) = check(tmp_path)["problems"]
    assert problem["kind"] == "unused labels" and "`winter`, of 1 image" in problem["cause"]
    assert read_boxes(write(tmp_path, {"data.yaml": text})) == {"images/winter/1.jpg": [CORNERS]}


@pytest.mark.parametrize(
    ("names", "message"),
    [
        ("nc: 2\nnames: [background, yak, kiang]", "`nc` is 2, but `names` has 3"),
        ("nc: 3\nnames: [yak, kiang]", "`nc` is 3, but `names` has 2"),
        ("names: [yak\N{FULLWIDTH COMMA}kiang, wolf]", "full-width comma"),
    ],
)
def test_names_that_would_shift_the_classes_are_an_error(tmp_path, write, names, message):
    with pytest.raises(UserError, match=message):
        find_splits(write(tmp_path, {"data.yaml": f"train: images\n{names}", "images/1.jpg": None}))


@pytest.mark.parametrize("name", ["empty", "Blank", "false_trigger"])
def test_a_yolo_class_named_empty_marks_an_empty_frame(tmp_path, write, name):
    files = {"1.txt": "0 0.5 0.5 1 1", "2.txt": "1" + YOLO_LINE[1:], "1.jpg": None, "2.jpg": None}
    write(tmp_path, files | {"classes.txt": f"{name}\nyak"})
    assert training_splits(tmp_path)[0].species == ["yak"]
    assert read_boxes(tmp_path) == {"1.jpg": [], "2.jpg": [CORNERS]}


@pytest.mark.parametrize(
    ("encoding", "names"),
    [
        ("utf-16", ["雪豹", "yak"]),
        ("utf-16-be", ["snow leopard", "yak"]),
        ("utf-8-sig", ["zèbre", "yak"]),
        ("cp1252", ["Rothirsch", "Eichhörnchen", "Waschbär"]),
        ("cp1250", ["żubr", "łoś", "niedźwiedź"]),
        ("cp1251", ["волк", "медведь"]),
        ("cp1252", ["lièvre", "blaireau"]),
        ("cp950", ["山羌", "水鹿", "黑熊"]),
        ("gbk", ["雪豹", "牦牛", "藏羚羊"]),
        ("cp932", ["ニホンジカ", "イノシシ"]),
    ],
)
@pytest.mark.parametrize("form", ["classes", "yaml", "voc", "coco"])
def test_windows_encodings_give_the_same_species(tmp_path, write, encoding, names, form):
    lines = "".join(f"{i}{YOLO_LINE[1:]}" for i in range(len(names)))
    coco = build_coco(["a.jpg"], categories=[{"id": i, "name": x} for i, x in enumerate(names)])
    animal = build_voc("a.jpg").partition("</filename>")[2].removesuffix("</annotation>")
    texts = {
        "classes": {"classes.txt": "\r\n".join(names), "a.txt": lines},
        "yaml": {"data.yaml": f"train: .\r\nnames: [{', '.join(names)}]", "a.txt": lines},
        "voc": {
            "a.xml": f"<annotation>{''.join(animal.replace('yak', x) for x in names)}</annotation>"
        },
        "coco": {"a.json": json.dumps(coco, ensure_ascii=False)},
    }
    write(tmp_path, {name: x.encode(encoding) for name, x in texts[form].items()} | {"a.jpg": None})
    assert sorted(training_splits(tmp_path)[0].species) == sorted(names)


def test_words_that_fit_two_code_pages_are_an_error(tmp_path, write):
    files = {"classes.txt": "雪豹\n藏狐\n狼".encode("gbk"), "a.txt": YOLO_LINE, "a.jpg": None}
    with pytest.raises(UserError, match="Chinese or a Korean code page"):
        find_splits(write(tmp_path, files))
