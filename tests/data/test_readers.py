import json

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from PIL import Image, ImageOps

from tibet_d2.data.discover import evaluation_split, find_splits, training_splits
from tibet_d2.data.export import MODEL_LABELLED
from tibet_d2.errors import UserError

YAML = "train: train/images\nnames: [yak, wolf]\n"
WOLF = "1 0.25 0.5 0.3 0.4\n"


def yolo(labels=WOLF, yaml=YAML, label="train/labels/a (1).txt"):
    photos = {"train/images/a (1).JPG": None, "train/images/b.png": None}
    return {"data.yaml": yaml, label: labels, **photos}


def coco(annotation=(), image=(), categories=((7, "wolf"), (3, "yak")), more=()):
    return {
        "images": [
            {"id": 1, "file_name": "a.jpg", "width": 200, "height": 100, **dict(image)},
            {"id": 2, "file_name": "b.jpg"},
        ],
        "categories": [{"id": id, "name": name} for id, name in categories],
        "annotations": [
            {
                "id": 0,
                "image_id": 1,
                "category_id": 7,
                "bbox": [20, 30, 60, 40],
                **dict(annotation),
            },
            *more,
        ],
    }


def flat_coco(content):
    return {"labels.json": content, "a.jpg": None, "b.jpg": None}


def voc(animals=(("wolf", 21, 31, 80, 70),), size=(200, 100), file="stale.jpg", more=""):
    objects = "".join(
        f"<object><name>{name}</name>{more}<bndbox><xmin>{left}</xmin><ymin>{top}</ymin>"
        f"<xmax>{right}</xmax><ymax>{bottom}</ymax></bndbox></object>"
        for name, left, top, right, bottom in animals
    )
    size = f"<size><width>{size[0]}</width><height>{size[1]}</height></size>"
    return f"<annotation><filename>{file}</filename>{size}{objects}</annotation>"


def flat_voc(text):
    return {"a.xml": text, "b.xml": voc([]), "a.jpg": None, "b.jpg": None}


def assert_one_wolf_and_an_empty_frame(data):
    split = training_splits(data)[0]
    wolf, empty = split.photos
    assert [split.species[i] for i in wolf.classes] == split.boxed_species() == ["wolf"]
    np.testing.assert_allclose(wolf.boxes, [[20, 30, 80, 70]])
    assert (wolf.width, wolf.height, len(empty.boxes)) == (200, 100, 0)


