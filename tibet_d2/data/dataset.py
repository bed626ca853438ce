"""The one form that every reader of labels gives."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime
from itertools import accumulate
from pathlib import Path

import numpy as np

from ..console import say
from ..errors import UserError
from ..knowledge.species import distinct, name_key

LEFT_OUT, GUESSED = "left out", "model-labelled"
WORTH_SAYING = "no label file", "unused labels", GUESSED


@dataclass(frozen=True, slots=True)
class Photo:
    """A photo and its animals. With no boxes, it is a frame known to be empty."""

    id: int | str
    path: Path
    width: int
    height: int
    boxes: np.ndarray  # [N, 4] corners, in the upright photo's pixels
    classes: np.ndarray  # [N] positions in the split's ``species``
    crowd: np.ndarray  # [N] COCO's iscrowd: neither learned nor counted as missed
    site: str | None = None
    burst: str | None = None
    time: datetime | None = None
    descriptor: np.ndarray | None = None  # for finding near-duplicates, once it has been decoded


@dataclass(frozen=True, slots=True)
class Problem:
    """An error stops training and evaluation. Anything else is a warning."""

    kind: str
    file: str | Path
    cause: str
    error: bool = False
    photo: Path | None = None  # whose labels it spoils, where ``file`` holds those of many

    def __str__(self) -> str:
        return f"{self.file}: {self.cause}"


@dataclass(frozen=True)
class Split:
    source: str  # for messages
    species: list[str]
    category_ids: list[int]  # the labels' own id for each species
    photos: list[Photo]
    problems: list[Problem] = field(default_factory=list)

    def usable(self) -> "Split":
        """Itself, if it has no errors. It says how many photos were left out, and why."""
        refuse(self.problems)
        for cause, count in Counter(p.cause for p in self.problems if p.kind == LEFT_OUT).items():
            say(f"{self.source}: {count} photo(s) {cause}")
        for problem in (x for x in self.problems if x.kind in WORTH_SAYING):
            say(str(problem))
        if not self.photos:
            raise UserError(f"{self.source}: holds no labelled photos.")
        return self

    def box_counts(self) -> np.ndarray:
        """Of each species, without crowds."""
        classes = np.concatenate([np.zeros(0, int), *(p.classes[~p.crowd] for p in self.photos)])
        return np.bincount(classes, minlength=len(self.species))

    def boxed_species(self) -> list[str]:
        """Those that can be learned. Roboflow, for one, adds a category that has no boxes."""
        return [name for name, count in zip(self.species, self.box_counts(), strict=True) if count]

    def led_by(self, species: Sequence[str]) -> "Split":
        """With ``species`` as its first classes, matched by name, and then its own others."""
        names = distinct([*species, *self.species])
        classes, own = positions(self.species, names), self.category_ids
        ids = dict(zip(classes.tolist(), own, strict=True))
        spare = iter(range(max(own, default=0) + 1, 2**63))
        return replace(
            self,
            species=names,
            category_ids=[ids[i] if i in ids else next(spare) for i in range(len(names))],
            photos=[replace(p, classes=classes[p.classes]) for p in self.photos],
        )

    def for_training(self, species: Sequence[str]) -> list[Photo]:
        """The photos without their crowd boxes, and with classes that index ``species``."""
        split = self.led_by(species)
        if unknown := [x for x in split.boxed_species() if x not in species]:
            raise UserError(f"{self.source}: {unknown[0]} is not one of {', '.join(species)}.")
        photos = []
        for p in split.photos:
            keep = ~p.crowd
            if keep.any() or not len(keep):  # a photo of only a crowd is not an empty frame
                single = replace(p, boxes=p.boxes[keep], classes=p.classes[keep])
                photos.append(replace(single, crowd=p.crowd[keep]))
        return photos


def refuse(problems: Iterable[Problem]) -> None:
    if errors := [problem for problem in problems if problem.error]:
        more = f"\n`tibet-d2 check` lists all {len(errors)} errors." if errors[1:] else ""
        raise UserError(f"{errors[0]}{more}")


def positions(names: Iterable[str], among: Sequence[str]) -> np.ndarray:
    position = {name_key(name): i for i, name in enumerate(among)}
    return np.array([position[name_key(name)] for name in names], dtype=int)


def share_sites(photos: Sequence[Photo]) -> list[Photo]:
    """A split with one camera knows ``cam1/april`` for a site, where another knows ``cam1``."""
    sites = {photo.site for photo in photos}
    whole = {
        site: next((x for x in accumulate(site.split("/"), "{}/{}".format) if x in sites), site)
        for site in sites
        if site
    }
    return [replace(photo, site=whole[photo.site]) if photo.site else photo for photo in photos]


def merge(splits: Sequence[Split]) -> Split:
    """One split of them all. If there are several, the photos are numbered afresh."""
    if len(splits) == 1:
        return splits[0]
    first = splits[0].led_by(distinct(name for split in splits for name in split.species))
    photos = share_sites([p for split in splits for p in split.led_by(first.species).photos])
    return replace(
        first,
        source=", ".join(split.source for split in splits),
        photos=[replace(photo, id=id) for id, photo in enumerate(photos, 1)],
        problems=[problem for split in splits for problem in split.problems],
    )
