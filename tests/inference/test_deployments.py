"""Reading the deployments table, and assigning each file to one camera."""

from datetime import date, datetime, time, timedelta
from pathlib import Path

import openpyxl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tibet_d2.errors import UserError
from tibet_d2.inference.survey.assignment import assign_to_deployments, assign_to_directories
from tibet_d2.inference.survey.deployment_table import read_deployments
from tibet_d2.inference.survey.deployments import Period
from tibet_d2.inference.survey.records import Capture

HEAD = "deployment,latitude,longitude,start,end,timezone\n"
START = datetime(2021, 3, 14, 22)


def build_captures(*directories, start=START):
    """One file in each of ``directories``, an hour apart."""
    return [
        Capture(f"{x}/{i}.jpg", Path(x).parts, start + timedelta(hours=i), [])
        for i, x in enumerate(directories)
    ]


def get_ids(captures, cameras):
    ids = {capture.file: x.id for x, own in cameras.items() for capture in own}
    assert len(ids) == sum(map(len, cameras.values()))
    return [ids.get(capture.file) for capture in captures]


@pytest.fixture
def assign(tmp_path, write):
    def assign_captures(table, captures=None, trust_dates=False):
        file = table if isinstance(table, Path) else write(tmp_path, {"a.csv": table}) / "a.csv"
        interpretations = read_deployments(file, None)
        captures = captures or build_captures("a")
        return assign_to_deployments(captures, interpretations, file, trust_dates).cameras

    return assign_captures


def assert_is_the_reference_row(cameras):
    (deployment,) = cameras
    assert (deployment.id, deployment.position, deployment.nights) == ("a", (31.5, -88.25), 20)
    assert deployment.periods[0].start == datetime(2021, 3, 13)
    assert deployment.zone.utcoffset(None) == timedelta(hours=8)


@pytest.mark.parametrize(
    "text",
    [
        HEAD + "a,3.15E+01,-88.25,2021-03-13,2021-04-02,+08:00",
        "\ufeffsep=;\r\nSurvey 2021;;\r\n\r\n"
        "Camera ID;Lat;Long;Start date;End date;Time zone;Notes\r\n"
        'a ;31,5;-88,25;13.03.2021;02.04.2021;Asia/Shanghai;"a; b"\r\n;;;\r\n',
        HEAD.replace(",", "\t") + "a\t31°30'N\t88° 15' 0\" W\t3/13/21\t4/2/21\t8",
        HEAD + "a, 31.5 N, \N{MINUS SIGN}88.25, 13/03/2021, 02/04/2021, GMT+0800",
        HEAD + 'a,31.5,-88.25,13-Mar-21,"April 2, 2021",utc +8',
        "deploymentID,latitude,longitude,deploymentStart,deploymentEnd\n"
        "a,31.5,-88.25,2021-03-13T00:00:00+08:00,2021-04-01T16:00:00Z",
        "site,Lat (°N),Lon (°W),Setup date (UTC),Setup time,end,tz\n"
        "a,31.5,88.25,Fri 12.03.2021,16:00,2021-04-02,8",
        "Camera,Lat,Lon,Date set,Time set (UTC),Date retrieved,tz\n"
        "a,31.5,-88.25,2021-03-12,16:00,2021-04-02,8",
        "Station(s),Latitude (N/S),Longitude (negative for west),start,end,tz\n"
        "a,31.5,-88.25,2021-03-13,2021-04-02,8",
        "site,Lat (d m s),Lon (degrees West),start,end,tz\na,31°30'N,88.25,2021-03-13,2021-04-02,8",
        HEAD.replace("\n", ",start time\n") + "a,31.5,-88.25,2021/3/13,2021/4/2,8,12:00 AM",
        HEAD + "a,31.5,-88.25,44268,44288,8",
        HEAD + "a,\uff13\uff11\uff0e\uff15,-88.25,44268,44288,\uff0b\uff18",
        HEAD + "a,31.5,-88.25,13 03 2021,02 04 2021,8",
        HEAD + "a,31.5,-88.25,2021年3月13日 星期六,2021年4月2日(金),8",
        HEAD + 'a,31.5,-88.25,"44268,0",44288.00,8',
        HEAD + "a,31.5,-88.25,2021年3月13日,2021年4月2日 上午12:00,8",
        HEAD + "a,31.5,-88.25,2021년 3월 13일,2021年4月2日0时00分,8",
        HEAD + "a,31.5,-88.25,21/3/13,21/4/2,asia/shanghai",
        HEAD + "a,31.5,-88.25,2021:03:13 00:00:00,20210402,China Standard Time",
        HEAD + 'a,31.5,-88.25,2021-03-13,2021-04-02,"(UTC+08:00) Beijing, Chongqing"',
        "site,Lat [deg],Lon [°W],start,end,tz\ra,31.5,88.25,2021-03-13,2021-04-02,8",
        (HEAD + "a,31.5°N,88.25°W,2021-03-13,2021-04-02,8").encode("cp1252"),
        (HEAD + "a,31.5,-88.25,2021年3月13日,2021年4月2日,8").encode("gbk"),
        (HEAD + "a,31.5,-88.25,2021-03-13,2021-04-02,8").replace(",", "\t").encode("utf-16"),
    ],
)
def test_tables_are_read_as_people_save_them(assign, text):
    assert_is_the_reference_row(assign(text))


