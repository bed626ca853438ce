"""``tibet-d2 check``: what a dataset holds, and everything that is wrong with it."""

from collections.abc import Iterator
from itertools import combinations
from pathlib import Path
from typing import Any

import numpy as np

from ..errors import UserError
from ..knowledge.species import distinct
from .boxes import area
from .copies import originals
from .dataset import LEFT_OUT, Problem, Split, share_sites
from .discover import find_splits
from .groups import count_sites, group_photos
from .inspection import Inspected, inspect

SIZES = {"small": 32, "medium": 96, "large": np.inf}  # COCO's, by the square root of the area


def check(data: Path) -> dict[str, Any]:
    seen, problems = {}, []
    for name, read in find_splits(data).items():
        try:
            seen[name] = inspect(read())
            problems += [(name, problem) for problem in seen[name].split.problems]
        except UserError as error:
            problems.append(
                (name, Problem("bad label", data, str(error).removeprefix(f"{data}: "), True))
            )
    species = distinct(name for x in seen.values() for name in x.split.boxed_species())
    splits = {name: x.split.led_by(species) for name, x in seen.items()}
    for name, split in splits.items():
        problems += [(name, problem) for problem in _within(split, len(species))]
    for first, second in combinations(seen, 2):
        problems += [(second, problem) for problem in leaks(seen[second], seen[first], first)]
    return {
        "splits": {name: _summary(split, len(species)) for name, split in splits.items()},
        "problems": [
            {"split": name, "kind": x.kind, "file": str(x.file), "cause": x.cause, "error": x.error}
            for name, x in problems
        ],
    }


def _summary(split: Split, species: int) -> dict[str, Any]:
    photos = split.photos
    boxes = np.concatenate([np.zeros((0, 4)), *(p.boxes[~p.crowd] for p in photos)])
    sides = np.sqrt(area(boxes))
    shown = np.concatenate([np.zeros(0, int), *(np.unique(p.classes[~p.crowd]) for p in photos)])
    every = np.concatenate([np.zeros(0, int), *(p.classes[~p.crowd] for p in photos)])
    by_species = zip(
        *(np.bincount(x, minlength=species).tolist() for x in (shown, every)), strict=True
    )
    counts = np.histogram(sides, [0, *SIZES.values()])[0].tolist()
    spread = np.percentile(sides, [0, 50, 100]).round(1).tolist() if len(sides) else [None] * 3
    return {
        "images": len(photos),
        "boxes": len(boxes),
        "crowd_regions": sum(int(photo.crowd.sum()) for photo in photos),
        "empty": sum(not len(photo.boxes) for photo in photos),
        "left_out": sum(problem.kind == LEFT_OUT for problem in split.problems),
        "sites": count_sites(photos),
        "species": {
            name: {"images": images, "boxes": count}
            for name, (images, count) in zip(split.species[:species], by_species, strict=False)
        },
        "box_sizes": dict(zip(SIZES, counts, strict=True)),
        "box_side": dict(zip(("least", "median", "most"), spread, strict=True)),
    }


def _within(split: Split, species: int) -> Iterator[Problem]:
    if not split.photos:
        yield Problem("empty split", split.source, "holds no labelled photos.", True)
        return
    for index in np.flatnonzero(split.box_counts()[:species] == 0):
        yield Problem("absent species", split.source, f"has no box of {split.species[index]}.")
    for photo in split.photos:
        if len({box.tobytes() for box in photo.boxes}) < len(photo.boxes):
            yield Problem("repeated box", photo.path, "has the same box twice.")


def leaks(later: Inspected, earlier: Inspected, name: str) -> Iterator[Problem]:
    """What ``later`` shares with the split ``name``, and so flatters a model's scores."""
    both, count = share_sites(later.split.photos + earlier.split.photos), len(later.split.photos)
    ours, theirs = both[:count], both[count:]
    copies = originals(later.signatures, earlier.signatures)
    for i, j in copies.items():
        yield Problem("near-copy", ours[i].path, f"is a near-copy of {theirs[j].path}, in {name}.")
    groups = group_photos(ours + theirs, by_site=False).tolist()
    bursts = dict(zip(groups[len(ours) :], theirs, strict=True))
    for i, photo in enumerate(ours):
        if groups[i] in bursts and i not in copies:
            cause = f"is of one burst or video with {bursts[groups[i]].path}, in {name}."
            yield Problem("shared burst", photo.path, cause)
    shared = {p.site for p in ours if p.site} & {p.site for p in theirs}
    for site in sorted(shared) if count_sites(ours + theirs) > 1 else ():
        yield Problem("shared site", later.split.source, f"the site {site} is also in {name}.")
