import runpy
import shutil
from collections import Counter
from datetime import datetime, timedelta
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from scipy.sparse.csgraph import connected_components

from tibet_d2.data.check import check
from tibet_d2.data.copies import ALIKE, LENGTH, join_copies
from tibet_d2.data.dataset import Split
from tibet_d2.data.discover import find_splits
from tibet_d2.data.groups import group_photos
from tibet_d2.data.inspection import Inspected
from tibet_d2.data.splitting import divide, hold_out

RATIOS = {"train": 0.7, "val": 0.2, "test": 0.1}


@pytest.fixture(scope="session")
def scenes(make_photo):
    """From each photo's species (None for an empty frame), site, burst and look."""

    def make(rows):
        photos = [
            make_photo(
                i, [] if species is None else [[species, 0, 0, 9, 9]], site=site, burst=burst
            )
            for i, (species, site, burst, _) in enumerate(rows)
        ]
        looks = np.eye(LENGTH + 1, LENGTH)[[LENGTH if row[3] is None else row[3] for row in rows]]
        return Inspected(Split("test", ["a", "b", "c"], [1, 2, 3], photos), looks)

    return make


def maybe(strategy):
    return st.none() | strategy


@given(
    st.lists(
        st.tuples(
            maybe(st.integers(0, 2)),
            maybe(st.sampled_from("ABCDEFGHIJKL")),
            maybe(st.sampled_from("123")),
            maybe(st.integers(0, 40)),
        ),
        min_size=1,
        max_size=50,
    ),
    st.booleans(),
    st.integers(0, 9),
)
def test_nothing_lies_on_two_sides(scenes, rows, by_site, seed):
    seen = scenes(rows)
    parts = divide(seen, RATIOS, by_site, seed)
    assert sorted(p.id for x in parts.values() for p in x.photos) == list(range(len(rows)))
    assert parts["train"].boxed_species() == seen.split.boxed_species()
    sides = {}
    for name, part in parts.items():
        for _, site, burst, look in (rows[photo.id] for photo in part.photos):
            for key in (site if by_site else None, burst and (site, burst), look):
                assert key is None or sides.setdefault(key, name) == name


def test_each_species_is_shared_out_and_the_seed_decides(scenes):
    counts = {0: 200, 1: 40, 2: 10, None: 50}
    seen = scenes([(species, None, None, None) for species in Counter(counts).elements()])
    first, again, other = (divide(seen, RATIOS, True, seed) for seed in (0, 0, 1))
    for name, part in first.items():
        got = Counter(p.classes[0] if len(p.classes) else None for p in part.photos)
        assert got == pytest.approx({k: n * RATIOS[name] for k, n in counts.items()}, abs=1)
    ids = [[p.id for p in x["val"].photos] for x in (first, again, other)]
    assert ids[0] == ids[1] != ids[2]


def test_bursts_are_told_by_time_and_by_name(make_photo):
    noon = datetime(2021, 5, 1, 12)
    timed = [("a", 0), ("b", 1), ("a", 50), ("a", 100), ("a", 161)]
    photos = [make_photo(0, [], site=x, time=noon + timedelta(seconds=s)) for x, s in timed]
    names = "7_MOV-0_jpg.rf.a1", "7_MOV-4_jpg.rf.b2", "8_jpg.rf.c3", "8_jpg.rf.d4", "9_jpg.rf.e5"
    photos += [make_photo(0, [], Path(f"{name}.jpg")) for name in names]
    assert group_photos(photos, False).tolist() == [0, 1, 0, 0, 2, 3, 3, 4, 4, 5]


@pytest.mark.parametrize(("sites", "words"), [(12, "each site"), (2, "No whole sites")])
def test_validation_takes_whole_sites_where_there_are_enough(scenes, capsys, sites, words):
    train, val = hold_out(scenes([(0, str(i % sites), None, None) for i in range(60)]), 0.15, 0)
    assert 5 <= len(val.photos) <= 10 and words in capsys.readouterr().err
    assert {p.site for p in val.photos}.isdisjoint(p.site for p in train.photos) == (sites > 2)


@pytest.fixture
def cards(tmp_path, write):
    files = {"classes.txt": "GiantPanda\nSus_scrofa"}
    for i in range(20):
        name = f"cam{i // 2}/IMG_{i % 2}"
        files |= {f"{name}.jpg": None, f"{name}.txt": f"{i % 2} 0.5 0.5 0.2 0.4"}
    return write(tmp_path / "project/cards", files)


