"""The table of deployments, as people save it from a spreadsheet."""

import re
import unicodedata
from collections.abc import Callable, Collection, Mapping, Sequence
from datetime import datetime, time, timedelta, timezone, tzinfo
from pathlib import Path
from typing import Any

from ...errors import UserError
from ...knowledge.species import one_line
from .cells import parse_degrees, parse_zone
from .dates import DATE_ORDERS, DateOrder, Timestamp, parse_timestamp
from .deployments import Deployment, Period
from .spreadsheet import read_candidate_tables

# Each column's headings, the likeliest first, without spaces, case or a remark in brackets.
HEADINGS = {
    "deployment": "deploymentid deployment folder camera cameraid station stationid site siteid id",
    "folder": "folder directory path",
    "latitude": "latitude lat decimallatitude",
    "longitude": "longitude lon long lng decimallongitude",
    "start": "deploymentstart start startdate setupdate dateset datedeployed deploymentdate",
    "end": "deploymentend end enddate retrievaldate dateretrieved datecollected",
    "timezone": "timezone tz utcoffset",
    "location": "locationname location station site",
}
OPTIONAL = "folder", "timezone", "location"
_OUTAGE = re.compile(r"((?:problem|outage)\d*)(?:(from|start)|to|end)")  # camtrapR's Problem1_from
_MISSING = "", "NA", "N/A", "#N/A", "-"
_ZONE = r"\(.*\b((?:UTC|GMT)(?:\s*[+-][\d:]+)?).*\)"
# Only a remark that is nothing but a side says on which side every cell lies.
_SIDE = r"(?i)\(\s*(?:[°ºo]|(?:decimal )?deg(?:rees|\.)?)?\s*({})(?:{})?\s*\)"
_REMARKS = {
    "latitude": _SIDE.format("S", "outh"),
    "longitude": _SIDE.format("W", "est"),
    **dict.fromkeys(("start", "start time", "end", "end time"), f"(?i){_ZONE}"),
}

Row = dict[str, str]


class _RowError(UserError):
    def __init__(self, file: Path, line: int, error: ValueError) -> None:
        super().__init__(f"{file}: line {line}: {error}")
        self.line = line


def read_deployments(file: Path, zone: tzinfo | None) -> list[list[Deployment]]:
    """Return each distinct, valid interpretation of the table.

    There are several if its dates are valid in more than one of ``DATE_ORDERS``.

    Args:
        zone: for the rows that give none.
    """
    rows = _read_rows(file)
    if not rows:
        raise UserError(f"{file}: has no rows below its headings.")
    _qualify_repeated_ids(rows.values())
    interpretations, errors = list[list[Deployment]](), []
    for order in DATE_ORDERS:
        try:
            if (deployments := _parse_rows(rows, order, zone, file)) not in interpretations:
                interpretations.append(deployments)
        except _RowError as error:
            errors.append(error)
    if not interpretations:  # the order that got furthest is the likeliest
        raise max(errors, key=lambda x: (x.line, "is not a date" not in str(x)))
    return interpretations


def _qualify_repeated_ids(rows: Collection[Row]) -> None:
    """In camtrapR's layout, every station may have a ``Camera1``, in ``Station/Camera1``."""
    if len({row["deployment"] for row in rows}) < len(rows):
        for row in (x for x in rows if x.get("location") not in (None, "", x["deployment"])):
            row["deployment"] = f"{row['location']}/{row['deployment']}"


def _parse_rows(
    rows: Mapping[int, Row], order: DateOrder, zone: tzinfo | None, file: Path
) -> list[Deployment]:
    deployments: dict[str, Deployment] = {}
    for line, row in rows.items():
        try:
            deployment = _parse_row(row, order, zone)
            if deployments.setdefault(deployment.id, deployment) is not deployment:
                raise ValueError(
                    f"{deployment.id} is listed twice. Give each period a name of its own, "
                    "and add a column `folder`."
                )
        except ValueError as error:
            raise _RowError(file, line, error) from error
    return list(deployments.values())


def _read_rows(file: Path) -> dict[int, Row]:
    """By line, from below the headings, which a title may precede."""
    fewest_lacking = list(HEADINGS)
    for lines in read_candidate_tables(file):
        for _, cells in lines:
            headings = [_normalize_heading(cell) for cell in cells]
            columns = _find_columns(headings)
            if lacking := [key for key in HEADINGS if key not in columns and key not in OPTIONAL]:
                fewest_lacking = min(fewest_lacking, lacking, key=len)
                continue
            rows, remarks = {}, _find_remarks(headings, columns)
            for line, cells in lines:
                if any(cells[len(headings) :]):  # as after a decimal comma
                    raise UserError(f"{file}: line {line}: has more cells than there are headings.")
                rows[line] = {key: "".join(cells[i : i + 1]) for key, i in columns.items()}
                rows[line] |= remarks
            return rows
    headed = " and one headed ".join(f"`{key}`" for key in fewest_lacking if key not in OPTIONAL)
    raise UserError(f"{file}: needs a column headed {headed}.")


def _normalize_heading(cell: str) -> str:
    return unicodedata.normalize("NFKC", cell).replace("[", "(").replace("]", ")")


