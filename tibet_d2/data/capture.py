"""When an image or a video was taken, by the camera's clock. The file's mtime is never used."""

import re
import struct
from collections.abc import Mapping
from contextlib import suppress
from datetime import datetime, timedelta
from pathlib import Path
from typing import Any

from PIL import ExifTags

from .images import opened

_TIMESTAMP = re.compile(
    r"\s*(\d{4})" + r"\D{1,2}(\d\d?)" * 4 + r"(?:[^\d+-](\d\d?)|-(\d\d)(?![:\d]))?[.\d]*\s*([AP]M)?"
)
_COMPACT_TIMESTAMP = re.compile(r"^(\d{4})(\d\d)(\d\d)[ _T]?(\d\d)(\d\d)(\d\d)")
_CAPTURE_TAGS = ExifTags.Base.DateTimeOriginal, ExifTags.Base.DateTimeDigitized
_SAVE_TAGS = ExifTags.Base.DateTime, ExifTags.Base.Software
# These programs set EXIF's DateTime to the time at which they save the file.
_EDITORS = re.compile(
    r"acdsee|adobe|affinity|darktable|digikam|faststone|gimp|irfan|lightroom|magick|paint|photos"
    r"|picasa|preview|shotwell|windows|xnview",
    re.IGNORECASE,
)
# Reconyx's RapidFire and first HyperFire cameras write the time only into their maker note.
_RECONYX_VERSION = b"\x01\xf1"
_RECONYX_TIME = struct.Struct("<22x6H")
_AVI_HEADER_BYTES = 2**16
_AVI_TIME_CHUNK = re.compile(rb"IDIT.{4}([ -~]+)", re.DOTALL)


def parse_timestamp(value: object) -> datetime | None:
    """Parse a year, month, day, hour, minute and optional second, and ignore any UTC offset."""
    text = value.decode("latin-1") if isinstance(value, bytes) else str(value)
    if not (match := _TIMESTAMP.match(_COMPACT_TIMESTAMP.sub(r"\1:\2:\3 \4:\5:\6", text).upper())):
        return None
    year, month, day, hour, minute = map(int, match.groups()[:5])
    second = int(match[6] or match[7] or 0)
    if match[8]:
        hour = hour % 12 + 12 * (match[8] == "PM")
    with suppress(ValueError):
        # Some cameras count the hours of a day from 1 to 24. 1970 and before mean "not set".
        time = datetime(year, month, day, 0 if hour == 24 else hour, minute, second)
        return time if year > 1970 else None
    return None


def capture_time(path: Path) -> datetime | None:
    """Return the capture time in an image's EXIF data, if it has one."""
    tags: dict[int, Any] = {}
    with opened(path) as image, suppress(SyntaxError, struct.error):
        exif = image.getexif()
        tags = {tag: exif[tag] for tag in exif.keys() & {*_CAPTURE_TAGS, *_SAVE_TAGS}}
        tags |= exif.get_ifd(ExifTags.IFD.Exif)
    for tag in _CAPTURE_TAGS:
        if time := parse_timestamp(tags.get(tag)):
            return time
    note = tags.get(ExifTags.Base.MakerNote)
    if isinstance(note, bytes) and note.startswith(_RECONYX_VERSION):
        with suppress(ValueError, struct.error):
            second, minute, hour, month, day, year = _RECONYX_TIME.unpack_from(note)
            return datetime(year, month, day, hour, minute, second)
        return None
    save_time, software = map(tags.get, _SAVE_TAGS)
    if tags.keys() & _CAPTURE_TAGS or _EDITORS.search(str(software)):
        return None
    return parse_timestamp(save_time)


def get_video_start(path: Path, metadata: Mapping[str, str]) -> datetime | None:
    """Return the local time of a video's first frame, from its container's ``metadata``.

    ``creation_time`` is nominally UTC, but trail cameras write their own clock's time there. So it
    is converted only if the file states an offset.
    """
    tags = {key.lower(): value for key, value in metadata.items()}
    for key in ("com.apple.quicktime.creationdate", "date"):
        if time := parse_timestamp(tags.get(key)):
            return time
    if time := parse_timestamp(tags.get("creation_time")):
        with suppress(KeyError, ValueError):
            offset = datetime.strptime(tags["com.samsung.android.utc_offset"], "%z").utcoffset()
            return time + (offset or timedelta())
        return time
    with path.open("rb") as file:  # FFmpeg drops an AVI's IDIT chunk if it is in EXIF's form
        header = file.read(_AVI_HEADER_BYTES).partition(b"movi")[0]
    chunk = header.startswith(b"RIFF") and _AVI_TIME_CHUNK.search(header)
    return parse_timestamp(chunk[1]) if chunk else None
