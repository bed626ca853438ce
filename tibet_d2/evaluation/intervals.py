"""AP on parts of a split: on bootstrap resamples, for an interval, and on each site."""

import warnings
from collections.abc import Iterable, Iterator
from itertools import islice

import numpy as np

from ..data.groups import count_sites, group_photos
from .matching import Matches

RESAMPLES = 500
ENOUGH_SITES = 10
_CELLS_AT_ONCE = 2**22


def resampled_unit(matches: Matches) -> str:
    """Frames of one site, or of one burst, are too alike to count as separate evidence."""
    return "site" if count_sites(matches.split.photos) >= ENOUGH_SITES else "burst"


def ap_interval(matches: Matches) -> tuple[dict[str, float], dict[str, float]]:
    """The ends of the 95% interval of AP, overall and for each species."""
    groups = group_photos(matches.split.photos, resampled_unit(matches) == "site")
    groups = np.unique(groups, return_inverse=True)[1]
    count, rng = groups.max() + 1, np.random.default_rng(0)
    draws = (
        np.bincount(rng.integers(count, size=count), minlength=count) for _ in range(RESAMPLES)
    )
    table = ap_table(matches, groups, draws)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", RuntimeWarning)  # a species with no boxes has no AP
        ends = {
            k: np.nanpercentile(x, [2.5, 97.5]) if count > 1 else [np.nan] * 2
            for k, x in table.items()
        }
    return {k: float(x[0]) for k, x in ends.items()}, {k: float(x[1]) for k, x in ends.items()}


def ap_table(
    matches: Matches, groups: np.ndarray, weights: Iterable[np.ndarray]
) -> dict[str, np.ndarray]:
    """Each kind of AP, for each way to weight the groups of photos."""
    longest = max(len(matches.found.scores), len(matches.truth.scores), len(groups))
    chunks = _chunks(iter(weights), max(1, _CELLS_AT_ONCE // longest))
    ap = np.concatenate([matches.weighted_ap(groups, chunk) for chunk in chunks])
    overall = np.ma.masked_invalid(ap).mean(1).filled(np.nan)
    table = {"AP": overall.mean(1), "AP50": overall[:, 0], "AP75": overall[:, 5]}
    return table | {f"AP-{name}": ap[:, i].mean(1) for i, name in enumerate(matches.split.species)}


def _chunks(rows: Iterator[np.ndarray], size: int) -> Iterator[np.ndarray]:
    while chunk := list(islice(rows, size)):
        yield np.array(chunk)
