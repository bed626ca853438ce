from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageDraw

from tibet_d2.data.augment import Augmentation
from tibet_d2.data.dataset import Photo
from tibet_d2.data.views import TrainingViews

PLAIN = Augmentation(64, zoom=(0.5, 0.7), rotation=0, shear=0, color=0.2, mosaic=0)


def ellipse_photo(path, species=0):
    image = Image.new("RGB", (400, 300))
    ImageDraw.Draw(image).ellipse((60, 100, 259, 199), fill=(255, 0, 0))
    image.save(path)
    classes = np.array([] if species is None else [species], dtype=int)
    boxes = np.tile([60.0, 100, 260, 200], (len(classes), 1))
    return Photo(1, path, *image.size, boxes, classes, classes < 0)


def redness(view):
    pixels = np.asarray(view.image, int)
    return pixels[..., 0] - pixels[..., 1]


@given(seed=st.integers(0, 999))
def test_boxes_stay_tight_under_flip_zoom_rotation_and_shear(tmp_path_factory, seed):
    photo = ellipse_photo(tmp_path_factory.mktemp("photo") / "a.png")
    augment = replace(PLAIN, size=256, rotation=20, shear=5, color=0)
    view = augment([photo], np.random.default_rng(seed))
    rows, columns = (redness(view) > 127).nonzero()
    drawn = [columns.min(), rows.min(), columns.max() + 1, rows.max() + 1]
    np.testing.assert_allclose(view.boxes, [drawn], atol=1.5)


@given(seed=st.integers(0, 999))
def test_every_box_of_a_mosaic_lies_on_its_animal(tmp_path_factory, seed):
    photo = ellipse_photo(tmp_path_factory.mktemp("photo") / "a.png")
    view = replace(PLAIN, size=256)([photo] * 4, np.random.default_rng(seed))
    assert len(view.boxes) == len(view.classes) > 1
    for left, top, right, bottom in view.boxes.round().astype(int):
        assert (redness(view)[top:bottom, left:right] > 60).mean() > 0.5


@pytest.mark.parametrize(("balance", "rare_views"), [(0, 10), (0.5, 25), (1, 50)])
def test_rare_species_get_more_views_and_empty_frames_stay(tmp_path, balance, rare_views):
    kinds = [0] * 9 + [1, None]
    photos = [ellipse_photo(tmp_path / f"{i}.png", kind) for i, kind in enumerate(kinds)]
    count = rare_views + round(10 * rare_views / 9**balance)
    views = TrainingViews(photos, count, PLAIN, balance, seed=0)
    seen = Counter(tuple(views[i].classes) for i in range(len(views)))
    assert seen[(1,)] == pytest.approx(rare_views, abs=1)
    assert seen[()] == pytest.approx(seen[(0,)] / 9, abs=1)


def test_key_follows_content_labels_and_transform_but_not_the_name(tmp_path):
    photo = ellipse_photo(tmp_path / "a.png")

    def key(photo, augment=PLAIN, seed=0, index=1):
        return TrainingViews([photo], 3, augment, 0.5, seed).key(index)

    original = key(photo)
    assert key(ellipse_photo(tmp_path / "copy.png")) == original
    others = [
        key(photo, seed=1),
        key(photo, index=2),
        key(photo, replace(PLAIN, color=0.1)),
        key(replace(photo, boxes=photo.boxes + 1)),
    ]
    Image.new("RGB", (400, 300)).save(photo.path)
    assert len({original, key(photo), *others}) == 6


def test_with_one_view_a_photo_rare_species_are_drawn_more_often(tmp_path):
    photos = [ellipse_photo(tmp_path / f"{i}.png", int(i == 0)) for i in range(10)]
    views = TrainingViews(photos, 3, PLAIN, 0.5, 0)
    assert views.repeats.tolist() == [3] + [1] * 9


def test_a_plain_view_can_keep_the_photos_proportions(tmp_path):
    view = replace(PLAIN, size=896, keep_aspect=True).plain(ellipse_photo(tmp_path / "a.png"))
    assert view.image.size == (1024, 768)
    np.testing.assert_allclose(view.boxes, [np.array([60, 100, 260, 200]) * 2.56])
