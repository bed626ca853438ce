"""Walking a user's folders, and what their names mean."""

import os
import re
import unicodedata
from collections.abc import Callable, Collection, Iterable, Iterator
from functools import cache
from pathlib import Path

Parts = tuple[str, ...]  # the components of a relative path

SPLIT_NAMES = {
    "train": "train",
    "training": "train",
    "val": "val",
    "valid": "val",
    "validation": "val",
    "test": "test",
    "testing": "test",
}
_SYSTEM_FILE = re.compile(
    r"\..*|__macosx|@eadir|\$recycle\.bin|system volume information|lost\+found"
)
# The DCF standard's directories: a number from 100 to 999, and five characters of the maker's.
_DCF_DIRECTORY = re.compile(r"[1-9]\d\d([A-Z_][A-Z_\d]{4})")
_MAKER_SUFFIX = re.compile(
    r"RECNX|EK\d{3}|_BTCF|MEDIA|MFCAM|STLTH|CUDDY|SYCAM|DSCIM|CANON|EOS..|NIKON|MSDCF|OLYMP|_PANA"
    r"|_FUJI|GOPRO|APPLE|ANDRO|PHOTO|VIDEO|MOVIE|_(?!20)\d{4}"
)
_PLAIN_WORDS = re.compile(
    r"(jpeg)?images?|imgs?|photos?|pictures|labels?|annotations?|xmls?|txt|data(set)?|set|obj"
)


def walk(
    folder: Path,
    skip: Callable[[Path], bool] | None = None,
    on_error: Callable[[OSError], None] | None = None,
    above: tuple[Path, ...] = (),
) -> Iterator[Path]:
    """Yield every file at any depth, in order, except system files.

    Args:
        skip: returns True for a subdirectory that is not to be entered.
        on_error: receives the error of a directory that cannot be listed. By default it is raised.
        above: the real paths of the enclosing directories. A link back to one is not followed.
    """
    real = folder.resolve()
    if any(ancestor.is_relative_to(real) for ancestor in above):
        return
    try:
        with os.scandir(folder) as scan:
            entries = sorted((x.name, _is_directory(x)) for x in scan if not is_system_file(x.name))
    except OSError as error:
        if on_error is None:
            raise
        on_error(error)
        return
    for name, is_folder in entries:
        if not is_folder:
            yield folder / name
        elif not (skip and skip(folder / name)):
            yield from walk(folder / name, skip, on_error, (*above, real))


def _is_directory(entry: os.DirEntry[str]) -> bool:
    # DirEntry.is_dir raises ELOOP for a symlink that leads to itself.
    return Path(entry).is_dir() if entry.is_symlink() else entry.is_dir()


def is_system_file(name: str) -> bool:
    return bool(_SYSTEM_FILE.fullmatch(name.lower()))


def folded(name: str) -> str:
    """A file's name as Windows and macOS compare it."""
    return unicodedata.normalize("NFC", name).casefold()


@cache
def _words(name: str) -> list[str]:
    return [x for x in re.findall(r"[^\W\d_]+", name.lower()) if not _PLAIN_WORDS.fullmatch(x)]


def is_plain(name: str) -> bool:
    """A folder such as ``images`` or ``Annotations``, which names only a kind of file."""
    return not _words(name) and not re.search(r"\d", name)


def strip_camera_made(directories: Collection[Parts]) -> dict[Parts, Parts]:
    """Map each directory to its parts without those that a camera created, such as ``100RECNX``.

    A user's ``101_WEST`` has the same form. So such a name counts only inside ``DCIM``, with a
    known maker's suffix, or beside a sibling with the same suffix and the first number, 100.
    """
    prefixes = {parts[: i + 1] for parts in directories for i in range(len(parts))}

    def is_camera_made(parent: Parts, name: str) -> bool:
        if not (match := _DCF_DIRECTORY.fullmatch(name)):
            return name.upper() == "DCIM"
        return bool(
            (parent and parent[-1].upper() == "DCIM")
            or _MAKER_SUFFIX.fullmatch(match[1])
            or {(*parent, f"100{match[1]}"), (*parent, f"101{match[1]}")} <= prefixes
        )

    return {
        parts: tuple(name for i, name in enumerate(parts) if not is_camera_made(parts[:i], name))
        for parts in directories
    }


def split_of(names: Iterable[str]) -> str | None:
    """The split that one of these names, as ``train2017`` does and ``test site`` does not."""
    return next(filter(None, (SPLIT_NAMES.get(" ".join(_words(name))) for name in names)), None)
