import csv
import json
from datetime import datetime, timedelta

import frictionless
import pytest

START = datetime(2021, 3, 14, 22)
YAK, WOLF = "<i>yak", "=wolf"
HEAD = "deployment,latitude,longitude,start,end,timezone\n"
TABLE = HEAD + "01,31.5,-88.25,2021-03-13,2021-04-02,UTC+8\nrocks,31,88,2021-03-13,2021-03-23,UTC+8"


def shot(file, minutes, *species, left=None):
    boxes = [
        {"category": "1", "conf": 0.9, "bbox": [left or (minutes + 9 * i) % 80 / 100, 0, 0.05, 0.2]}
        | ({"classifications": [[str(id), 0.8]]} if id is not None else {})
        for i, id in enumerate(species)
    ]
    return {"file": file, "datetime": str(START + timedelta(minutes=minutes)), "detections": boxes}


@pytest.fixture
def results(tmp_path, write):
    video = shot("01/clip.avi", 300, 0, 0, 0) | {"frame_rate": 10.0, "frames_processed": [0, 50]}
    for box, frame in zip(video["detections"], (0, 50, 50), strict=True):
        box["frame_number"] = frame
    images = [
        shot("01/DCIM/100RECNX/a.jpg", 0, 0),
        shot("01/DCIM/101RECNX/a..jpg", 30, 0, 0, 0, 1),
        shot("01/b.jpg", 55, 0),
        shot("01/c.jpg", 70),
        shot("01/d.jpg", 86, 0, None),
        video,
        shot("01/at the office.jpg", -9000, 1),
        {"file": "01/untimed.png", "detections": []},
        {"file": "01/broken.jpg", "failure": "not an image", "detections": None},
        *(shot(f"rocks/{i}.jpg", 100 * i, i % 2, left=0.5 + i / 2000) for i in range(5)),
    ]
    content = {
        "info": {"detector": "tibet_d2"},
        "classification_categories": {"0": YAK, "1": WOLF},
        "classification_category_descriptions": {"0": "Bos mutus", "1": WOLF},
        "images": images,
    }
    return write(tmp_path, {"detections.json": content, "cameras.csv": TABLE})


def rows(file, *columns):
    with file.open(encoding="utf-8-sig", newline="") as opened:
        return [tuple(row[x] for x in columns) for row in csv.DictReader(opened)]


def test_events_and_rates_worked_by_hand(command, results, capsys):
    assert command("summarize", results, "--deployments", results / "cameras.csv") == 0
    events = rows(
        results / "summary/events.csv",
        "deployment",
        "species",
        "start",
        "end",
        "files",
        "most_at_once",
        "recurring_box",
    )
    assert [x[1:6] for x in events if x[0] == "'01"] == [
        (YAK, "2021-03-14 22:00:00", "2021-03-14 22:55:00", "3", "3"),
        ("'=wolf", "2021-03-14 22:30:00", "2021-03-14 22:30:00", "1", "1"),
        (YAK, "2021-03-14 23:26:00", "2021-03-14 23:26:00", "1", "1"),
        ("animal", "2021-03-14 23:26:00", "2021-03-14 23:26:00", "1", "1"),
        (YAK, "2021-03-15 03:00:00", "2021-03-15 03:00:05", "1", "2"),
    ]
    assert [x[-1] for x in events] == ["False"] * 5 + ["True"] * 5
    rates = rows(results / "summary/rates.csv", "species", "trap_nights", "per_100_trap_nights")
    assert [x[1:] for x in rates if x[0] == YAK] == [("20", "15.0"), ("10", "0.0")]
    assert rows(results / "summary/recurring.csv", "deployment", "events") == [("rocks", "5")]
    said = capsys.readouterr().err
    assert all(x in said for x in ("untimed.png", "at the office.jpg", "1 file(s) could not"))

    assert command("summarize", results, "--gap", 31) == 0
    assert rows(results / "summary/events.csv", "files")[1] == ("4",)


def test_a_species_with_no_event_is_still_accounted_for(command, results, write, capsys):
    content = json.loads((results / "detections.json").read_text())
    content["classification_categories"]["2"] = "bear"
    content["images"].append(shot("01/bear.png", 0, 2) | {"datetime": None})
    assert command("summarize", write(results, {"detections.json": content})) == 0
    assert "They show bear." in capsys.readouterr().err
    assert rows(results / "summary/rates.csv", "species", "events").count(("bear", "0")) == 2


def test_a_species_file_replaces_only_the_names_that_it_has(command, results, write):
    text = (results / "detections.json").read_text().replace(YAK, "wild yak")
    given = {"species": [{"name": WOLF, "scientific_name": "Canis lupus"}]}
    write(results, {"detections.json": text.replace("mutus", "grunniens"), "s.yaml": given})
    flags = "--deployments", results / "cameras.csv", "--species-file", results / "s.yaml"
    assert command("summarize", results, *flags) == 0
    names = set(rows(results / "camtrap-dp/observations.csv", "scientificName"))
    assert {("Bos grunniens",), ("Canis lupus",)} <= names


def test_the_page(command, results, browse):
    command("summarize", results)
    page = browse(results / "summary/index.html")
    assert page.locator("#species tbody th").all_inner_texts() == [YAK, WOLF, "animal"]
    assert "no rates" in page.inner_text("#notes") and "rocks/4.jpg" in page.inner_text(
        "#recurring"
    )
    assert page.evaluate("[...document.images].filter(x => x.naturalWidth).length") == 3
    assert not (results / "camtrap-dp").exists()


