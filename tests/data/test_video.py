import struct
from datetime import datetime

import numpy as np
import pytest
from PIL import Image

from tibet_d2.data.images import UnreadablePhoto
from tibet_d2.data.video import sample_video


def greys(numbers):
    return [Image.new("RGB", (64, 48), (4 * n,) * 3) for n in numbers]


@pytest.mark.parametrize("suffix", ["avi", "mp4", "mov"])
@pytest.mark.parametrize(
    ("interval", "numbers"), [(1, [0, 10, 21, 30]), (1.25, [0, 12, 25]), (99, [0])]
)
def test_samples_keep_their_true_numbers(write_video, tmp_path, suffix, interval, numbers):
    ticks = [n for n in range(35) if n not in (3, 20)]  # the camera dropped two
    file = write_video(tmp_path / f"a.{suffix}", greys(ticks), ticks=ticks)
    samples = list(sample_video(file, interval))
    assert [x.number for x in samples] == numbers
    assert [np.mean(x.image) / 4 for x in samples] == pytest.approx(numbers, abs=0.7)
    assert (samples[0].rate, samples[0].start) == (10, None)


def test_no_interval_gives_every_frame(write_video, tmp_path):
    file = write_video(tmp_path / "a.mp4", greys(range(5)), creation_time="2021-05-01T04:30:00Z")
    samples = list(sample_video(file, 0))
    assert [x.number for x in samples] == [0, 1, 2, 3, 4]
    assert samples[0].start == datetime(2021, 5, 1, 4, 30)


def display_matrix(a, b, c, d):
    return struct.pack(">9i", a << 16, b << 16, 0, c << 16, d << 16, 0, 0, 0, 1 << 30)


@pytest.mark.parametrize(
    ("clockwise", "matrix"), [(90, (0, 1, -1, 0)), (180, (-1, 0, 0, -1)), (270, (0, -1, 1, 0))]
)
def test_frames_come_upright(write_video, tmp_path, clockwise, matrix):
    upright = Image.new("RGB", (64, 48))
    upright.paste("white", (0, 0, 16, 32))
    file = write_video(tmp_path / "a.mov", [upright.rotate(clockwise, expand=True)])
    # The track's header comes last, and holds the turn that a phone asks a player for.
    before, _, after = file.read_bytes().rpartition(display_matrix(1, 0, 0, 1))
    file.write_bytes(before + display_matrix(*matrix) + after)
    (sample,) = sample_video(file, 1)
    assert sample.image.point(lambda x: x > 128).getbbox() == (0, 0, 16, 32)


@pytest.mark.parametrize("suffix", ["avi", "mp4"])
@pytest.mark.parametrize("share", [0, 0.7])
def test_a_video_that_is_cut_short_is_refused(write_video, tmp_path, suffix, share):
    noise = [Image.effect_noise((64, 48), 50).convert("RGB") for _ in range(40)]
    file = write_video(tmp_path / f"a.{suffix}", noise)
    file.write_bytes(file.read_bytes()[: int(share * file.stat().st_size)])
    with pytest.raises(UnreadablePhoto):
        list(sample_video(file, 1))


def test_a_cameras_odd_tags_do_not_spoil_a_video(write_video, tmp_path):
    file = write_video(tmp_path / "a.avi", greys(range(5)), title="Trail cam")
    file.write_bytes(file.read_bytes().replace(b"Trail cam", b"Tr\xe9il \xff\xfem"))
    assert len(list(sample_video(file, 1))) == 1


def test_a_playlist_is_not_followed(write_video, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_video(tmp_path / "other.avi", greys(range(5)))
    (tmp_path / "a.avi").write_text("ffconcat version 1.0\nfile other.avi\n")
    with pytest.raises(UnreadablePhoto):
        list(sample_video(tmp_path / "a.avi", 1))


def test_real_videos(public):
    videos = sorted(public("camera-originals/videos").iterdir())
    assert [[x.number for x in sample_video(file, 30)] for file in videos] == [
        [0, 900, 1800]
    ] * 2 + [[0]]