NAMES = "yak\nwolf\n"
PART = "<part><name>head</name><bndbox><xmin>1</xmin><xmax>2</xmax></bndbox></part>"
SAVED = [
    yolo(),
    yolo("\ufeff1\t0.25  0.5 0.3 0.4 \r\n\r\n"),
    yolo(WOLF.encode("utf-16")),
    yolo("1.0 2.5e-1 .5 0.3 0.4"),
    yolo("1 0.1 0.3 0.4 0.3 0.2 0.7"),
    yolo("1 0.25 0.5 0.3 0.4 0.93"),
    yolo(yaml="train: ../train/images\nval:\nnames: {1: wolf, 0: yak}"),
    yolo(yaml="path: /another/machine\ntrain: [train\\images]\nnames: [no, wolf]"),
    yolo(yaml="train: C:\\herd\\train\\images\nnames: [wolf, Wolf]"),
    yolo(label="train/labels/A (1).TXT"),
    yolo(label="train/images/a (1).txt"),
    yolo(label="my boxes/a (1).jpg.txt"),
    yolo() | {"runs/predict/labels/b.txt": WOLF, "train/images/._a.jpg": "", "Thumbs.db": ""},
    yolo(yaml="train: t.txt\nnames: [yak, wolf]")
    | {"t.txt": "/old/train/images/a (1).JPG\r\n/old/train/images/b.png"},
    {f"unzipped/{name}": content for name, content in yolo().items()},
    {"classes.txt": NAMES, "a.txt": WOLF, "a.jpg": None, "b.jpg": None, "README.txt": "Hello"},
    {"classes.txt": NAMES, "labels/a.txt": WOLF, "images/a.jpg": None, "images/b.jpg": None}
    | {"notes.json": {"categories": []}, "__MACOSX/images/c.jpg": ""},
    {"obj.names": NAMES, "train.txt": "data/obj_train_data/a.jpg\ndata/obj_train_data/b.jpg"}
    | {f"obj_train_data/{k}": v for k, v in {"a.txt": WOLF, "a.jpg": None, "b.jpg": None}.items()},
    {"_darknet.labels": NAMES, "boxes/cam1/1.txt": WOLF, "boxes/cam2/1.txt": ""}
    | {"pics/cam1/1.jpg": None, "pics/cam2/1.jpg": None},
    {
        "classes.txt": NAMES,
        "cam/b.txt": "",
        "labels/a.txt": WOLF,
        "cam/a.jpg": None,
        "cam/b.jpg": None,
    }
    | {"notes.xml": "", "runs/labels/b.txt": WOLF},
    {"classes.txt": NAMES, "test.txt": WOLF, "test.jpg": None, "x.jpg": None},
    yolo(yaml=f"{YAML}val: ../valid/images\nroboflow: {{}}"),
    flat_voc(voc()) | {"prelabels.json": {"info": MODEL_LABELLED} | coco({"category_id": 3})},
    flat_coco(coco()),
    flat_coco(coco({"image_id": "1", "category_id": "7", "segmentation": [[]]})),
    flat_coco(coco({"bbox": [40, 60, 120, 80]}, {"width": 400, "height": 200})),
    flat_coco(coco({"bbox": None, "bbox_relative": [0.1, 0.3, 0.3, 0.4]})),
    flat_coco(coco(image={"file_name": ".\\A.JPG", "width": None})),
    flat_coco(coco(categories=[(0, "wolf"), (7, "wolf")])),
    flat_coco(coco(categories=[(0, "empty"), (7, "wolf")])),
    flat_coco(
        coco(categories=[(0, "Empty"), (7, "wolf")], more=[{"image_id": 2, "category_id": 0}])
    ),
    flat_coco(coco(more=[{"image_id": 1, "category_id": 7}])),
    flat_coco("\ufeff" + json.dumps(coco())) | {"settings.json": {}, "test_scores.json": []},
    {
        "labels.json": json.dumps(coco())
        .replace('name": "a.', 'name": "D:/x/a.')
        .replace('"b.', '"D:/x/b.')
    }
    | {"data/a.jpg": None, "data/b.jpg": None},
    {"export/v1/labels.json": coco(), "photos/2021/a.jpg": None, "photos/2021/b.jpg": None},
    flat_voc(voc()),
    flat_voc("\ufeff" + voc([(" wolf\n", "80.0", 70, 21, 31)], (0, 0), more=PART)),
    flat_voc(voc([("wolf", 41, 61, 160, 140)], (400, 200))) | {"a.jpg.aux.xml": "<PAMDataset/>"},
    {"Annotations/a.xml": voc(), "Annotations/b.xml": voc([]), "ImageSets/Main/train.txt": "a\nb\n"}
    | {"JPEGImages/a.jpg": None, "JPEGImages/b.jpg": None, "SegmentationClass/a.png": None},
    {"1.xml": voc(file="a.jpg"), "2.xml": voc([], file="b.jpg"), "x/a.jpg": None, "x/b.jpg": None},
    flat_voc(voc()) | {"not yet labelled.jpg": None},
]


@pytest.mark.parametrize("files", SAVED)
def test_labels_as_tools_and_people_save_them(tmp_path, write, files):
    write(tmp_path, files)
    before = sorted(tmp_path.rglob("*"))
    assert_one_wolf_and_an_empty_frame(tmp_path)
    assert sorted(tmp_path.rglob("*")) == before


