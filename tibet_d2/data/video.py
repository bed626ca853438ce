"""Sampling upright frames from a video."""

import logging
import math
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime
from pathlib import Path
from typing import Any, NamedTuple

import av
from PIL import Image

from ..errors import first_line
from .capture import get_video_start
from .images import UnreadablePhoto, check_file, check_pixels

SUFFIXES = {
    *(".3gp", ".asf", ".avi", ".flv", ".m2ts", ".m4v", ".mkv", ".mov", ".mp4", ".mpeg", ".mpg"),
    *(".mts", ".tlv", ".ts", ".webm", ".wmv"),
}
WHOLE = 0.9  # of the length in its header, which is often a frame or two out
# Whatever its name, FFmpeg would take a playlist, and open the files and addresses in it.
_CONTAINERS = {
    "format_whitelist": "apng,asf,avi,dhav,dv,flv,gif,h263,h264,hevc,ivf,m4v,matroska,mjpeg,mov,"
    "mpeg,mpegts,mpegvideo,mxf,nut,ogg,rm,wtv,yuv4mpegpipe"
}

logging.getLogger("libav").setLevel(logging.CRITICAL)  # its errors are raised, with the file's name


class Sample(NamedTuple):
    image: Image.Image
    number: int  # from 0, counting dropped frames too, so that number / rate is its time
    rate: float
    start: datetime | None  # of the video


@contextmanager
def open_video(path: Path) -> Iterator[Any]:
    """Yield PyAV's container. An error in opening or decoding it raises ``UnreadablePhoto``."""
    try:
        check_file(path)
        with path.open("rb") as file, av.open(file, container_options=_CONTAINERS) as container:
            stream = next(iter(container.streams.video), None)
            if stream is None or stream.codec_context is None or not stream.guessed_rate:
                raise ValueError("it holds no video that can be decoded")
            yield container
    except (av.FFmpegError, OSError, ValueError) as error:
        raise UnreadablePhoto(path, getattr(error, "strerror", "") or first_line(error)) from error


def sample_video(path: Path, interval: float) -> Iterator[Sample]:
    """The first frame, and one every ``interval`` seconds."""
    with open_video(path) as container:
        yield from _samples(container, interval, get_video_start(path, container.metadata))


def _samples(container: Any, interval: float, start: datetime | None) -> Iterator[Sample]:
    stream = container.streams.video[0]
    check_pixels(stream.codec_context.width, stream.codec_context.height)
    rate, first, number, due = float(stream.guessed_rate), None, -1, 0
    step = max(interval * rate, 1)
    for frame in container.decode(stream):
        if frame.is_corrupt:
            raise ValueError(f"frame {number + 1} is damaged")
        first = frame.time if first is None else first
        number = max(number + 1, round((frame.time - first) * rate) if frame.time else 0)
        if number >= round(due * step):
            due = math.floor((number + 0.5) / step) + 1
            yield Sample(_upright(frame, stream.sample_aspect_ratio or 1), number, rate, start)
    stated = max(float((stream.duration or 0) * stream.time_base) * rate, 1)
    stated = max(stated, stream.frames) if container.format.name == "avi" else stated
    # At a variable frame rate, the last frame may be shown for long.
    if number < 0 or number + 1 + max(1, frame.duration * stream.time_base * rate) < WHOLE * stated:
        raise ValueError(f"it is cut short, at frame {number + 1} of {stated:.0f}")


def _upright(frame: Any, pixel_shape: float) -> Image.Image:
    image = frame.to_image(width=round(frame.width * pixel_shape), height=frame.height)
    return image.rotate(frame.rotation, expand=True)
