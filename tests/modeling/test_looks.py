import pytest
import torch
from torch.testing import assert_close

from tibet_d2.encoders.detector import Borrowed
from tibet_d2.modeling.clip_rcnn.looks import COLOURLESS, colourfulness, even_light, look_twice


def texture(channels):
    return torch.rand(channels, 32, 32).repeat_interleave(8, 1).repeat_interleave(8, 2)


def test_an_infrared_cast_is_no_colour():
    grey = texture(1)
    for image in (grey.expand(3, -1, -1), grey ** torch.tensor([0.8, 1.1, 0.9])[:, None, None]):
        assert colourfulness(image) < COLOURLESS < colourfulness(texture(3))
    assert colourfulness(torch.zeros(3, 64, 64)) == 0


@pytest.mark.parametrize("light", [0.0, 0.8])
def test_dark_and_burnt_frames_get_back_their_contrast(light):
    faint = light + 0.2 * texture(1).expand(3, -1, -1)
    evened = even_light(faint)
    assert 0.3 < evened.mean() < 0.6 and evened.std() > 1.7 * faint.std()


def test_beliefs_are_the_mean_of_both_looks_and_edges_the_firsts():
    both, first, second = [0, 0, 0.2, 0.2], [0.4, 0, 0.6, 0.2], [0.8, 0, 1, 0.2]
    looks = iter([([both, first], [0.9, 0.8]), ([[0, 0, 0.22, 0.2], second], [0.5, 0.6])])

    def detector(image):
        boxes, animal = map(torch.tensor, next(looks))
        return Borrowed(boxes, animal[:, None] * torch.eye(3)[0], animal, None)

    boxes, beliefs = look_twice(detector, texture(3))
    assert_close(boxes, torch.tensor([both, first, second]))
    assert_close(beliefs[:, 0], torch.tensor([0.7, 0.4, 0.3]))
