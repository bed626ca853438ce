"""``tibet-d2 detect``: from a card's files to results, in a run that can be continued."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from .. import processes
from ..console import ProgressBar, say
from ..data.images import UnreadablePhoto
from ..data.media_types import get_media_type
from ..errors import UserError
from ..files import compute_fingerprint
from .card import Media
from .detector import Detector
from .gallery import shown_frame, thumbnail, thumbnail_name
from .journal import Entry, Journal, open_journal
from .media import View, read_ahead, read_frames, views
from .megadetector import to_detections
from .outputs import LEDGER, Outputs
from .results import JOURNAL, PAGE, TABLE, claim_outputs, write_outputs
from .resume import check_still_readable, reconcile_files, restore_results


@dataclass(frozen=True)
class Options:
    tile: int | None = None
    interval: float = 1.0  # seconds between the frames that are taken from a video
    draw: bool = False


# A file's entry and, if it could be read, its fingerprint and thumbnail.
Result = tuple[Entry, str | None, bytes]
Note = Callable[[str], None]  # is told how far a long file has come


def detect_files(media: Media, out: Path, load: Callable[[], Detector], options: Options) -> None:
    """The model is loaded only once the paths are found good.

    Of several processes, the first keeps the results and writes every output.
    """
    root, names, closed = media
    if not processes.is_first():
        _agree(detector := load(), options)
        list(_results(detector, root, processes.from_first([]), options, lambda _: None))
        return
    outputs = Outputs(out)
    claim_outputs(outputs, root, names, options.draw)
    with open_journal(out / JOURNAL, is_ours=(out / LEDGER).exists()) as journal:
        reconcile_files(journal, media, out)
        journal.settings = _agree(detector := load(), options)
        journal.forget_failures()
        restore_results(journal, media, out)
        for name, reason in closed.items():
            journal.add(_failure(root, name, reason), None)
        _detect(journal, detector, media, out, options)
        write_outputs(journal, detector, root, outputs, options.draw)
        counts = Counter(
            "failed" if "failure" in x else "found" if x["detections"] else "empty" for x in journal
        )
    if not counts["found"] + counts["empty"]:
        raise UserError(f"{root}: no file could be read. The reasons are in {out / TABLE}")
    say(
        f"{counts['found']} files have detections, {counts['empty']} are empty, and "
        f"{counts['failed']} could not be read. See {out / PAGE}"
    )


def _failure(root: Path, name: str, reason: str) -> Entry:
    # MegaDetector's validator asks these even of a video that failed.
    is_video = get_media_type(root / name) == "video"
    video = {"frame_rate": -1.0, "frames_processed": []} if is_video else {}
    return {"file": name, "failure": reason, "detections": None} | video


def _agree(detector: Detector, options: Options) -> str:
    """The digest of the run's settings."""
    digests = processes.from_all(detector.digest(options.tile, options.interval))
    if len(set(digests)) > 1:
        raise UserError("The processes differ in their model, settings, precision or release.")
    return digests[0]


def _detect(
    journal: Journal, detector: Detector, media: Media, out: Path, options: Options
) -> None:
    total, left = len(media.names), [x for x in media.names if not journal.is_done(x)]
    if len(left) < total:
        say(f"Continuing: {total - len(left)} of {total} files are done.")
    with ProgressBar("Detecting", total, total - len(left)) as bar:
        for entry, digest, picture in _results(
            detector, media.root, processes.from_first(left), options, partial(bar.advance, 0)
        ):
            if digest is None:
                check_still_readable(journal, media.root, entry, out)
                say(str(UnreadablePhoto(media.root / entry["file"], entry["failure"])))
            else:
                file = out / thumbnail_name(digest, entry)
                file.parent.mkdir(parents=True, exist_ok=True)
                file.write_bytes(picture)
            journal.add(entry, digest)
            bar.advance()


def _results(
    detector: Detector, root: Path, names: list[str], options: Options, note: Note
) -> Iterator[Result]:
    """This process does its share, and the first gets them all."""
    network, tile, own = detector.network, options.tile, processes.share(names)
    decoded = read_ahead(
        (root / name for name in own),
        lambda path: views(read_frames(path, network.about, tile, options.interval), network, tile),
        1 if tile else max(1, processes.count_threads() // 4),  # a large image takes much memory
    )

    def result(name: str, inputs: Iterable[View]) -> Result:
        try:
            entry, picture = _read(name, inputs, detector, note)
        except UnreadablePhoto as error:
            return _failure(root, name, error.reason), None, b""
        try:
            return entry, compute_fingerprint(root / name), picture
        except (OSError, UserError) as error:  # it has gone since it was decoded
            return _failure(root, name, getattr(error, "strerror", "it has gone")), None, b""

    return processes.collect(map(result, own, decoded), len(names))


def _read(name: str, inputs: Iterable[View], detector: Detector, note: Note) -> tuple[Entry, bytes]:
    """A file's results, and its thumbnail."""
    entry: Entry = {"file": name, "detections": []}
    for frame, found, person_boxes in detector.frames(inputs):
        entry["detections"] += to_detections(found, frame.size, detector.classes, frame.number)
        entry["width"], entry["height"] = frame.size
        if frame.time:
            entry["datetime"] = str(frame.time)
        if frame.number is not None:
            entry["frame_rate"] = round(frame.rate or 0, 4)
            entry.setdefault("frames_processed", []).append(frame.number)
            note(f"{frame.number / (frame.rate or 1):.0f} s into a video")
        if frame.number == shown_frame(entry):
            shown, blurred = frame.image, (person_boxes / (frame.size * 2)).round(4).tolist()
    return entry | ({"blurred": blurred} if blurred else {}), thumbnail(shown, blurred)