CORNERS = [{"image_id": 1, "category_id": 7, "bbox": [120, 60, 190, 90]}] * 3


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        (yolo("1 50 50 60 40"), r"a \(1\).txt: line 1: .*from 0 to 1"),
        (yolo("1 0,25 0,5 0,3 0,4"), "line 1"),
        (yolo("1 nan 0.5 0.3 0.4"), "line 1"),
        (yolo("\n2 0.25 0.5 0.3 0.4"), "line 2: class 2"),
        (yolo("1 0.25 0.5 0 0.4"), "no area"),
        (yolo("x\ny\n"), "lists all 2 errors"),
        (yolo(yaml="train: photos\nnames: [yak]"), "photos does not exist"),
        (yolo(yaml="train: train/images"), "names"),
        (yolo(label="elsewhere/c.txt"), "label file"),
        (yolo() | {"train/images/b.png": "text"}, r"b\.png: cannot be read"),
        ({"a.txt": WOLF, "a.jpg": None}, "classes.txt"),
        ({"a.txt": WOLF, "a.jpg": None, "classes.txt": "yak\n\nwolf"}, "blank"),
        ({"a.txt": WOLF, "a.jpg": None, "b.xml": voc(), "b.jpg": None}, "Save them all in one"),
        (yolo() | {"train/images/cam/c.jpg": None, "train/labels/c.txt": WOLF}, "matches no image"),
        (
            {f"images/cam{i}/1.jpg": None for i in (1, 2)}
            | {"labels/cam1/1.txt": WOLF, "labels/cam3/1.txt": WOLF, "classes.txt": NAMES},
            "cam3/1.txt: matches no image",
        ),
        (flat_coco([]), "export them again"),
        (
            {"classes.txt": NAMES, "labels/1.txt": WOLF, "a/1.jpg": None, "b/1.jpg": None},
            "could go with",
        ),
        (flat_coco(coco({"image_id": 9})), r"labels\.json.*image 9"),
        (flat_coco(coco({"category_id": 9})), "category 9"),
        (flat_coco(coco({"bbox": [1, 2, 3]})), "annotation 1: its box"),
        (flat_coco(coco({"bbox": [300, 0, 10, 10]})), "no area"),
        (flat_coco(coco({"bbox": [float("nan"), 0, 10, 10]})), "no area"),
        (flat_coco(coco({"bbox": [0.1, 0.3, 0.3, 0.4]})), "fractions"),
        (flat_coco(coco(more=CORNERS)), "two corners"),
        (flat_coco(coco(image={"id": 2})), "same id"),
        (flat_coco(coco(image={"file_name": "b.jpg"})), "are both"),
        (flat_coco(coco(image={"file_name": "c.jpg"})), "cannot find c.jpg"),
        (flat_coco(coco(image={"file_name": "cam2/a.jpg"})), "cannot find cam2/a.jpg"),
        ({"train/x.json": coco(), "train/b.jpg": None, "valid/a.jpg": None}, "cannot find a.jpg"),
        (flat_coco(coco(image={"width": 100, "height": 200})), "EXIF"),
        (flat_coco({"images": []}), "'categories' is missing"),
        (flat_coco("{"), "not valid JSON"),
        (flat_coco(coco()) | {"val.json": ""}, r"val\.json: not valid JSON"),
        (flat_voc(voc()[:-9]), r"a\.xml: not Pascal VOC"),
        (flat_voc(voc([("wolf", "21,5", 31, 80, 70)])), "<xmin> must be a number"),
        ({"a.jpg": None}, "holds no labels"),
    ],
)
def test_mistakes_are_named(tmp_path, write, files, cause):
    with pytest.raises(UserError, match=cause):
        training_splits(write(tmp_path, files))


@pytest.mark.parametrize(
    ("labels", "photos"),
    [
        ("train/_annotations.coco.json", "train"),
        ("annotations/instances_train2017.json", "train2017"),
        ("annotations/instances_default.json", "images/default"),
        ("annotations/train.json", "images"),
        ("train.json", "images/train"),
    ],
)
def test_coco_layouts(tmp_path, write, labels, photos):
    write(tmp_path, {labels: coco(), f"{photos}/a.jpg": None, f"{photos}/b.jpg": None})
    assert_one_wolf_and_an_empty_frame(tmp_path)
    assert_one_wolf_and_an_empty_frame(tmp_path / labels)


@pytest.mark.parametrize(
    "files",
    [
        {"train/a.xml": voc(), "train/a.jpg": None, "valid/b.xml": voc(), "valid/b.jpg": None},
        {"xml/train/a.xml": voc(), "xml/val/b.xml": voc(), "a.jpg": None, "b.jpg": None},
        flat_voc(voc()) | {"b.xml": voc(), "sets/train.txt": "a", "sets/val.txt": "b.jpg"},
        {"train/classes.txt": NAMES, "train/a.txt": WOLF, "train/a.jpg": None}
        | {"val/classes.txt": "wolf\nyak", "val/b.txt": "0" + WOLF[1:], "val/b.jpg": None},
    ],
)
def test_splits_come_from_folders_or_lists(tmp_path, write, files):
    splits = training_splits(write(tmp_path, files))
    assert [[p.path.name for p in x.photos] for x in splits] == [["a.jpg"], ["b.jpg"]]
    assert [x.boxed_species() for x in splits] == [["wolf"], ["wolf"]]


