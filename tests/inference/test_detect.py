import shutil

import numpy as np
import pytest
import torch
from PIL import Image
from torch.testing import assert_close

from tibet_d2 import Detector
from tibet_d2.errors import UserError


@pytest.fixture(scope="module")
def detector(trained):
    return Detector.load(trained / "model")


@pytest.fixture
def photo(synthetic):
    return synthetic.parent / "train/images/synthetic-000.jpg"


def test_path_image_and_array_give_the_same_boxes(detector, photo, tmp_path):
    with Image.open(photo) as image:
        image.save(tmp_path / "same.png")
        expected = detector(str(tmp_path / "same.png")).pred_boxes.tensor
        assert len(expected)
        for form in (image, np.asarray(image)):
            assert_close(detector(form).pred_boxes.tensor, expected)
    # A JPEG file is decoded at a reduced size, so its pixels differ a little.
    assert_close(detector(photo).pred_boxes.tensor, expected, atol=2, rtol=0)


def test_a_mistake_is_a_user_error(detector, trained, tmp_path):
    for photo in np.zeros((9, 9, 3)), Image.new("F", (9, 9)), tmp_path / "absent.jpg", ["a.jpg"]:
        with pytest.raises(UserError):
            detector(photo)
    (shutil.copytree(trained / "model", tmp_path / "model") / "species.yaml").unlink()
    with pytest.raises(UserError, match=r"species\.yaml"):
        Detector.load(tmp_path / "model")


def test_boxes_are_in_the_upright_full_size_photos_pixels(detector, photo, tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    with Image.open(photo) as image:
        large = image.resize((image.width * 8, image.height * 8)).rotate(90, expand=True)
    large.save(tmp_path / "turned.jpg", exif=exif, quality=95)
    found = detector(tmp_path / "turned.jpg")
    assert found.image_size == (1920, 2560)
    assert_close(
        found.pred_boxes.tensor[0] / 8, detector(photo).pred_boxes.tensor[0], atol=4, rtol=0
    )


@pytest.mark.parametrize(
    ("name", "mode", "options"),
    [
        ("a.jpg", "RGB", {"progressive": True, "quality": 98}),
        ("a.jpg", "CMYK", {"quality": 98}),
        ("a.png", "RGBA", {}),
        ("a.tif", "RGB", {"compression": "tiff_lzw"}),
        ("png named.jpg", "RGB", {"format": "PNG"}),
    ],
)
def test_every_ordinary_kind_of_file_gives_the_same_box(
    detector, photo, tmp_path, name, mode, options
):
    Image.open(photo).convert(mode).save(tmp_path / name, **options)
    assert_close(*(detector(x).pred_boxes.tensor for x in (tmp_path / name, photo)), atol=2, rtol=0)


def test_tiles_find_animals_too_small_for_the_whole_image(detector, photo):
    small, large = Image.open(photo), Image.new("RGB", (1600, 240), (110, 135, 85))
    large.paste(small, (1280, 0))
    expected = detector(small).pred_boxes.tensor + torch.tensor([1280, 0, 1280, 0])
    found = detector(large, tile=320)
    assert found.image_size == (240, 1600)
    assert (found.pred_boxes.tensor - expected).abs().amax(1).min() < 1e-3