def test_the_package_holds_every_box_at_its_time(command, results):
    command("summarize", results, "--deployments", results / "cameras.csv")
    package = results / "camtrap-dp"
    assert rows(package / "deployments.csv", "locationName", "longitude", "deploymentEnd")[0] == (
        "01",
        "-88.2",
        "2021-04-02T23:59:59+08:00",
    )
    seen = rows(
        package / "observations.csv",
        "observationLevel",
        "observationType",
        "scientificName",
        "eventStart",
    )
    assert [sum(x[0] == level for x in seen) for level in ("event", "media")] == [5, 17]
    assert seen[0] == ("media", "blank", "", "2021-03-14T23:10:00+08:00")
    assert {x[2] for x in seen} == {"", "Bos mutus", "Animalia"}
    assert not any("88.25" in file.read_text() for file in results.glob("*/*"))


@pytest.mark.parametrize(
    ("flags", "longitude", "precision"),
    [((), -88.2, 0.1), (("--exact-coordinates",), -88.25, None)],
)
def test_the_package_states_its_precision(command, results, flags, longitude, precision, capsys):
    assert command("summarize", results, "--deployments", results / "cameras.csv", *flags) == 0
    descriptor = json.loads((results / "camtrap-dp/datapackage.json").read_text())
    assert descriptor["spatial"]["coordinates"][0] == [longitude, 31.5]
    assert descriptor.get("coordinatePrecision") == precision
    for text in descriptor["description"], capsys.readouterr().err:
        assert ("rounded to 0.1°" in text) == bool(precision)
    assert descriptor["title"] and [x["scope"] for x in descriptor["licenses"]] == ["data", "media"]
    assert set(rows(results / "camtrap-dp/media.csv", "filePublic")) == {("false",)}


def test_every_file_of_an_event_lies_within_it_and_its_deployment(command, results, write):
    content = json.loads((results / "detections.json").read_text())
    del content["images"][5]["detections"][0]  # the video's animals now come 5 s after its start
    table = TABLE.replace("timezone", "timezone,Problem1_from,Problem1_to")
    table = table.replace("UTC+8\n", "UTC+8,2021-03-15 01:00,2021-03-15 02:00\n")
    write(results, {"detections.json": content, "cameras.csv": table})
    assert command("summarize", results, "--deployments", results / "cameras.csv") == 0

    def index_rows(name, *columns):
        return {id: rest for id, *rest in rows(results / f"camtrap-dp/{name}.csv", *columns)}

    periods = index_rows("deployments", "deploymentID", "deploymentStart", "deploymentEnd")
    media = index_rows("media", "mediaID", "timestamp", "deploymentID")
    columns = "observationID", "eventStart", "eventEnd", "mediaID", "eventID"
    observations = index_rows("observations", *columns)
    assert list(periods) == ["01 part 1", "01 part 2", "rocks"]
    for _, _, media_id, event_id in (x for x in observations.values() if all(x)):
        timestamp, deployment_id = media[media_id]
        assert observations[event_id][0] <= timestamp <= observations[event_id][1]
        assert periods[deployment_id][0] <= timestamp <= periods[deployment_id][1]


@pytest.mark.parametrize(
    ("name", "stored", "entry", "expected"),
    [
        ("yak", "yak", None, "Animalia"),
        ("Porcupine", "Hystrix brachyura", None, "Animalia"),  # as 0.4.0 guessed it
        ("lynx", "lynx", {"name": "lynx"}, "Animalia"),
        ("Eurasian lynx", "Eurasian lynx", None, "Lynx lynx"),
        ("yak", "yak", {"name": "yak", "scientific_name": "Bos mutus"}, "Bos mutus"),
    ],
)
def test_no_scientific_name_is_guessed(command, results, write, name, stored, entry, expected):
    text = (results / "detections.json").read_text().replace(YAK, name).replace("Bos mutus", stored)
    write(results, {"detections.json": text, "s.yaml": {"species": [entry] if entry else []}})
    flags = "--deployments", results / "cameras.csv", "--species-file", results / "s.yaml"
    assert command("summarize", results, *flags) == 0
    names = dict(rows(results / "camtrap-dp/observations.csv", "observationTags", "scientificName"))
    assert names[f"label:{name}"] == expected


def test_frictionless_accepts_the_package(command, results, public):
    command("summarize", results, "--deployments", results / "cameras.csv")
    descriptor = json.loads((results / "camtrap-dp/datapackage.json").read_text())
    del descriptor["profile"]  # it would be fetched
    for resource in descriptor["resources"]:
        schema = public("camtrap-dp") / resource["schema"].rpartition("/")[2]
        resource["schema"] = json.loads(schema.read_text())
    report = frictionless.Package(descriptor, basepath=str(results / "camtrap-dp")).validate()
    assert report.flatten(["message"]) == [] and len(report.tasks) == 3


def test_a_camera_with_no_row_is_asked_for(command, results):
    (results / "cameras.csv").write_text(TABLE.rpartition("\n")[0])
    assert "folder rocks" in command("summarize", results, "--deployments", results / "cameras.csv")
    assert not (results / "summary").exists()


def test_one_folder_may_hold_several_deployments(command, results):
    periods = "first,1,1,2021-03-01,2021-03-14,01\nthen,2,2,2021-03-15,2021-03-20,01\n"
    periods += "rocks,3,3,2021-03-01,2021-03-20,"
    (results / "cameras.csv").write_text(HEAD.replace("timezone", "folder") + periods)
    assert (
        command("summarize", results, "--deployments", results / "cameras.csv", "--timezone", "-3")
        == 0
    )
    assert ("then", "2021-03-15T03:00:00-03:00") in rows(
        results / "camtrap-dp/media.csv", "deploymentID", "timestamp"
    )