def test_a_deleted_photos_labels_do_not_go_to_its_namesake(tmp_path, write):
    files = {"cam1/1.txt": WOLF, "cam1/2.txt": WOLF, "cam1/2.jpg": None, "cam2/1.jpg": None}
    split = find_splits(write(tmp_path, files | {"classes.txt": NAMES}))["train"]()
    assert [(p.site, len(p.boxes)) for p in split.photos] == [("cam1", 1), ("cam2", 0)]
    assert [(p.kind, p.file.name) for p in split.problems if p.error] == [
        ("missing photo", "1.txt")
    ]


@pytest.mark.parametrize(
    "files",
    [
        flat_coco(coco({"bbox": None})),
        flat_coco(coco({"iscrowd": 1})),
        flat_coco(coco(image={"corrupt": True})),
        flat_coco(coco(more=[{"image_id": 1, "category_id": 3}])),
        flat_coco(coco({"image_id": 2, "category_id": 0}, categories=[(0, "empty"), (7, "wolf")])),
        flat_voc(voc(more="<difficult>1</difficult>")),
        flat_voc("<annotation><object><name>wolf</name></object></annotation>"),
    ],
)
def test_only_a_frame_known_to_be_empty_is_a_negative(tmp_path, write, files):
    split = training_splits(write(tmp_path, files))[0]
    assert [photo.path.name for photo in split.for_training(["wolf"])] == ["b.jpg"]


def test_labels_that_are_not_used_are_named(tmp_path, write, capsys):
    training_splits(write(tmp_path, flat_coco(coco()) | {"cam2/annotations/more.json": coco()}))
    assert "more.json: these labels are not used" in capsys.readouterr().err


def test_left_out_frames_are_counted(tmp_path, write, capsys):
    training_splits(write(tmp_path, flat_coco(coco({"bbox": []}))))
    assert "1 photo(s) left out: a species but no box" in capsys.readouterr().err


@pytest.mark.parametrize("as_stored", [False, True])
def test_boxes_follow_pixels_under_every_exif_orientation(tmp_path, write, as_stored):
    files, expected = {}, []
    for orientation in range(1, 9):
        stored = Image.new("L", (200, 100))
        stored.paste(255, (20, 10, 80, 40))
        stored.getexif()[0x0112] = orientation
        stored.save(tmp_path / f"{orientation}.png", exif=stored.getexif())
        upright = ImageOps.exif_transpose(stored)
        left, top, right, bottom = (seen := stored if as_stored else upright).getbbox()
        files[f"{orientation}.xml"] = voc([("wolf", left + 1, top + 1, right, bottom)], seen.size)
        expected.append([list(upright.getbbox())])
    assert [p.boxes.tolist() for p in training_splits(write(tmp_path, files))[0].photos] == expected


@pytest.mark.parametrize(
    ("folders", "sites"),
    [
        (["s1/cam1/2020", "s1/cam2/DCIM/100RECNX"], ["s1/cam1", "s1/cam2"]),
        (["101north", "102south"], ["101north", "102south"]),
        (["wolf", "Empty"], [None, None]),
        (["images/100RECNX", "images/101RECNX"], [None, None]),
    ],
)
def test_folders_name_sites(tmp_path, write, folders, sites):
    files = {f"{x}/a.{suffix}": c for x in folders for suffix, c in (("jpg", None), ("xml", voc()))}
    assert [p.site for p in training_splits(write(tmp_path, files))[0].photos] == sites


def test_linked_folders_are_followed_but_not_in_circles(tmp_path, write):
    write(tmp_path / "disk", flat_voc(voc()))
    (tmp_path / "disk/loop").symlink_to(tmp_path / "disk")
    (tmp_path / "data").mkdir()
    (tmp_path / "data/images").symlink_to(tmp_path / "disk")
    assert_one_wolf_and_an_empty_frame(tmp_path / "data")


