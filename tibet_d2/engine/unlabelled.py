"""Which of a folder's photos may be learned from without flattering the scores."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from ..console import say
from ..data.copies import originals
from ..data.dataset import Photo, Split
from ..data.groups import group_photos
from ..data.images import is_photo
from ..data.inspection import Inspected, inspect, inspect_files
from ..errors import UserError
from ..files import compute_fingerprint
from ..inference.card import Media, find_media

SAME_PICTURE = 0.99


def new_photos(folder: Path, train: Sequence[Photo], scored: Sequence[Photo]) -> Media:
    """Those in ``folder`` that are not labelled already, and would not flatter the scores."""
    root, names, _ = find_media(folder)
    photos = {root / name: name for name in names if is_photo(Path(name))}
    found = inspect_files(list(photos))
    learned, kept_out = (inspect(Split(str(folder), [], [], list(x))) for x in (train, scored))
    labelled = {compute_fingerprint(x.path) for x in learned.split.photos + kept_out.split.photos}
    flattering = _flattering(found, learned, kept_out)
    chosen = [
        photos[photo.path]
        for i, photo in enumerate(found.split.photos)
        if compute_fingerprint(photo.path) not in labelled and i not in flattering
    ]
    unreadable = len(found.split.problems)
    left_out = (
        f"{len(photos) - unreadable - len(chosen)} are labelled or are like a validation or test "
        f"photo, and {unreadable} cannot be read"
    )
    if not chosen:
        raise UserError(f"{folder}: holds no photos to learn from: {left_out}.")
    say(f"{folder}: {len(chosen)} photos to learn from; {left_out}.")
    return Media(root, chosen, {})


def _flattering(found: Inspected, learned: Inspected, scored: Inspected) -> set[int]:
    """Copies and bursts of scored photos, and the views and folders that only those have."""
    ours, theirs, known = (
        [replace(x, site=str(x.path.parent.resolve()), burst=None) for x in seen.split.photos]
        for seen in (found, scored, learned)
    )
    groups = group_photos(ours + theirs, by_site=False).tolist()
    bursts, sites = set(groups[len(ours) :]), {x.site for x in theirs} - {x.site for x in known}
    alike, familiar = (originals(found.signatures, x.signatures).keys() for x in (scored, learned))
    return (
        {i for i, photo in enumerate(ours) if groups[i] in bursts or photo.site in sites}
        | originals(found.signatures, scored.signatures, SAME_PICTURE).keys()
        | (alike - familiar)
    )
