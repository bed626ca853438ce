import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torchvision.ops import box_iou

from tibet_d2.inference.network import records
from tibet_d2.inference.tiling import merge_windows, windows


@given(st.integers(1, 3000), st.integers(1, 3000), st.integers(64, 1000))
def test_tiles_cover_the_image_and_overlap(width, height, tile):
    whole, *tiles = windows(width, height, tile)
    assert whole == (0, 0, width, height) and bool(tiles) == (max(width, height) > tile)
    for axis, length in enumerate((width, height) if tiles else ()):
        spans = np.array(sorted({(x[axis], x[axis + 2]) for x in tiles}))
        assert (spans[0, 0], spans[-1, 1]) == (0, length)
        assert (spans[:-1, 1] - spans[1:, 0] >= 0.2 * tile - 1).all()


def instances(boxes, window):
    boxes = np.reshape(np.asarray(boxes), (-1, 4)) - window[:2] * 2
    sides = window[2] - window[0], window[3] - window[1]
    return records(boxes / (sides * 2), 0.5 + 0.4 * torch.rand(len(boxes)), 0, 1)


def seen_in(window, animals):
    """What a detector with a pixel of noise finds of the animals, or of their visible parts."""
    limits = torch.tensor(window)
    parts = (animals + torch.rand_like(animals) - 0.5).clamp(
        limits[:2].repeat(2), limits[2:].repeat(2)
    )
    return instances(parts[(parts[:, 2:] - parts[:, :2]).amin(1) > 6], window)


@pytest.mark.parametrize("whole_image_sees", [False, True])
@pytest.mark.parametrize("side", [20, 60, 130, 330])
def test_each_animal_of_a_packed_herd_counts_once(side, whole_image_sees):
    starts = torch.arange(7.0, 700 - side, side + 3)
    corners = torch.cartesian_prod(starts, starts)
    herd, where = torch.cat([corners, corners + side], dim=1), windows(700, 700, 200)
    found = [seen_in(x, herd if i or whole_image_sees else herd[:0]) for i, x in enumerate(where)]
    boxes = torch.tensor(merge_windows(found, where)["box"].tolist())
    assert len(boxes) == len(herd) and box_iou(herd, boxes).amax(1).min() > 0.85


def test_a_calf_in_front_of_its_mother_stays_apart():
    pair, where = (
        torch.tensor([[100.0, 50, 260, 150], [150, 100, 210, 150]]),
        windows(360, 200, 200),
    )
    merged = merge_windows([seen_in(x, pair) for x in where], where)
    assert (
        len(merged) == 2 and box_iou(pair, torch.tensor(merged["box"].tolist())).amax(1).min() > 0.9
    )


def test_a_blur_of_neighbours_in_the_whole_image_is_not_a_third_animal():
    pair, where = torch.tensor([[20.0, 20, 40, 40], [44, 20, 64, 40]]), windows(360, 200, 200)
    found = [instances([20, 20, 64, 40], where[0]), *(seen_in(x, pair) for x in where[1:])]
    assert len(merge_windows(found, where)) == 2
    assert len(merge_windows([x[:0] for x in found], where)) == 0
