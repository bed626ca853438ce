"""Which photos are not independent of each other: those of one burst, or of one site."""

import re
from collections.abc import Hashable, Iterable, Sequence
from datetime import timedelta
from itertools import pairwise

import numpy as np

from .copies import join
from .dataset import Photo

BURST_GAP = timedelta(seconds=60)
# Frames cut from one video, and the augmented copies that Roboflow makes of one photo.
_ORIGIN = re.compile(r"(.+?[._](?:mov|mp4|avi))[-_#]|(.+)\.rf\.", re.IGNORECASE)


def count_sites(photos: Iterable[Photo]) -> int:
    return len({photo.site for photo in photos} - {None})


def group_photos(photos: Sequence[Photo], by_site: bool) -> np.ndarray:
    """A number for each photo, the same throughout a burst and, ``by_site``, throughout a site."""
    links = _links((p.site, p.burst) if p.burst else None for p in photos)
    links += _links((m[1] or m[2]) if (m := _ORIGIN.match(p.path.name)) else None for p in photos)
    links += _links(p.site for p in photos) if by_site else []
    timed = sorted((p.site or "", p.time, i) for i, p in enumerate(photos) if p.time)
    links += [
        (i, j)
        for (site, time, i), (next_site, next_time, j) in pairwise(timed)
        if site == next_site and next_time - time <= BURST_GAP
    ]
    return join(np.arange(len(photos)), *np.array(links, dtype=int).reshape(-1, 2).T)


def _links(keys: Iterable[Hashable]) -> list[tuple[int, int]]:
    first: dict[Hashable, int] = {}
    return [(first.setdefault(key, i), i) for i, key in enumerate(keys) if key is not None]
