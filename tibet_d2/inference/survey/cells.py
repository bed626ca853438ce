"""Positions and time zones, as people type them into a spreadsheet.

Each function raises ``ValueError`` with words that follow the cell's text.
"""

import re
from contextlib import suppress
from datetime import timedelta, timezone, tzinfo
from functools import cache
from zoneinfo import ZoneInfo, available_timezones

from tzlocal.windows_tz import win_tz

# Full-width forms, as a CJK keyboard types them, and the typographic minus.
_TO_ASCII = {code + 0xFEE0: code for code in range(0x21, 0x7F)} | {0x2212: ord("-")}
_WINDOWS_LABEL = re.compile(r"\(((?:UTC|GMT)[^()]*)\).*")  # as in "(UTC+08:00) Beijing"
_OFFSET = re.compile(
    r"(?:UTC|GMT)?\s*([+-]?)(\d{1,2})(?::?([0-5]\d)|([.,]5|[.,]75))?(?::00)?|UTC|GMT|Z"
)
_NUMBER = r"(\d+(?:[.,]\d+)?(?:E[+-]\d+)?)"
_ANGLE = re.compile(
    rf"([+-]?){_NUMBER}(?:[°º\s]+(?:{_NUMBER}['\u2032\u2019\s]+(?:{_NUMBER}[\"\u2033\u201d'\s]*)?)?)?"
)


def parse_zone(text: str) -> tzinfo:
    text = text.translate(_TO_ASCII).upper()
    if label := _WINDOWS_LABEL.fullmatch(text):
        text = label[1].strip()
    if offset := _OFFSET.fullmatch(text):
        hours = int(offset[2] or 0) + float((offset[4] or "0").replace(",", "."))
        span = timedelta(hours=hours, minutes=int(offset[3] or 0))
        with suppress(ValueError):
            return timezone(-span if offset[1] == "-" else span)
    elif name := _index_zone_names().get(text.replace(" ", "_")):
        return ZoneInfo(name)
    raise ValueError("is not a time zone. Write it as in UTC+08:00, or Asia/Shanghai.")


@cache
def _index_zone_names() -> dict[str, str]:
    """Map IANA's and Windows' names to IANA's. Abbreviations are absent: CST is ambiguous."""
    names = {name: name for name in available_timezones() if "/" in name} | win_tz
    return {key.upper().replace(" ", "_"): name for key, name in names.items()}


def parse_degrees(text: str, sides: str, limit: int) -> float:
    """``sides`` is NS or EW."""
    text = text.translate(_TO_ASCII).upper()
    angle = _ANGLE.fullmatch(text.strip(sides + " ") + " ")
    if angle and not (angle[1] and text.strip(sides) != text):
        parts = [float((x or "0").replace(",", ".")) for x in angle.groups()[1:]]
        degrees = parts[0] + parts[1] / 60 + parts[2] / 3600
        if degrees <= limit and max(parts[1:]) < 60:
            return round(-degrees if angle[1] == "-" or sides[1] in text else degrees, 7)
    raise ValueError(f"is not in degrees from -{limit} to {limit} (WGS84), as in 31.25.")