@pytest.mark.parametrize(
    "dates",
    [
        (date(2021, 3, 13), date(2021, 4, 2), None),
        (datetime(2021, 3, 13), 44288, time(0)),
        ("13/03/2021", "2021-04-02", None),
    ],
)
def test_a_workbook_is_read_from_whichever_sheet_has_the_table(assign, tmp_path, dates):
    workbook = openpyxl.Workbook()
    workbook.active.append(["Notes"])
    sheet = workbook.create_sheet()
    sheet.append(["Survey 2021"])
    sheet.append([None, "Camera", "Lat", "Lon", "TZ", "Start date", "End date", "Start time"])
    sheet.append([None, "a", 31.5, -88.25, 8, *dates])
    workbook.save(tmp_path / "a.xlsx")
    assert_is_the_reference_row(assign(tmp_path / "a.xlsx"))


def test_a_damaged_workbook_is_named(assign, tmp_path, write):
    with pytest.raises(UserError, match=r"a\.xlsx: cannot be read"):
        assign(write(tmp_path, {"a.xlsx": "text"}) / "a.xlsx")


def test_a_cameras_clock_does_not_follow_summer_time(assign):
    (x,) = assign(HEAD + "a,51,4,2021-03-13,2021-04-02,Europe/Brussels")
    assert x.periods[0].end.replace(tzinfo=x.zone).isoformat() == "2021-04-02T23:59:59+01:00"


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("a,,88,2021-03-13,2021-04-02,8", "line 2: latitude is blank"),
        ("a,131,88,2021-03-13,2021-04-02,8", "latitude '131'"),
        ("a,-31 N,88,2021-03-13,2021-04-02,8", "latitude"),
        ("a,31,5,88,2021-03-13,2021-04-02,8", "more cells"),
        ("a,31,88,2021-03-13,2021-04-02,", "--timezone"),
        ("a,31,88,2021-03-13,2021-04-02,CST", "not a time zone"),
        ("a,31,88,2021-03-13 10:00 CST,2021-04-02,8", "not a date"),
        ("a,31,88,01/03/2021,10/04/2021,8", "2021-03-01 to 2021-04-10 or 2021-01-03 to 2021-10-04"),
        ("a,31,88,13/03/2021,04/22/2021,8", "not a date"),
        ("a,31,88,01/03/2021,01/04/2022,8", "could mean"),
        ("a,31,88,March 2021,2021-04-02,8", "not a date"),
        ("a,31,88,2021-04-13,2021-04-02,8", "ends before"),
        ("a,31,88,2021-03-13,2021-04-02,8\n" * 2, "line 3: a is listed twice"),
        ("a,31,88,2021-03-13,2022-04-02,8", "Check the year"),
        ("a,31,88,2020-03-13,2021-04-02,8", "Check the year"),
        ("cam7,31,88,2021-03-13,2021-04-02,8", "no row for the folder a. Its rows are for cam7"),
    ],
)
def test_a_missing_or_ambiguous_value_is_an_error(assign, row, message):
    with pytest.raises(UserError, match=message):
        assign(HEAD + row)


def test_trust_dates_accepts_a_long_deployment(assign):
    (deployment,) = assign(HEAD + "a,31,88,2021-03-13,2022-04-02,8", trust_dates=True)
    assert deployment.nights == 385


@pytest.mark.parametrize(
    ("capture_time", "start"),
    [(datetime(2021, 3, 14), datetime(2021, 3, 1)), (datetime(2021, 1, 20), datetime(2021, 1, 3))],
)
def test_capture_times_settle_the_order_of_a_date(assign, capture_time, start):
    table = HEAD + "a,31,88,01/03/2021,02/04/2021,8"
    (deployment,) = assign(table, build_captures("a", start=capture_time))
    assert deployment.periods[0].start == start


OUTAGE_HEAD = HEAD.replace("\n", ",Problem1_from,Problem1_to,outage 2 start,outage 2 end\n")


@pytest.mark.parametrize(
    ("outages", "nights"),
    [
        ("NA,NA,,", 30),
        ("2021-03-20,2021-03-25,,", 25),
        ("2021-03-20 12:00,2021-03-21 00:00,,", 29.5),
        ("2021-03-20,2021-03-25,2021-03-23,2021-03-27", 23),
        ("2021-03-02,2021-03-04,2021-03-26,2021-04-20", 23),
    ],
)
def test_trap_nights_leave_out_outages(assign, outages, nights):
    (deployment,) = assign(f"{OUTAGE_HEAD}a,31,88,2021-03-01,2021-03-31,8,{outages}")
    assert deployment.nights == nights


