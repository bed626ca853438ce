"""Dates and times, as people type them into a spreadsheet and as Excel saves them."""

import re
import unicodedata
from contextlib import suppress
from datetime import datetime, timedelta, timezone, tzinfo
from typing import Literal, NamedTuple

from dateutil import parser

DateOrder = Literal["DMY", "MDY", "YMD"]
DATE_ORDERS: tuple[DateOrder, ...] = "DMY", "MDY", "YMD"

EXCEL_EPOCH = datetime(1899, 12, 30)
# A date whose order its form does not show, because it does not begin with a four-digit year.
_NUMERIC_DATE = re.compile(r"(?<![\d/.:-])(\d{1,2})([/.-]) ?(\d{1,2})\2 ?(\d{4}|\d\d?)\b")
_EXIF_DATE = re.compile(r"^(\d{4}):(\d\d):(\d\d)")
_CJK_DATE = re.compile(r"(\d{4}|\d{2})\s*[年년]\s*(\d\d?)\s*[月월]\s*(\d\d?)\s*[日일号]?")
_SPACED_DATE = re.compile(r"^(\d\d?) (\d\d?) (\d{4}|\d\d)\b")
_CJK_WEEKDAY = re.compile(r"(?:星期|周).|.曜日|.요일|\([月火水木金土日]\)")
_CJK_TIME = re.compile(r"(\d\d?)\s*[时時시点]\s*(?:(\d\d?)\s*[分분]?\s*(?:(\d\d?)\s*[秒초])?)?")
_CJK_HALF_DAY = re.compile(r"(?:(上午|午前|오전)|下午|午後|오후)\s*([\d:]+)")
# Excel's serial numbers of the years 1982 to 2091, and its fractions of a day.
_SERIAL = re.compile(r"^([3-6]\d{4})([.,]\d+)?(?!\S)")
_DAY_FRACTION = re.compile(r"(?<= )0[.,]\d+(?!\S)")


class Timestamp(NamedTuple):
    time: datetime
    has_hour: bool


def parse_timestamp(text: str, order: DateOrder) -> Timestamp:
    """Parse a date with an optional time and UTC offset.

    Args:
        order: applies only to a date such as ``01/02/21``, whose form does not show it.

    Raises:
        ValueError: with a message that follows the cell's text.
    """
    with suppress(ValueError, OverflowError):
        text = _NUMERIC_DATE.sub(lambda match: _reorder_date(match, order), _normalize(text))
        one, other = (
            parser.parse(text, default=default, tzinfos=_get_offset_zone)
            for default in (datetime(2000, 1, 1, 0), datetime(2004, 3, 2, 1))
        )
        # The two defaults differ, so equal results took no part of the date from them.
        if one.date() == other.date() and 1900 < one.year < 2200:
            return Timestamp(one, one.hour == other.hour)
    raise ValueError("is not a date. Write it as in 2021-03-27, or 2021-03-27 14:30.")


def _normalize(text: str) -> str:
    """Rewrite the forms that dateutil does not read, or misreads."""
    text = _EXIF_DATE.sub(r"\1-\2-\3", unicodedata.normalize("NFKC", text))
    text = _SPACED_DATE.sub(r"\1/\2/\3", _CJK_WEEKDAY.sub(" ", text))
    text = _CJK_DATE.sub(lambda x: f"{_expand_year(x[1])}-{x[2]}-{x[3]} ", text)
    text = _CJK_TIME.sub(lambda x: ":".join(part.zfill(2) for part in x.groups("0")), text)
    text = _CJK_HALF_DAY.sub(lambda x: f"{x[2]} {'AM' if x[1] else 'PM'}", text)
    text = _SERIAL.sub(lambda x: _format_serial(x[0], "%F %T" if x[2] else "%F"), text)
    text = _DAY_FRACTION.sub(lambda x: _format_serial(x[0], "%T"), text)
    # dateutil, as POSIX does, would read UTC+8 as eight hours behind.
    return re.sub(r"(?:UTC|GMT)\s*(?=[+-])", "", text)


def _format_serial(days: str, date_format: str) -> str:
    seconds = round(float(days.replace(",", ".")) * 86400)
    return f"{EXCEL_EPOCH + timedelta(seconds=seconds):{date_format}}"


def _reorder_date(match: re.Match[str], order: DateOrder) -> str:
    fields = dict(zip(order, match.group(1, 3, 4), strict=True))
    if len(fields["Y"]) == 1 or (match[2] == "." and order == "MDY"):
        raise ValueError(f"{match[0]} is not written in the order {order}")
    return f"{datetime(_expand_year(fields['Y']), int(fields['M']), int(fields['D'])):%F}"


def _expand_year(year: str) -> int:
    return int(year) if len(year) == 4 else datetime.strptime(year, "%y").year


def _get_offset_zone(name: str | None, seconds: int | None) -> tzinfo | None:
    if name and seconds is None:
        raise ValueError(f"{name} names several time zones")
    return None if seconds is None else timezone(timedelta(seconds=seconds))
