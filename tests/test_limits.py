"""Malformed and oversized input gets a plain refusal, within limits on memory and time."""

import json
import os
import subprocess
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tibet_d2.config import load_config
from tibet_d2.errors import UserError
from tibet_d2.files import MAX_TEXT_BYTES, read_text, read_yaml

ALIAS_BOMB = "a0: &a0 [x, x]\n" + "".join(
    f"a{i}: &a{i} [{', '.join([f'*a{i - 1}'] * 9)}]\n" for i in range(1, 12)
)
MERGE_BOMB = "a0: &a0 {x: 1}\n" + "".join(
    f"a{i}: &a{i} {{<<: [{', '.join([f'*a{i - 1}'] * 9)}]}}\n" for i in range(1, 12)
)
ENTITY_BOMB = (
    "<!DOCTYPE a [<!ENTITY e0 'xxxxxxxx'>"
    + "".join(f"<!ENTITY e{i} '{f'&e{i - 1};' * 10}'>" for i in range(1, 11))
    + "]><annotation>&e10;</annotation>"
)
COCO = json.dumps(
    {
        "images": [{"id": 1, "file_name": "a.jpg", "width": 200, "height": 100}],
        "categories": [{"id": 2, "name": "yak"}],
        "annotations": [{"image_id": 1, "category_id": 2, "bbox": [5, 5, 9, 9]}],
    }
)
DETECTION = {"category": "1", "conf": 0.5, "bbox": [0, 0, 1, 1], "frame_number": 7}
ENTRY = {"file": "a.avi", "datetime": "2021-03-14 22:00:00", "detections": [DETECTION]}
DETECTIONS = json.dumps({"info": {"detector": "a"}, "images": [ENTRY]})
FIFO = "a FIFO"


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("labels.json", "[" * 200_000, "nested too deeply"),
        ("data.yaml", "names: " + "[" * 200_000, "levels deep"),
        ("data.yaml", ALIAS_BOMB + "names: [yak]\ntrain: *a11", "aliases expand"),
        ("data.yaml", "names: &a [*a]", "aliases expand"),
        ("a.xml", ENTITY_BOMB, "not Pascal VOC"),
        ("labels.json", COCO.replace('"id": 1', '"id": 1e999'), "an id must be"),
        ("labels.json", COCO.replace('"id": 2', '"id": 1e999'), "an id must be"),
        ("labels.json", COCO.replace('y_id": 2', 'y_id": 1e999'), "an id must be"),
        ("labels.json", COCO.replace("200", "1e999"), "the size of image 1"),
        *((x, FIFO, "not a regular file") for x in ("labels.json", "data.yaml", "a.xml", "a.txt")),
        ("detections.json", "{" + '"a":{' * 200_000, "nested too deeply"),
        ("detections.json", DETECTIONS.replace("0.5", "1e999"), "not a fraction"),
        ("detections.json", DETECTIONS.replace("7", "1e999"), "out of range"),
        ("detections.json", FIFO, "not a regular file"),
    ],
    ids=lambda value: value[:20],
)
def test_commands_refuse_hostile_files(tmp_path, write, name, content, message):
    write(tmp_path, {"a.jpg": None, "classes.txt": "yak"})
    if content == FIFO:
        os.mkfifo(tmp_path / name)
    else:
        write(tmp_path, {name: content})
    subcommand = "summarize" if name == "detections.json" else "check"
    limited = "sh", "-c", 'ulimit -v 2000000 && exec "$@"', "sh"
    command = *limited, sys.executable, "-m", "tibet_d2", subcommand, tmp_path
    result = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert result.returncode == 1 and "Traceback" not in result.stderr
    assert message in result.stdout + result.stderr


@pytest.mark.parametrize(
    ("base", "message"), [(MERGE_BOMB, "aliases expand"), ("_BASE_: base.yaml", "form a cycle")]
)
def test_the_limits_apply_to_a_configs_base(tmp_path, write, base, message):
    write(tmp_path, {"config.yaml": "_BASE_: base.yaml", "base.yaml": base})
    with pytest.raises(UserError, match=message):
        load_config(str(tmp_path / "config.yaml"))


def test_ordinary_aliases_are_expanded(tmp_path, write):
    write(tmp_path, {"a.yaml": "train: &images [a, b]\nval: *images"})
    assert read_yaml(tmp_path / "a.yaml") == {"train": ["a", "b"], "val": ["a", "b"]}


def test_an_oversized_text_file_is_refused_unread(tmp_path):
    with (tmp_path / "a.txt").open("wb") as file:
        file.truncate(MAX_TEXT_BYTES + 1)
    with pytest.raises(UserError, match="limit of 64 MiB"):
        read_text(tmp_path / "a.txt")


@settings(max_examples=300)
@given(
    st.text(st.characters(exclude_categories=["C"])),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
)
def test_unicode_text_is_never_taken_for_a_code_page(tmp_path_factory, text, encoding):
    (file := tmp_path_factory.getbasetemp() / "text.txt").write_bytes(text.encode(encoding))
    assert read_text(file) == text
