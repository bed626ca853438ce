"""Decoding photos and videos ahead of the model."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from datetime import datetime
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from PIL import Image

from ..data.capture import capture_time
from ..data.images import read_fitted, read_photo
from ..data.media_types import get_media_type
from ..data.video import sample_video
from .network import About, Network
from .tiling import Window, windows


class Frame(NamedTuple):
    image: Image.Image  # which may have been decoded smaller than ``size``
    size: tuple[int, int]
    time: datetime | None = None
    number: int | None = None  # in a video
    rate: float | None = None


class View(NamedTuple):
    """One input of the model. The last of a frame says where they all lay."""

    frame: Frame
    input: Any
    windows: list[Window] | None


def read_still(path: Path, about: About, tile: int | None) -> Frame:
    if tile:
        image = read_photo(path)
        return Frame(image, image.size, capture_time(path))
    return Frame(*read_fitted(path, about.size, about.keep_aspect), capture_time(path))


def read_frames(path: Path, about: About, tile: int | None, interval: float) -> Iterator[Frame]:
    if get_media_type(path) == "video":
        for x in sample_video(path, interval):
            yield Frame(x.image, x.image.size, x.start, x.number, x.rate)
    else:
        yield read_still(path, about, tile)


def views(frames: Iterable[Frame], network: Network, tile: int | None) -> Iterator[View]:
    for frame in frames:
        where = windows(*frame.size, tile)
        for i, window in enumerate(where):
            input = network.prepare(frame.image.crop(window) if i else frame.image)
            yield View(frame, input, where if i == len(where) - 1 else None)


def read_ahead[T](
    paths: Iterable[Path], read: Callable[[Path], Iterator[T]], workers: int
) -> Iterator[Iterator[T]]:
    """``read(path)`` for each path. Threads keep one item ahead in it, and in the next few."""
    with ThreadPoolExecutor(workers) as pool:

        def drain(items: Iterator[T], coming: Future) -> Iterator[T]:
            while (item := coming.result()) is not None:
                coming = pool.submit(next, items, None)
                yield item

        begun = (drain(items, pool.submit(next, items, None)) for items in map(read, paths))
        waiting = deque(islice(begun, workers))
        while waiting:
            waiting.extend(islice(begun, 1))
            yield waiting.popleft()
