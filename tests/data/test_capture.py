import csv
import struct
from datetime import datetime

import pytest
from PIL import Image

from tibet_d2.data.capture import capture_time, get_video_start

UTC_TIME, LOCAL_TIME = "2021-04-30T20:30:09Z", "2021-05-01T04:30:09+0800"
RECONYX = b"\x01\xf1" + bytes(20) + struct.pack("<6H", 31, 8, 9, 5, 7, 2015)


@pytest.mark.parametrize(
    ("tags", "expected"),
    [
        ({0x9003: "2021:05:01 04:30:09"}, datetime(2021, 5, 1, 4, 30, 9)),
        ({0x927C: RECONYX}, datetime(2015, 5, 7, 9, 8, 31)),
        ({0x9003: "0000:00:00 00:00:00"}, None),
        ({0x927C: RECONYX[:25]}, None),
        ({0x9003: b"2021:05:01 04:30:09\0"}, datetime(2021, 5, 1, 4, 30, 9)),
        ({0x9003: "2021/5/1 4:30"}, datetime(2021, 5, 1, 4, 30)),
        ({0x9003: "2021:05:01 24:08:19"}, datetime(2021, 5, 1, 0, 8, 19)),
        ({0x9003: "2021-05-01 04:30:09 PM"}, datetime(2021, 5, 1, 16, 30, 9)),
        ({0x9003: "2021:05:01 04:30:09.20 pm"}, datetime(2021, 5, 1, 16, 30, 9)),
        ({0x9003: "2021-05-01T04:30+08:00"}, datetime(2021, 5, 1, 4, 30)),
        ({0x9003: "20210501043009"}, datetime(2021, 5, 1, 4, 30, 9)),
        ({0x9003: "2021:05:01"}, None),
    ],
)
def test_the_time_is_the_cameras_or_none(tmp_path, tags, expected):
    exif = Image.Exif()
    exif[0x0132] = "2026:01:01 00:00:00"  # when an editor saved it
    exif.get_ifd(0x8769).update(tags)
    Image.new("RGB", (8, 8)).save(tmp_path / "a.jpg", exif=exif)
    assert capture_time(tmp_path / "a.jpg") == expected


@pytest.mark.parametrize(
    ("tag", "software", "is_capture_time"),
    [(0x9003, "GIMP 2.10", True), (0x0132, "BS685BWY", True), (0x0132, "Adobe Photoshop", False)],
)
def test_a_time_in_ifd0_counts_unless_an_editor_wrote_it(tmp_path, tag, software, is_capture_time):
    exif = Image.Exif()
    exif.update({tag: "2021:05:01 04:30:09", 0x0131: software})
    exif.get_ifd(0x8769)[0x927C] = b"ab" + RECONYX[2:]  # another maker's note
    Image.new("RGB", (8, 8)).save(tmp_path / "a.jpg", exif=exif)
    expected = datetime(2021, 5, 1, 4, 30, 9) if is_capture_time else None
    assert capture_time(tmp_path / "a.jpg") == expected


@pytest.mark.parametrize(
    ("metadata", "header"),
    [
        ({"creation_time": "2021-05-01T04:30:09.000000Z"}, b""),
        ({"creation_time": UTC_TIME, "com.apple.quicktime.creationdate": LOCAL_TIME}, b""),
        ({"creation_time": UTC_TIME, "com.samsung.android.utc_offset": "+0800"}, b""),
        ({"DATE": "2021-05-01 04:30:09"}, b""),
        ({"date": "2021"}, b"RIFF....AVI IDIT\x14\0\0\0" + b"2021:05:01 04:30:09\0"),
    ],
)
def test_a_video_starts_at_its_local_time(tmp_path, metadata, header):
    (tmp_path / "a.avi").write_bytes(header)
    assert get_video_start(tmp_path / "a.avi", metadata) == datetime(2021, 5, 1, 4, 30, 9)


def test_real_cameras(public):
    folder = public("camera-originals")
    for row in csv.DictReader((folder / "files.csv").read_text().splitlines()):
        time = capture_time(folder / row["file"])
        assert 2010 < time.year < 2022 and row["datetime_original"] in ("", f"{time:%Y:%m:%d %X}")