def _find_columns(headings: Sequence[str]) -> dict[str, int]:
    keys = [re.sub(r"\([^()]*\)|[\W_]", "", cell).lower() for cell in headings]
    matches = {
        key: [keys.index(x) for x in names.split() if x in keys] for key, names in HEADINGS.items()
    }
    columns = {key: indices[0] for key, indices in matches.items() if indices}
    for key in columns.keys() & {"start", "end"}:  # a day and an hour may have a column each
        day = keys[columns[key]]
        if (hour := day.replace("date", "time") if "date" in day else f"{day}time") in keys:
            columns[f"{key} time"] = keys.index(hour)
    for index, outage in enumerate(map(_OUTAGE.fullmatch, keys)):
        if outage:
            columns[f"{outage[1]}_{'from' if outage[2] else 'to'}"] = index
    return columns


def _find_remarks(headings: Sequence[str], columns: Mapping[str, int]) -> Row:
    """What a heading such as ``Latitude (°S)`` or ``Start (UTC)`` adds to each of its cells."""
    matches = {
        key: re.search(_REMARKS[key], headings[columns[key]]) for key in columns.keys() & _REMARKS
    }
    return {f"{key} remark": match[1] for key, match in matches.items() if match}


def _parse_cell(row: Row, key: str, parse: Callable[..., Any], *args: Any) -> Any:
    if not row.get(key):
        raise ValueError(f"{key} is blank. Fill it in.")
    parts = (row.get(key + suffix, "") for suffix in ("", " time", " remark", " time remark"))
    text = one_line(" ".join(x for i, x in enumerate(parts) if i == 0 or x not in _MISSING))
    try:
        return parse(text, *args)
    except ValueError as error:
        raise ValueError(f"{key} {text!r} {error}") from error


def _parse_row(row: Row, order: DateOrder, zone: tzinfo | None) -> Deployment:
    id = _parse_cell(row, "deployment", str)
    position = (
        _parse_cell(row, "latitude", parse_degrees, "NS", 90),
        _parse_cell(row, "longitude", parse_degrees, "EW", 180),
    )
    start = _parse_cell(row, "start", parse_timestamp, order).time
    zone = _parse_cell(row, "timezone", parse_zone) if row.get("timezone") else zone or start.tzinfo
    if zone is None:
        raise ValueError(
            "which time zone was the camera's clock set to? Add a column `timezone`, or give "
            "--timezone, as in UTC+08:00 or Asia/Shanghai."
        )
    # A camera's clock keeps the offset that it was set to, whatever summer time does.
    offset = (start.astimezone(zone) if start.tzinfo else start.replace(tzinfo=zone)).utcoffset()
    clock_zone = timezone(offset)

    def parse_clock_time(key: str) -> Timestamp:
        value, has_hour = _parse_cell(row, key, parse_timestamp, order)
        local = value.astimezone(clock_zone) if value.tzinfo else value
        return Timestamp(local.replace(tzinfo=None), has_hour)

    first, last = parse_clock_time("start"), parse_clock_time("end")
    if (end := _get_latest_time(last)) <= first.time:
        raise ValueError("it ends before it starts.")
    outages = []
    for name in sorted({key.rpartition("_")[0] for key in row if "_" in key}):
        keys = f"{name}_from", f"{name}_to"
        if any(row.get(key, "") not in _MISSING for key in keys):
            outages.append((parse_clock_time(keys[0]), parse_clock_time(keys[1])))
            if _get_latest_time(outages[-1][1]) < outages[-1][0].time:
                raise ValueError(f"{keys[1]} is before {keys[0]}.")
            if _get_latest_time(outages[-1][1]) < first.time or outages[-1][0].time > end:
                raise ValueError(f"{keys[0]} and {keys[1]} lie outside the deployment's dates.")
    return Deployment(
        id=id,
        periods=_subtract_outages(first, last, outages),
        nights=_count_nights(first, last, outages),
        directory=(row.get("folder") or id).replace("\\", "/").strip("/"),
        is_directory_stated=bool(row.get("folder")),
        location=row.get("location") or id,
        zone=clock_zone,
        position=position,
    )


def _get_latest_time(timestamp: Timestamp) -> datetime:
    return timestamp.time + (not timestamp.has_hour) * timedelta(days=1, seconds=-1)


def _subtract_outages(
    first: Timestamp, last: Timestamp, outages: Sequence[tuple[Timestamp, Timestamp]]
) -> tuple[Period, ...]:
    """Return the periods in which a file may have been taken. A date without an hour is in them."""
    gaps = [Period(_get_latest_time(start), end.time) for start, end in outages]
    return Period(first.time, _get_latest_time(last)).subtract(gaps)


def _count_nights(
    first: Timestamp, last: Timestamp, outages: Sequence[tuple[Timestamp, Timestamp]]
) -> float:
    """Count the trap nights. As in camtrapR, a date without an hour counts from its noon."""

    def to_time(timestamp: Timestamp) -> datetime:
        return timestamp.time if timestamp.has_hour else datetime.combine(timestamp.time, time(12))

    active = Period(first.time, last.time)
    if not last.has_hour:
        if first.time.date() == last.time.date():
            return 1
        active = Period(to_time(first._replace(has_hour=False)), to_time(last))
    periods = active.subtract([Period(to_time(start), to_time(end)) for start, end in outages])
    return sum((x.end - x.start) / timedelta(days=1) for x in periods)
