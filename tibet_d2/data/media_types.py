"""Classifying a file by its suffix or, where that does not decide, by its content."""

from contextlib import suppress
from pathlib import Path
from typing import Literal

from . import images, video

MediaType = Literal["image", "video", "unsupported", "other"]

# Pillow would decode only the preview inside a raw file. A THM or LRV duplicates its video.
_UNSUPPORTED = {
    *(".3fr", ".arw", ".cr2", ".cr3", ".crw", ".dng", ".erf", ".gpr", ".iiq", ".nef", ".nrw"),
    *(".orf", ".pef", ".raf", ".raw", ".rw2", ".rwl", ".sr2", ".srw", ".x3f"),
    *(".lrf", ".lrv", ".thm"),
}
_NOT_MEDIA = {
    *(".cfg", ".csv", ".db", ".ddb", ".docx", ".html", ".ini", ".json", ".log", ".md", ".pdf"),
    *(".sqlite", ".sqlite-wal", ".srt", ".tdb", ".txt", ".xlsx", ".xml", ".xmp", ".yaml", ".yml"),
}


def get_media_type(path: Path) -> MediaType:
    """Return ``"unsupported"`` for what may be media but is not decoded, ``"other"`` for text."""
    suffix = path.suffix.lower()
    if suffix in _NOT_MEDIA:
        return "other"
    if suffix in _UNSUPPORTED:
        return "unsupported"
    if suffix in video.SUFFIXES:
        return "video"
    if suffix in images.SUFFIXES and suffix not in (".apng", ".gif"):
        return "image"
    with suppress(images.UnreadablePhoto), images.opened(path) as image:
        is_animation = image.format in ("GIF", "PNG") and getattr(image, "is_animated", False)
        if not (is_animation or suffix in (".mjpeg", ".mjpg")):
            return "image"
    with suppress(images.UnreadablePhoto), video.open_video(path):
        return "video"
    return "image" if suffix in images.SUFFIXES else "unsupported"
