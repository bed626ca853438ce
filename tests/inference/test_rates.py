"""Repeated detections, and the agreement of the summary's page with its tables."""

import csv
import json
import subprocess
import sys
from datetime import datetime, timedelta
from xml.etree import ElementTree

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from tibet_d2.inference.survey import summary

START = datetime(2021, 3, 1, 12)
SPECIES = ["badger", "lynx", "wolf"]
BOX = np.array([0.3, 0.4, 0.2, 0.2])


def build_entry(seconds, *boxes, camera="a", species=0):
    label = {"classifications": [[str(species), 0.9]]}
    return {
        "file": f"{camera}/{seconds}.jpg",
        "datetime": str(START + timedelta(seconds=seconds)),
        "detections": [{"category": "1", "conf": 0.9, "bbox": list(x)} | label for x in boxes],
    }


def write_run(directory, entries, nights=20):
    categories = {str(i): name for i, name in enumerate(SPECIES)}
    content = {"info": {"detector": "a"}, "classification_categories": categories}
    (directory / "detections.json").write_text(json.dumps(content | {"images": entries}))
    end = START + timedelta(days=nights)
    rows = "".join(f"{x},31,88,{START},{end},8\n" for x in "abc")
    (directory / "table.csv").write_text(f"deployment,lat,lon,start,end,tz\n{rows}")
    return "summarize", directory, "--deployments", directory / "table.csv"


def read_rows(file):
    with file.open(encoding="utf-8-sig", newline="") as opened:
        return list(csv.DictReader(opened))


def get_badger_counts(command, directory, entries):
    assert command(*write_run(directory, entries)) == 0
    row = read_rows(directory / "summary/rates.csv")[0]
    for suffix in ("", "_with_recurring"):
        assert float(row[f"per_100_trap_nights{suffix}"]) == 5 * int(row[f"events{suffix}"])
    return int(row["events"]), int(row["events_with_recurring"])


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize(("jitter", "expected"), [(0, 0), (0.002, 0), (0.015, 20), (0.04, 20)])
def test_a_rock_is_static_and_animals_at_a_den_vary(command, tmp_path, seed, jitter, expected):
    rng = np.random.default_rng(seed)
    entries = [build_entry(86400 * day, BOX + rng.normal(0, jitter, 4)) for day in range(20)]
    assert get_badger_counts(command, tmp_path, entries) == (expected, 20)


def test_an_animal_that_walks_to_a_salt_lick_counts_in_every_frame(command, tmp_path):
    entries = [
        build_entry(86400 * day + second, BOX - [offset, 0, 0, 0])
        for day in range(10)
        for second, offset in enumerate((0.1, 0, 0))
    ]
    assert get_badger_counts(command, tmp_path, entries) == (10, 10)
    assert {x["files"] for x in read_rows(tmp_path / "summary/events.csv")} == {"3"}


def test_close_ups_count_although_their_boxes_are_equal(command, tmp_path):
    entries = [build_entry(86400 * day, [0, 0, 1, 0.98]) for day in range(8)]
    assert get_badger_counts(command, tmp_path, entries) == (8, 8)


def test_a_rocks_looser_boxes_belong_to_it_too(command, tmp_path):
    widths = [0.2] * 10 + [0.165, 0.24, 0.25]
    entries = [build_entry(86400 * day, [0.3, 0.4, x, 0.2]) for day, x in enumerate(widths)]
    assert get_badger_counts(command, tmp_path, entries) == (0, 13)


def test_an_animal_that_passes_a_rock_does_not_make_it_count(command, tmp_path):
    entries = [build_entry(86400 * day, BOX) for day in range(10)]
    entries += [build_entry(86400 * day + 1, BOX + 0.1, species=1) for day in range(10)]
    assert get_badger_counts(command, tmp_path, entries) == (0, 10)


def test_an_animal_that_arrives_and_rests_for_hours_counts(command, tmp_path):
    entries = [build_entry(0, BOX - [0.1, 0, 0, 0])]
    entries += [build_entry(1 + 2400 * i, BOX) for i in range(8)]
    assert get_badger_counts(command, tmp_path, entries) == (8, 8)


