"""Finding the image that a label names, wherever each was put."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote

from ..dataset import Problem
from ..folders import Parts, folded, is_plain
from ..images import SUFFIXES
from .cameras import is_other_camera, names_other_camera
from .uploads import decode_exported_name, sanitize_name


class Pairing(NamedTuple):
    labels: dict[Path, Path]  # each image's label file
    problems: list[Problem]  # for the label files that fit several images
    orphans: list[Path]  # the label files that fit none


def stem(name: str) -> str:
    """What ``a.JPG``, ``a.txt`` and ``a.jpg.xml`` share."""
    for suffixes in ((".txt", ".xml"), SUFFIXES):
        start, dot, suffix = name.rpartition(".")
        name = start if dot + suffix.lower() in suffixes else name
    return folded(name)


def pair_labels(photos: Sequence[Path], labels: Sequence[Path], loosely: bool = True) -> Pairing:
    """Match label files to images by name.

    Every card has an IMG_0001, so directories count too: first all but the plain ones, then with
    ``loosely`` those that images and labels share, and then none. A directory of labels keeps to
    the first rule that pairs any of it, and never goes with another camera's images.
    """
    names = _resolve_label_names(photos, labels)
    shared = _folder_names(photos) & _folder_names(names.values())
    rules: list[Callable[[str], bool]] = [_tells, shared.__contains__, ().__contains__]
    pairs: dict[Path, Path] = {}
    problems: dict[Path, Problem] = {}
    orphans = dict.fromkeys(labels)
    for rule in rules if loosely else rules[:1]:
        photos_by_key, done = _keyed({x: x for x in photos}, rule), set()
        for key, files in _keyed({x: names[x] for x in labels}, rule).items():
            candidates = photos_by_key.get(key, [])
            directories = {photo.parent for photo in candidates}
            label, *others = [x for x in files if x.parent not in directories] or files
            owners = [x for x in candidates if not is_other_camera(label, x)]
            for file in files if owners else ():
                orphans.pop(file, None)
            if all(photo in pairs for photo in owners):
                continue
            if others or len({photo.parent for photo in owners}) > 1:
                problems[label] = _ambiguous(label, owners)
            else:
                pairs |= dict.fromkeys(owners, label)
                problems.pop(label, None)
                done.add(label.parent)
        if not (labels := [x for x in labels if x.parent not in done]):
            break
    return Pairing(pairs, list(problems.values()), list(orphans))


def report_orphans(orphans: Sequence[Path], unlabeled: Sequence[Path]) -> list[Problem]:
    """Beside ``unlabeled`` images, an orphan may be a misnamed label of one, and is an error."""
    cause = "there is no image of this name."
    if unlabeled:
        cause = (
            f"matches no image, while {len(unlabeled)} image(s) have no label file, such as "
            f"{unlabeled[0]}. Give it its image's name and subdirectory, or remove it."
        )
    return [Problem("missing photo", file, cause, bool(unlabeled)) for file in orphans]


def _resolve_label_names(images: Sequence[Path], labels: Sequence[Path]) -> dict[Path, Path]:
    """Map each label file to the path that it would have if no tool had renamed it."""
    resolve = _build_name_resolver(images, stem)
    return {x: x if (name := resolve(x.name)) == x.name else x.parent / name for x in labels}


def _build_name_resolver(images: Sequence[Path], key: Callable[[str], str]) -> Callable[[str], str]:
    """Return a function that undoes Label Studio's renaming, for a name that no image has."""
    keys = {key(image.name) for image in images}

    @cache
    def index_sanitized_names() -> dict[str, set[str]]:
        index = defaultdict(set)
        for image in images:
            index[key(sanitize_name(image.name))].add(image.name)
        return index

    def resolve_name(name: str) -> str:
        if "?d=" not in name and key(name.replace("\\", "/").rpartition("/")[2]) in keys:
            return name
        for decoded in (unquote(name), decode_exported_name(name)):
            directory, separator, file = decoded.replace("\\", "/").rpartition("/")
            originals = {file} if key(file) in keys else index_sanitized_names().get(key(file), ())
            if len(originals) == 1 and "?d=" not in decoded:
                return directory + separator + min(originals)
        return name

    return resolve_name


def _tells(name: str) -> bool:
    return not is_plain(name)


def _ambiguous(label: Path, photos: Sequence[Path]) -> Problem:
    rivals = " or ".join(map(str, photos[:2]))
    cause = f"could go with {rivals}. Give each photo one label file, in subfolders like its own."
    return Problem("ambiguous label", label, cause, True)


def _folder_names(paths: Iterable[Path]) -> set[str]:
    return {folded(name) for folder in {path.parent for path in paths} for name in folder.parts}


def _keyed(names: Mapping[Path, Path], counts: Callable[[str], bool]) -> dict[tuple, list[Path]]:
    """Group files by the stem of their entry in ``names``, and by its directories that count."""
    context = cache(lambda folder: tuple(filter(counts, map(folded, folder.parts))))
    keyed = defaultdict(list)
    for file, name in names.items():
        keyed[context(name.parent), stem(name.name)].append(file)
    return keyed


def locate(
    names: Collection[str],
    photos: Iterable[Path],
    root: Path,
    moved: bool = True,
    suffix: bool = True,
) -> dict[str, list[Path]]:
    """Return the ``photos`` whose paths end in each of ``names``, in any letter case.

    Args:
        root: the dataset's directory.
        moved: the names may begin with another machine's directories. As few are dropped as will
            match any image, and the same number from every name. An image below ``root`` whose
            directories name another camera than the dropped ones is no match.
        suffix: whether a name's suffix must match too.
    """
    photos, last = list(photos), folded if suffix else stem
    resolve_name = _build_name_resolver(photos, last)

    def key(name: str) -> Parts:
        *folders, file = name.replace("\\", "/").split("/")
        return *(folded(x) for x in folders if x not in ("", ".", "..")), last(file)

    @cache
    def conflicts(name: str, directory: Path) -> bool:
        return names_other_camera(name, directory, root)

    resolved = {name: resolve_name(name).replace("\\", "/") for name in names}
    parents = {name: path.rpartition("/")[0] for name, path in resolved.items()}
    keys, ends = {name: key(path) for name, path in resolved.items()}, defaultdict(list)
    longest = max(map(len, keys.values()), default=0)
    for photo in photos:
        parts = key(photo.as_posix())
        for length in range(1, min(longest, len(parts)) + 1):
            ends[parts[-length:]].append(photo)
    for dropped in range(longest if moved else 1):
        matches = {
            name: [
                x for x in ends[k[dropped:]] if not (dropped and conflicts(parents[name], x.parent))
            ]
            for name, k in keys.items()
            if k[dropped:] in ends
        }
        if any(matches.values()):
            return {name: images for name, images in matches.items() if images}
    return {}


def only_photo(name: str, found: Sequence[Path], source: Path) -> Path | Problem:
    if len(found) == 1:
        return found[0]
    if found:
        cause = f"{name} could be {found[0]} or {found[1]}. Add its folder to the name."
        return Problem("ambiguous label", source, cause, True)
    cause = (
        f"cannot find {name}. Restore the image under those directory names, or correct this file."
    )
    return Problem("missing photo", source, cause, True)
