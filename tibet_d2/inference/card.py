"""The images and videos that an input directory holds."""

from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

from ..console import say
from ..data.folders import is_system_file, walk
from ..data.media_types import get_media_type
from ..errors import UserError
from .gallery import THUMBNAILS
from .megadetector import RESULTS
from .results import DRAWN, JOURNAL

MAX_NAMES_PER_SUFFIX = 5  # in the message about skipped files


class Media(NamedTuple):
    root: Path
    names: list[str]  # of its files
    closed: dict[str, str]  # the reason for each subfolder that will not open


def find_media(path: Path) -> Media:
    if not path.exists():
        raise UserError(f"{path}: no such file or folder.")
    path = path.absolute()
    if not path.is_dir():
        if path.is_file() and get_media_type(path) == "unsupported":
            raise UserError(f"{path}: is not in an image or video format that can be decoded.")
        return Media(path.parent, [path.name], {})

    names, skipped, errors = [], defaultdict(list), list[OSError]()
    for file in _list_files(path, errors):
        name, media_type = file.relative_to(path).as_posix(), get_media_type(file)
        if media_type == "unsupported":
            skipped[file.suffix.upper()].append(name)
        elif media_type != "other":
            names.append(name)
    for suffix, files in skipped.items():
        listed = ", ".join(files[:MAX_NAMES_PER_SUFFIX])
        listed += ", ..." * (len(files) > MAX_NAMES_PER_SUFFIX)
        say(f"Skipped {len(files)} file(s) in an unsupported format ({suffix or '?'}): {listed}")
    if not names and not errors:
        raise UserError(f"{path}: holds no photos or videos.")
    closed = {Path(x.filename).relative_to(path).as_posix(): str(x.strerror) for x in errors}
    return Media(path, names, closed)


def _list_files(root: Path, errors: list[OSError]) -> list[Path]:
    """List each directory once, however many symlinks lead to it, and none of our own outputs."""
    real_root, visited = root.resolve(), set[Path]()

    def should_skip(directory: Path) -> bool:
        markers = (directory.parent / name for name in (JOURNAL, RESULTS))
        if directory.name in (DRAWN, THUMBNAILS) and any(map(Path.exists, markers)):
            return True
        target = directory.resolve()
        if directory.is_symlink() and target.is_relative_to(real_root):
            is_hidden = any(map(is_system_file, target.relative_to(real_root).parts))
            if not is_hidden:  # the walk reaches it under its own name
                return True
        is_visited = target in visited
        visited.add(target)
        return is_visited

    return list(walk(root, should_skip, errors.append))
