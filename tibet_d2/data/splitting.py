"""Dividing a dataset so that no site, burst or near-copy lies on two sides."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from ..console import say
from ..errors import UserError
from .copies import join_copies
from .dataset import Photo, Split, merge, refuse
from .discover import find_splits
from .export import write_splits
from .groups import count_sites, group_photos
from .inspection import Inspected, inspect

EMPTY, ANY = -1, -2  # strata beside the species
KEPT_TOGETHER = {True: "site, burst and near-copy", False: "burst and near-copy"}


def parse_ratios(text: str) -> dict[str, float]:
    """From ``7:2:1`` or ``0.8:0.2``, each split's share."""
    try:
        numbers = [float(x) for x in re.split("[:/]", text.replace("%", ""))]
    except ValueError:
        numbers = []
    if len(numbers) not in (2, 3) or not all(0 <= x < math.inf for x in numbers) or not numbers[0]:
        raise UserError(f"--ratios is {text!r}; give train:val:test, as in 7:2:1 or 8:2.")
    return {
        x: n / sum(numbers) for x, n in zip(("train", "val", "test"), numbers, strict=False) if n
    }


def divide(
    seen: Inspected, ratios: Mapping[str, float], by_site: bool, seed: int
) -> dict[str, Split]:
    """Each split gets about its share of every species, and of the empty frames."""
    split = seen.split
    groups = join_copies(group_photos(split.photos, by_site), seen.signatures).tolist()
    sides = _apportion(split.photos, groups, np.array(list(ratios.values())), seed)
    return {
        name: replace(
            split,
            source=f"{split.source} (its {name} part)",
            photos=[p for p, group in zip(split.photos, groups, strict=True) if sides[group] == i],
            problems=[],
        )
        for i, name in enumerate(ratios)
    }


def _apportion(
    photos: Sequence[Photo], groups: Sequence[int], ratios: np.ndarray, seed: int
) -> dict[int, int]:
    """The weightiest groups go first, each where it adds least to the splits' chi-squared."""
    strata: dict[int, Counter[int]] = defaultdict(Counter)
    for photo, group in zip(photos, groups, strict=True):
        strata[group].update({*photo.classes.tolist()} or [EMPTY])
        strata[group][ANY] += 1
    totals: Counter[int] = Counter()
    for counts in strata.values():
        totals.update(counts)
    rng = np.random.default_rng(seed)
    shares = {group: np.array([n / totals[s] for s, n in x.items()]) for group, x in strata.items()}
    weight = {group: share.max() * rng.uniform(0.5, 1.5) for group, share in shares.items()}

    held, sides = np.zeros((len(ratios), max(totals) + 3)), {}
    order = sorted(strata, key=weight.__getitem__, reverse=True)
    for left, group in zip(range(len(order), 0, -1), order, strict=True):
        kinds, share = list(strata[group]), shares[group]
        cost = ((2 * held[:, kinds] + share) @ share) / ratios
        if any(kind >= 0 and not held[0, kind] for kind in kinds):
            cost[0] = -1  # a species that training lacks cannot be learned
        elif left <= (bare := held[:, ANY] == 0).sum():
            cost[~bare] = np.inf
        sides[group] = side = int(cost.argmin())
        held[side, kinds] += share
    return sides


def hold_out(seen: Inspected, share: float, seed: int) -> tuple[Split, Split | None]:
    """A validation split for labels that have none: of whole sites, if they give a fair share."""
    photos = len(seen.split.photos)
    for by_site in (True, False) if count_sites(seen.split.photos) > 1 else (False,):
        parts = divide(seen, {"train": 1 - share, "val": share}, by_site, seed)
        held = len(parts["val"].photos)
        if parts["val"].boxed_species() and share / 3 <= held / photos <= 2 * share + 1 / photos:
            say(
                f"There is no validation split, so {held} of the {photos} photos are held out, "
                f"with each {KEPT_TOGETHER[by_site]} on one side."
            )
            if count_sites(seen.split.photos) and not by_site:
                say("No whole sites make up that share, so expect lower scores at a new one.")
            return parts["train"], parts["val"]
    say("There is no validation split, and too few independent photos to make one.")
    return seen.split, None


def split_dataset(data: Path, out: Path, ratios: str, by: str, seed: int) -> None:
    """``tibet-d2 split``: pool the splits that ``data`` has, and divide them afresh."""
    shares = parse_ratios(ratios)
    if out.resolve() == (data if data.is_dir() else data.parent).resolve():
        raise UserError(f"{out}: holds the labels that are being split. Choose another --out.")
    pooled = merge([read() for read in find_splits(data).values()])
    pooled = replace(pooled, photos=list({x.path.resolve(): x for x in pooled.photos}.values()))
    write_splits(divide_checked(pooled, shares, by == "site", seed), out)
    say(f"The labels are in {out}, which every command takes as DATA.")


def divide_checked(
    split: Split, ratios: Mapping[str, float], by_site: bool, seed: int
) -> dict[str, Split]:
    """:func:`divide`, with a word on the result, which has photos in every split."""
    seen = inspect(split.usable())
    refuse(seen.split.problems)
    sites = count_sites(split.photos)
    if by_site and sites < 2:
        say(f"{'There is only one site' if sites else 'No sites are known'}, so none is held out.")
    by_site = by_site and sites > 1
    parts = divide(seen, ratios, by_site, seed)
    if bare := [name for name, part in parts.items() if not part.photos]:
        way = "--by random, " if by_site else ""
        raise UserError(
            f"{split.source}: with each {KEPT_TOGETHER[by_site]} on one side, nothing is left for "
            f"{bare[0]}. Give {way}other --ratios, or more photos."
        )
    for name, part in parts.items():
        where = f" from {count_sites(part.photos)} site(s)" if by_site else ""
        absent = sorted({*split.boxed_species()} - {*part.boxed_species()})
        lacks = f", with no {', '.join(absent)}" if absent else ""
        share = len(part.photos) / len(split.photos)
        say(f"{name}: {len(part.photos)} photos ({share:.0%}){where}{lacks}")
    return parts