@st.composite
def labelled_photos(draw):
    width, height = draw(st.integers(8, 60)), draw(st.integers(8, 60))
    xs, ys = (
        st.sets(st.integers(0, n), min_size=2, max_size=2).map(sorted) for n in (width, height)
    )
    animals = st.tuples(st.sampled_from(["yak", "snow leopard", "雪豹", "007"]), xs, ys)
    boxes = [(name, x[0], y[0], x[1], y[1]) for name, x, y in draw(st.lists(animals, max_size=4))]
    return (width, height), [box for box in boxes if max(box[1:]) > 1]


def in_four_formats(photos, names):
    lines, xmls, images, plain, traps = {}, {}, [], [], []
    for i, ((w, h), boxes) in enumerate(photos):
        lines[f"labels/{i}.txt"] = "".join(
            f"{names.index(n)} {(a + c) / 2 / w} {(b + d) / 2 / h} {(c - a) / w} {(d - b) / h}\n"
            for n, a, b, c, d in boxes
        )
        xmls[f"Annotations/{i}.xml"] = voc(
            [(n, a + 1, b + 1, c, d) for n, a, b, c, d in boxes], (w, h)
        )
        images.append({"id": i, "file_name": f"{i}.png", "width": w, "height": h})
        for n, a, b, c, d in boxes:
            row = {"image_id": i, "category_id": names.index(n) + 1}
            plain.append(row | {"bbox": [a, b, c - a, d - b]})
            traps.append(row | {"bbox_relative": [a / w, b / h, (c - a) / w, (d - b) / h]})
        traps += [] if boxes else [{"image_id": str(i), "category_id": 0}]
    categories = [{"id": i, "name": name} for i, name in enumerate(["empty", *names])]
    named = [x | {"id": str(x["id"])} for x in images]
    return {
        "yolo": lines | {"data.yaml": f"train: images\nnames: [{', '.join(names)}]"},
        "voc": xmls,
        "coco": {"x.json": {"images": images, "categories": categories[1:], "annotations": plain}},
        "traps": {"x.json": {"images": named, "categories": categories, "annotations": traps}},
    }


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    st.lists(labelled_photos(), min_size=1, max_size=5),
    st.permutations(["yak", "snow leopard", "雪豹", "007"]),
)
def test_the_same_boxes_in_four_formats_give_the_same_dataset(
    tmp_path_factory, write, photos, names
):
    pixels = {f"images/{i}.png": Image.new("L", size) for i, (size, _) in enumerate(photos)}
    for form, files in in_four_formats(photos, names).items():
        split = training_splits(write(tmp_path_factory.mktemp(form), files | pixels))[0]
        assert photos == [
            (
                (p.width, p.height),
                [
                    (split.species[i], *box)
                    for i, box in zip(p.classes, p.boxes.round(6), strict=True)
                ],
            )
            for p in split.photos
        ]


def test_a_missing_split_is_not_replaced_by_another(synthetic):
    with pytest.raises(UserError, match="no test split"):
        evaluation_split(synthetic, "test")


@pytest.mark.parametrize(
    ("data", "counts"),
    [
        ("african-wildlife", {"train": (1052, 1931, 4), "val": (225, 379, 4)}),
        ("african-wildlife/few-shot.yaml", {"train": (100, 171, 4), "val": (225, 379, 4)}),
        ("aquarium", {"train": (448, 3324, 7), "val": (127, 909, 7)}),
        ("serengeti", {"train": (40, 60, 1)}),
        ("ena24", {"train": (21, 24, 8)}),
    ],
)
def test_real_datasets(public, data, counts):
    splits = {name: read().usable() for name, read in find_splits(public(data)).items()}
    assert counts == {
        name: (len(x.photos), x.box_counts().sum(), len(x.boxed_species()))
        for name, x in splits.items()
    }


def test_labels_that_name_their_photo_folder_take_no_namesake_beside_them(write, tmp_path):
    labels = coco() | {"info": {"photo_folder": "../card"}}
    names = [image["file_name"] for image in labels["images"]]
    photos = {f"{folder}{name}": None for folder in ("", "card/", "card/cam2/") for name in names}
    write(tmp_path, photos | {"out/prelabels.json": labels})
    split = evaluation_split(tmp_path / "out/prelabels.json", None)
    assert [photo.path for photo in split.photos] == [tmp_path / "card" / name for name in names]