def test_different_species_at_one_location_count(command, tmp_path):
    entries = [build_entry(86400 * day, BOX, species=day % 3) for day in range(6)]
    assert get_badger_counts(command, tmp_path, entries) == (2, 2)


def test_a_rock_neither_joins_nor_enlarges_real_events(command, tmp_path):
    entries = [build_entry(86400 * day, BOX) for day in range(1, 9)]
    animals = [[0.7, 0.1, 0.1, 0.1]], [], [[0.35, 0.45, 0.2, 0.2]]
    entries += [build_entry(1200 * i, BOX, *boxes) for i, boxes in enumerate(animals)]
    assert get_badger_counts(command, tmp_path, entries) == (2, 9)
    assert read_rows(tmp_path / "summary/species.csv")[0]["most_at_once"] == "1"
    observations = read_rows(tmp_path / "camtrap-dp/observations.csv")
    assert [x["count"] for x in observations if x["observationLevel"] == "event"] == ["1", "1"]
    assert sum(x["observationType"] == "unknown" for x in observations) == 11


def read_html_table(page, id):
    markup = page.partition(f'<table id="{id}">')[2].partition("</table>")[0]
    return list(ElementTree.fromstring(f"<table>{markup}</table>").iter("tr"))


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    records=st.lists(
        st.tuples(st.sampled_from("abc"), st.integers(0, 2), st.integers(0, 2)),
        min_size=1,
        max_size=30,
    ),
    nights=st.floats(3, 90),
    has_table=st.booleans(),
)
def test_the_page_shows_the_numbers_of_the_csv_files(
    command, tmp_path_factory, monkeypatch, records, nights, has_table
):
    monkeypatch.setattr(summary, "_plot_activity", lambda *_: {})
    entries = [
        build_entry(7200 * i, *[BOX, [i / 40, 0, 0.1, 0.1]][:count], camera=camera, species=species)
        for i, (camera, species, count) in enumerate(records)
    ]
    directory = tmp_path_factory.mktemp("run")
    assert command(*write_run(directory, entries, nights)[: 4 if has_table else 2]) == 0
    page = (directory / "summary/index.html").read_text()
    rates = {(x["deployment"], x["species"]): x for x in read_rows(directory / "summary/rates.csv")}
    totals = {x["species"]: x for x in read_rows(directory / "summary/species.csv")}
    detected = sorted({SPECIES[species] for _, species, count in records if count})

    heading, *rows = read_html_table(page, "cameras")
    column = "per_100_trap_nights" if has_table else "events"
    assert [x.text for x in heading][1 + has_table :] == detected
    assert [row[0].text for row in rows] == sorted({camera for camera, *_ in records})
    for camera, *cells in ([cell.text for cell in row] for row in rows):
        expected = [rates[camera, "lynx"]["trap_nights"]] * has_table
        expected += [rates[camera, name][column] for name in detected]
        assert list(map(float, cells)) == list(map(float, expected))

    heading, *rows = read_html_table(page, "species")
    for name, row in zip(detected, rows, strict=True):
        assert "".join(row[0].itertext()) == name
        expected = [totals[name][x.get("data-column")] for x in heading[1:]]
        assert [float(x.text) for x in row[1:]] == list(map(float, expected))
        assert int(totals[name]["events"]) == sum(
            int(x["events"]) for x in rates.values() if x["species"] == name
        )
    assert ("trap nights" in page) == has_table == any(x["trap_nights"] for x in rates.values())


def test_concurrent_commands_leave_the_outputs_of_one(tmp_path):
    entries = [build_entry(600 * i, [i % 97 / 200, i % 89 / 200, 0.1, 0.1]) for i in range(2000)]
    command = sys.executable, "-m", "tibet_d2", *write_run(tmp_path, entries)
    processes = [subprocess.Popen([*command, "--gap", gap]) for gap in ("5", "30", "5", "30")]
    assert [x.wait() for x in processes] == [0] * 4
    observations = read_rows(tmp_path / "camtrap-dp/observations.csv")
    event_count = len(read_rows(tmp_path / "summary/events.csv"))
    assert event_count == sum(x["observationLevel"] == "event" for x in observations)
    assert event_count == int(read_rows(tmp_path / "summary/rates.csv")[0]["events"]) in (1, 2000)
