"""Reading users' text files, and writing files that a kill cannot leave half done."""

import hashlib
import json
import os
import re
import stat
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

import chardet
from ruamel.yaml import YAML, events
from ruamel.yaml.error import MarkedYAMLError, YAMLError

from .errors import UserError, first_line

MAX_TEXT_BYTES = 64 * 2**20
MAX_YAML_BYTES = 2**20  # also of the document with its aliases expanded
MAX_YAML_DEPTH = 32
MAX_JSON_BYTES = 8 * 2**30
_FINGERPRINT_BYTES = 2**16
# The code pages that text may be in, each with a weight for those that look alike in a few words.
_ENCODING_PRIORS = {
    **dict.fromkeys(("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be"), 1),
    **dict.fromkeys(("big5", "cp932", "cp949", "windows-1250", "windows-1251"), 1),
    **{"gb18030": 3, "windows-1252": 2},
}
_KOREAN_ODDS = 12  # which a few Chinese words, such as 雪豹, can reach
# Only these show an encoding, and a file's ASCII syntax would outweigh them.
_NON_ASCII_WORD = re.compile(
    rb"\A(?:\xff\xfe|\xfe\xff).*"  # all of a UTF-16 file
    rb"|(?<=\d)\xb0(?=[NSEW])"  # a degree sign, which with its N would be a valid CJK character
    rb"|(?<![A-Za-z])[A-Za-z]*+[\x80-\xff][@-\xff]*",
    re.DOTALL,
)


def open_regular_file(path: Path, max_bytes: int) -> BinaryIO:
    """Open ``path`` for reading, unless it exceeds ``max_bytes`` or is a FIFO or a device."""
    try:
        status = path.stat()
    except FileNotFoundError as error:
        raise UserError(f"{path}: {error.strerror}.") from error
    if not stat.S_ISREG(status.st_mode):
        raise UserError(f"{path}: not a regular file.")
    if status.st_size > max_bytes:
        raise UserError(f"{path}: exceeds the limit of {max_bytes // 2**20:,} MiB for such a file.")
    return path.open("rb")


def read_text(path: Path, max_bytes: int = MAX_TEXT_BYTES) -> str:
    """Decode a file in Unicode or in a Windows code page."""
    with open_regular_file(path, max_bytes) as file:
        content = file.read()
    if content.isascii() and b"\0" not in content:  # as nearly all label files are
        return content.decode()
    words = b" ".join(dict.fromkeys(_NON_ASCII_WORD.findall(content)))
    candidates = chardet.detect_all(words or content, True, include_encodings=_ENCODING_PRIORS)
    confidences = {(x["encoding"] or "utf-8").lower(): x["confidence"] for x in candidates}
    encoding = max(confidences, key=lambda x: confidences[x] * _ENCODING_PRIORS.get(x, 1))
    if encoding == "cp949" and confidences[encoding] < _KOREAN_ODDS * confidences.get("gb18030", 0):
        raise UserError(f"{path}: could be in a Chinese or a Korean code page. Save it as UTF-8.")
    try:
        return content.decode(encoding)
    except UnicodeDecodeError as error:
        raise UserError(f"{path}: not text in a known encoding. Save it as UTF-8.") from error


def read_lines(path: Path) -> list[str]:
    """Those that are not blank, without the space around them."""
    return [text for line in read_text(path).splitlines() if (text := line.strip())]


def read_yaml(path: Path) -> Any:
    """Every value stays text, so that a species named ``no`` or ``007`` keeps its name."""
    with _report_yaml_errors(path):
        return YAML(typ="base", pure=True).load(read_yaml_text(path))


def read_yaml_text(path: Path) -> str:
    """Return the text of a YAML file whose depth and expanded size are within the limits."""
    text = read_text(path, MAX_YAML_BYTES)
    size, anchor_sizes = 0, dict[str | None, int]()
    open_collections: list[tuple[str | None, int]] = []  # each one's anchor, and size at its start
    with _report_yaml_errors(path):
        for event in YAML(typ="base", pure=True).parse(text):
            if isinstance(event, events.CollectionStartEvent):
                open_collections.append((event.anchor, size))
                anchor_sizes[event.anchor] = MAX_YAML_BYTES + 1  # an alias inside it is a cycle
                size += 1
            elif isinstance(event, events.CollectionEndEvent):
                anchor, start = open_collections.pop()
                anchor_sizes[anchor] = size - start
            elif isinstance(event, events.ScalarEvent):
                anchor_sizes[event.anchor] = len(event.value) + 1
                size += len(event.value) + 1
            elif isinstance(event, events.AliasEvent):
                size += anchor_sizes.get(event.anchor, 0)
            if len(open_collections) > MAX_YAML_DEPTH:
                raise UserError(f"{path}: is nested more than {MAX_YAML_DEPTH} levels deep.")
            if size > MAX_YAML_BYTES:
                raise UserError(f"{path}: its aliases expand to over 1 MiB. Write the values out.")
    return text


@contextmanager
def _report_yaml_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except (TypeError, YAMLError) as error:  # TypeError is for a key that is not hashable
        raise UserError(f"{path}: not valid YAML: {_cause(error)}") from error


def _cause(error: Exception) -> str:
    if isinstance(error, MarkedYAMLError) and error.problem_mark:
        return f"line {error.problem_mark.line + 1}: {error.problem}"
    return first_line(error)


def read_json(path: Path) -> Any:
    try:
        return json.loads(read_text(path, MAX_JSON_BYTES))
    except ValueError as error:
        raise UserError(f"{path}: not valid JSON: {error}") from error
    except RecursionError as error:
        raise UserError(f"{path}: not valid JSON: it is nested too deeply.") from error
    except MemoryError as error:
        raise UserError(f"{path}: does not fit in the available memory.") from error


def compute_sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def compute_fingerprint(path: Path) -> str:
    """Return a digest of a media file's size and first 64 KiB.

    Neither the name nor the size identifies a file: cameras reuse names, and some pad every file.
    """
    with open_regular_file(path, 2**63) as file:
        digest = hashlib.sha256(file.read(_FINGERPRINT_BYTES))
        digest.update(str(file.seek(0, os.SEEK_END)).encode())
    return digest.hexdigest()[:20]


def check_format(source: object, version: object, newest: int) -> None:
    """Every format up to ``newest`` opens."""
    if not (number := str(version).removesuffix(".0")).isdecimal():
        raise UserError(f"{source}: its format_version must be a whole number, not {version!r}.")
    if int(number) > newest:
        raise UserError(f"{source}: format {number} needs a newer tibet_d2.")


@contextmanager
def atomic_path(path: Path) -> Iterator[Path]:
    """Yield a name to write to. It replaces ``path`` only once it is whole and on the disk."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.{os.getpid()}.partial")
    try:
        yield partial
        with partial.open("rb+") as file:
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    with atomic_path(path) as partial:
        partial.write_text(text, encoding="utf-8")
