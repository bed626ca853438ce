"""Reconciling an output directory's stored results with the files that are there now."""

import os
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path, PurePosixPath

from ..console import say, track
from ..errors import UserError
from ..files import compute_fingerprint, read_json
from .card import Media
from .gallery import thumbnail_name
from .journal import Entry, Journal
from .megadetector import RESULTS, check_replaceable, remove_still_frame
from .results import DRAWN


def reconcile_files(journal: Journal, media: Media, output_directory: Path) -> None:
    """Follow renamed files, hide deleted ones and forget changed ones.

    Raises:
        UserError: if ``media`` is another card or a part of this one, or cannot be read any more.
    """
    stored = dict(journal.fingerprints())
    if not stored:
        return
    current = _compute_fingerprints(media, stored, output_directory)
    stale = {name: value for name, value in stored.items() if current.get(name) != value}
    if not stale:
        return
    for name in (x for x in media.names if x not in stored):
        with suppress(OSError, UserError):  # detection reports it
            current[name] = compute_fingerprint(media.root / name)
    new = {name: value for name, value in current.items() if stored.get(name) != value}
    renamed = _match_renamed(stale, new)
    changed = [name for name in stale if name in current and name not in renamed]
    absent = [name for name in stale if name not in current and name not in renamed]

    kept_count, added_count = len(stored) - len(changed) - len(absent), len(new) - len(renamed)
    if len(changed) >= kept_count or min(len(absent), added_count) > kept_count:
        name = (changed or absent)[0]
        raise UserError(
            f"{output_directory}: holds the results of other photos: {name} is not "
            f"{'the same file ' * bool(changed)}in {media.root}. Choose another --out."
        )
    if absent:
        _check_deleted(absent, stored, media, output_directory)
        say(f"{len(absent)} file(s) are gone and left out of the outputs, such as {absent[0]}.")
    journal.update_names(renamed, changed)
    journal.absent = set(absent)
    for name in stale:
        if ".." not in PurePosixPath(name).parts and not name.startswith("/"):
            (output_directory / DRAWN / f"{name}.jpg").unlink(missing_ok=True)


def _compute_fingerprints(
    media: Media, stored: Mapping[str, str], output_directory: Path
) -> dict[str, str]:
    """Return the present fingerprint of each stored file that is still listed."""
    names, fingerprints = [x for x in media.names if x in stored], {}
    for name in track(names, "Comparing", len(names), 5000):
        try:
            fingerprints[name] = compute_fingerprint(media.root / name)
        except (OSError, UserError) as error:
            reason = getattr(error, "strerror", "it is not a regular file any more")
            raise _build_read_error(media.root / name, reason, output_directory) from error
    return fingerprints


def _match_renamed(stale: Mapping[str, str], new: Mapping[str, str]) -> dict[str, str]:
    """Map old names to new names by fingerprint. Copies of one file are matched in name order."""
    old_names, new_names = defaultdict[str, list[str]](list), defaultdict[str, list[str]](list)
    for groups, fingerprints in ((old_names, stale), (new_names, new)):
        for name in sorted(fingerprints):
            groups[fingerprints[name]].append(name)
    return {
        old_name: new_name
        for fingerprint, names in old_names.items()
        if len(names) == len(new_names[fingerprint])
        for old_name, new_name in zip(names, new_names[fingerprint], strict=True)
    }


def _check_deleted(
    absent: list[str], stored: Iterable[str], media: Media, output_directory: Path
) -> None:
    """Refuse ``absent`` files that may still exist: on a removed card, or outside PATH."""
    counts = Counter(parent for name in absent for parent in PurePosixPath(name).parents)
    for directory, count in counts.items():
        path = media.root / directory
        if reason := media.closed.get(str(directory)):
            raise _build_read_error(path, reason, output_directory)
        if path.is_symlink() and not path.exists():
            raise _build_read_error(path, "its target is missing", output_directory)
        if count > 1 and path.is_dir() and not any(path.iterdir()):  # a card's mount point
            raise _build_read_error(path, "the directory is empty", output_directory)
    # If PATH is a subdirectory of the earlier one, the stored names begin with its own.
    prefixes = {
        PurePosixPath(name).parts[:depth]
        for name in stored
        for depth in range(1, name.count("/") + 1)
    }
    depth = max((len(x) for x in prefixes if media.root.parts[-len(x) :] == x), default=0)
    earlier_root = (media.root, *media.root.parents)[depth]
    for name in absent:
        if (path := earlier_root / name).is_file():
            raise UserError(
                f"{output_directory}: holds the results of other photos too, such as {path}. Give "
                "the directory that holds them all, or choose another --out."
            )


def check_still_readable(
    journal: Journal, root: Path, failure: Entry, output_directory: Path
) -> None:
    """Stop the run if a file failed because its medium has gone, before any output is replaced."""
    path = root / failure["file"]
    if not os.path.lexists(path) or journal.was_decoded(failure["file"]):
        raise _build_read_error(path, failure["failure"], output_directory)


def _build_read_error(path: Path, reason: str, output_directory: Path) -> UserError:
    return UserError(
        f"{path}: can no longer be read: {reason}. The outputs in {output_directory} are unchanged."
        "\nReconnect the card, or remove that path, and give the same command again."
    )


def restore_results(journal: Journal, media: Media, output_directory: Path) -> None:
    """Refill an empty journal from ``detections.json``, if the same settings produced that."""
    file = output_directory / RESULTS
    if any(journal.fingerprints()) or not file.exists():
        return
    content, names = read_json(file), set(media.names)
    entries = [remove_still_frame(x) for x in content["images"] if "failure" not in x]
    present = [entry for entry in entries if entry["file"] in names]
    unchanged = []
    for entry in present:
        fingerprint = compute_fingerprint(media.root / entry["file"])
        # A thumbnail is named for its file's fingerprint, which shows that the file is unchanged.
        if (output_directory / thumbnail_name(fingerprint, entry)).exists():
            unchanged.append((entry, fingerprint))
    if entries and 2 * len(unchanged) <= len(present):
        check_replaceable(file, media.root, names)
    stored = [entry["file"] for entry in entries]
    _check_deleted([name for name in stored if name not in names], stored, media, output_directory)
    if content["info"].get("settings_digest") == journal.settings:
        for entry, fingerprint in unchanged:
            journal.add(entry, fingerprint)