@pytest.mark.parametrize(
    ("outage", "message"),
    [
        ("2021-03-20,", "problem1_to is blank"),
        ("2021-03-20,2021-03-10", "is before"),
        ("2020-03-20,2020-03-25", "outside the deployment"),
    ],
)
def test_an_impossible_outage_is_an_error(assign, outage, message):
    with pytest.raises(UserError, match=message):
        assign(f"{OUTAGE_HEAD}a,31,88,2021-03-01,2021-03-31,8,{outage},,")


@given(st.lists(st.tuples(st.integers(-5, 35), st.integers(-5, 35)), max_size=4))
def test_subtracting_periods_equals_subtracting_sets_of_days(gaps):
    expected = set(range(30)).difference(*(range(*gap) for gap in gaps))
    remaining = Period(0, 30).subtract(Period(*gap) for gap in gaps)
    assert [day for period in remaining for day in range(*period)] == sorted(expected)


@pytest.mark.parametrize(
    ("directories", "expected"),
    [
        ("101_WEST 102_EAST 103NORTH", "101_WEST 102_EAST 103NORTH"),
        ("101_2021 102_2021", "101_2021 102_2021"),
        ("101_SITE 102_SITE", "101_SITE 102_SITE"),
        ("a/100RECNX a/101RECNX b/DCIM/100ABCDE b/dcim/101OTHER", "a a b b"),
        ("a/100ABCDE a/101ABCDE", "a a"),
        ("a/100PHOTO a/100VIDEO a/100PHOTO a/100VIDEO", "a a a a"),
        ("100RECNX 101RECNX 100RECNX 101RECNX", "100RECNX 101RECNX 100RECNX 101RECNX"),
    ],
)
def test_directories_are_cameras_unless_one_camera_made_them(directories, expected):
    captures = build_captures(*directories.split())
    assert get_ids(captures, assign_to_directories(captures)) == expected.split()


def build_table(ids):
    return HEAD + "".join(f"{id},31,88,2021-03-13,2021-04-02,8\n" for id in ids.split())


@pytest.mark.parametrize(
    ("ids", "directories", "expected"),
    [
        ("1 2 3", "1/1 1/2 1/3", "1 2 3"),
        ("1 2", "1/1 2/1 1/1 2/1 1/2 2/2 1/2 2/2", "1 2 1 2 1 2 1 2"),
        ("1 2", "march/1 march/2 april/1", "1 2 1"),
        ("100RECNX 101RECNX", "100RECNX 101RECNX", "100RECNX 101RECNX"),
        ("cam1 cam10", "CAM10/DCIM/100RECNX cam1", "cam10 cam1"),
        ("a a/b", "a a/b/c", "a a/b"),
        ("cam7", "DCIM/100RECNX .", "cam7 cam7"),
    ],
)
def test_each_file_belongs_to_one_deployment(assign, ids, directories, expected):
    captures = build_captures(*directories.split())
    assert get_ids(captures, assign(build_table(ids), captures)) == expected.split()


@pytest.mark.parametrize(
    ("directories", "message"),
    [("north/1 south/1 north/1", "fits folders in both"), ("1/2 2/1", "could belong to 1 or 2")],
)
def test_an_ambiguous_directory_is_an_error(assign, directories, message):
    with pytest.raises(UserError, match=message):
        assign(build_table("1 2"), build_captures(*directories.split()))


@pytest.mark.parametrize(
    ("ids", "directories"),
    [("1 2", "1/1 1/2 1/3"), ("cam7", "100MEDIA 101MEDIA 100MEDIA 101MEDIA")],
)
def test_a_camera_without_a_row_joins_no_other(assign, ids, directories):
    with pytest.raises(UserError, match="no row for the folder"):
        assign(build_table(ids), build_captures(*directories.split()))


def test_stations_may_repeat_their_camera_names(assign):
    rows = "".join(f"{x},Camera1,31,88,2021-03-13,2021-04-02,8\n" for x in "AB")
    captures = build_captures("B/Camera1", "A/Camera1")
    cameras = assign(f"Station,Camera,lat,lon,start,end,tz\n{rows}", captures)
    assert get_ids(captures, cameras) == ["B/Camera1", "A/Camera1"]


def test_a_stated_path_settles_an_ambiguous_directory(assign):
    table = build_table("1 2").replace("timezone", "tz,folder").replace(",8\n", ",8,{}\n")
    captures = build_captures("1/2", "2/1")
    assert get_ids(captures, assign(table.format(1, 2), captures)) == ["1", "2"]


def test_overlapping_deployments_of_one_directory_are_an_error(assign):
    rows = "x,1,1,2021-03-01,2021-03-30,8,a\ny,1,1,2021-03-20,2021-04-30,8,a"
    with pytest.raises(UserError, match="would count twice"):
        assign(HEAD.replace("\n", ",folder\n") + rows)
