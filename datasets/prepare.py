"""Turn a download into a dataset that Detectron2 finds by name. README.md has the commands."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated, Literal

import typer

from tibet_d2.console import say
from tibet_d2.data.dataset import Split, positions
from tibet_d2.data.discover import find_splits
from tibet_d2.data.export import write_splits
from tibet_d2.data.inspection import inspect
from tibet_d2.data.readers.coco import read_coco
from tibet_d2.data.splitting import divide_checked, parse_ratios
from tibet_d2.errors import plain_errors
from tibet_d2.knowledge.species import SHIPPED, by_name, distinct, name_key, read_species

RATIOS = {"tibet": "7:2:1", "lote": "70:15:15", "lila": "7:2:1"}  # the first two are the papers'


def without_faulty_photos(split: Split) -> Split:
    """LILA's labels list photos that were withheld, and you may have fetched only some folders."""
    split = inspect(split).split
    errors = [problem for problem in split.problems if problem.error]
    if errors:
        say(f"Leaving out photos for {len(errors)} errors, such as: {errors[0]}")
    faulty = {problem.photo for problem in errors}
    photos = [photo for photo in split.photos if photo.path not in faulty]
    kept = [x for x in split.problems if not x.error or not (x.photo or "photo" in x.kind)]
    return replace(split, photos=photos, problems=kept)


def with_shipped_names(split: Split) -> Split:
    """``GiantPanda`` and ``Ailuropoda_melanoleuca`` both become the species that we describe."""
    known = {
        key.replace(" ", "").replace("-", ""): x.name
        for key, x in by_name(read_species(SHIPPED)).items()
    }
    names = [known.get(name_key(x).replace(" ", "").replace("-", ""), x) for x in split.species]
    species = distinct(names)
    classes = positions(names, species)
    photos = [replace(photo, classes=classes[photo.classes]) for photo in split.photos]
    return replace(
        split, species=species, category_ids=list(range(1, len(species) + 1)), photos=photos
    )


def main(
    source: Literal["tibet", "lote", "lila"],
    labels: Annotated[Path, typer.Argument(help="The unpacked download, or its COCO .json.")],
    out: Annotated[Path, typer.Option(help="Such as datasets/NAME.")],
    photos: Annotated[Path | None, typer.Option(help="Where a .json's photos are.")] = None,
) -> None:
    """Keep the download's own splits or, if it has none, divide it by site."""
    splits = (
        {"train": read_coco(labels, photos=photos)}
        if photos
        else {name: read() for name, read in find_splits(labels).items()}
    )
    tidy = without_faulty_photos if source == "lila" else with_shipped_names
    splits = {name: tidy(split) for name, split in splits.items()}
    if len(splits) == 1:
        splits = divide_checked(splits.popitem()[1], parse_ratios(RATIOS[source]), True, 0)
    write_splits({name: split.usable() for name, split in splits.items()}, out)
    say(f"Written: {', '.join(f'{out.name}_{name}' for name in splits)}")


if __name__ == "__main__":
    with plain_errors():
        typer.run(main)