def contents(data):
    splits = {name: read().usable() for name, read in find_splits(data).items()}
    return {name: sorted({p.site for p in x.photos}) for name, x in splits.items()}


def test_the_command_writes_a_dataset_that_moves_with_its_photos(command, cards, tmp_path):
    shutil.copy(cards / "cam0/IMG_0.jpg", cards / "cam9/IMG_0.jpg")
    for _ in range(2):  # the first result must not be taken for the dataset
        assert command("split", cards, "--out", cards / "parts") == 0
    assert "other labels" in command("split", cards, "--out", cards / "parts", "--ratios", "1:1")
    moved = cards.parent.rename(tmp_path / "moved") / "cards/parts"
    assert [len(sites) for sites in contents(moved).values()] == [7, 2, 1]
    assert check(moved)["problems"] == []


def test_a_site_and_a_photo_count_once_however_they_are_listed(command, cards, write, tmp_path):
    yaml = "train: .\nval: cam1\nnames: [a, b]"
    write(cards, {"data.yaml": yaml, "cam1/april/a.jpg": None, "cam1/april/a.txt": ""})
    assert "shared site" in {problem["kind"] for problem in check(cards)["problems"]}
    assert command("split", cards, "--out", tmp_path / "out") == 0
    assert sum(x["images"] for x in check(tmp_path / "out")["splits"].values()) == 21
    assert sum(map(len, contents(tmp_path / "out").values())) == 10


def test_exif_bursts_stay_together_in_a_random_split(command, cards, tmp_path):
    for photo in cards.glob("*/*.jpg"):
        exif = Image.Exif()
        exif.get_ifd(0x8769)[0x9003] = f"2021:05:01 12:00:0{photo.stem[-1]}"
        Image.open(photo).save(photo, exif=exif)
    assert command("split", cards, "--out", tmp_path / "out", "--by", "random") == 0
    assert sum(map(len, contents(tmp_path / "out").values())) == 10


@pytest.mark.parametrize("ratios", ["7", "7:x", "0:1", "1:-1", "1:1:1:1", "nan:1"])
def test_bad_ratios_are_refused(command, cards, tmp_path, ratios):
    assert "7:2:1" in command("split", cards, "--out", tmp_path / "out", "--ratios", ratios)


def test_too_few_sites_are_not_split_in_silence(command, cards, tmp_path):
    for camera in range(2, 10):
        shutil.rmtree(cards / f"cam{camera}")
    assert "--by random" in command("split", cards, "--out", tmp_path / "out")


def test_a_papers_download_gets_the_shipped_names(root, cards, tmp_path):
    runpy.run_path(root / "datasets/prepare.py")["main"]("lote", cards, tmp_path / "lote")
    assert find_splits(tmp_path / "lote")["test"]().species == ["giant panda", "wild boar"]


def test_a_partial_lila_download_keeps_its_good_photos(root, cards, write, tmp_path):
    names = [f"cam{i}/IMG_0.jpg" for i in range(12)]
    boxes = [[5, 5, 20, 0]] + [[5, 5, 20, 20]] * 11
    labels = {
        "images": [{"id": x, "file_name": x, "location": i} for i, x in enumerate(names)],
        "categories": [{"id": 0, "name": "bird"}],
        "annotations": [
            {"image_id": x, "category_id": 0, "bbox": box}
            for x, box in zip(names, boxes, strict=True)
        ],
    }
    file = write(tmp_path / "downloads", {"x.json": labels}) / "x.json"
    runpy.run_path(root / "datasets/prepare.py")["main"](
        "lila", file, tmp_path / "out", cards.parent
    )
    assert sorted(x for sites in contents(tmp_path / "out").values() for x in sites) == list(
        "123456789"
    )


@given(seed=st.integers(0, 99), cluster_count=st.integers(1, 40), is_sorted=st.booleans())
def test_joined_copies_are_the_connected_components(seed, cluster_count, is_sorted):
    rng = np.random.default_rng(seed)
    clusters = rng.integers(cluster_count, size=400)
    centers = rng.normal(size=(cluster_count, LENGTH))
    noise = rng.normal(size=(400, LENGTH)) * rng.uniform(0, 0.5, (400, 1))
    descriptors = centers[np.sort(clusters) if is_sorted else clusters] + noise
    descriptors /= np.linalg.norm(descriptors, axis=1, keepdims=True)
    expected = connected_components(descriptors @ descriptors.T > ALIKE)[1]
    groups = join_copies(np.arange(400), descriptors)
    np.testing.assert_array_equal(groups[:, None] == groups, expected[:, None] == expected)
