"""The results of each file, stored as soon as it is done, so that a run can be continued."""

import json
import os
import sqlite3
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

from ..console import say
from ..errors import UserError
from ..files import check_format

FORMAT_VERSION = 1
APPLICATION = int.from_bytes(b"TBD2", "big")
_SCHEMA = f"""
BEGIN;
CREATE TABLE files (name BLOB PRIMARY KEY, fingerprint TEXT);
CREATE TABLE results (settings TEXT, name BLOB, entry TEXT, PRIMARY KEY (settings, name));
PRAGMA application_id = {APPLICATION};
PRAGMA user_version = {FORMAT_VERSION};
COMMIT;
"""
_RENAMED_COLUMNS = {"files": "new, fingerprint", "results": "settings, new, entry"}

Entry = dict[str, Any]


class Journal:
    """Results are kept apart by ``settings``, a digest of all that they depend on.

    Attributes:
        absent: the names of stored files that are no longer in the input directory. Iteration skips
            them, but their results stay, in case they return.
    """

    def __init__(self, database: sqlite3.Connection) -> None:
        self._database, self.settings = database, ""
        self.absent: Collection[str] = ()

    def fingerprints(self) -> Iterator[tuple[str, str]]:
        """Of the files that have been read, under any settings."""
        for name, value in self._database.execute("SELECT * FROM files ORDER BY name"):
            yield os.fsdecode(name), value

    def was_decoded(self, name: str) -> bool:
        """Whether any run has read the file without a failure."""
        query = "SELECT 1 FROM files WHERE name = ?"
        return bool(self._database.execute(query, (os.fsencode(name),)).fetchone())

    def update_names(self, renamed: Mapping[str, str], changed: Iterable[str]) -> None:
        """Move results to the new names in ``renamed``, and delete those of ``changed`` files."""
        old_to_new = {os.fsencode(old): os.fsencode(new) for old, new in renamed.items()}
        with self._database as database:
            # The primary key begins with the settings, so a search by name alone would be a scan.
            database.execute("CREATE TEMP TABLE moves (old BLOB PRIMARY KEY, new BLOB)")
            moves = dict.fromkeys(map(os.fsencode, changed)) | old_to_new
            database.executemany("INSERT INTO moves VALUES (?, ?)", moves.items())
            for table, columns in _RENAMED_COLUMNS.items():
                joined = f"{table} JOIN moves ON name = old WHERE new IS NOT NULL"
                database.execute(f"CREATE TEMP TABLE moved AS SELECT {columns} FROM {joined}")
                database.execute(f"DELETE FROM {table} WHERE name IN (SELECT old FROM moves)")
                database.execute(f"INSERT OR REPLACE INTO {table} SELECT * FROM moved")
                database.execute("DROP TABLE moved")
            database.execute("DROP TABLE moves")

    def fingerprint(self, name: str) -> str:
        query = "SELECT fingerprint FROM files WHERE name = ?"
        return self._database.execute(query, (os.fsencode(name),)).fetchone()[0]

    def is_done(self, name: str) -> bool:
        query = "SELECT 1 FROM results WHERE settings = ? AND name = ?"
        return bool(self._database.execute(query, (self.settings, os.fsencode(name))).fetchone())

    def forget_failures(self) -> None:
        """So that they are tried again: the cause may have been the card reader's."""
        with self._database:
            self._database.execute(
                "DELETE FROM results WHERE json_extract(entry, '$.failure') IS NOT NULL"
            )

    def add(self, entry: Mapping[str, Any], fingerprint: str | None) -> None:
        name = os.fsencode(entry["file"])
        with self._database as database:
            row = self.settings, name, json.dumps(entry)
            database.execute("INSERT OR REPLACE INTO results VALUES (?, ?, ?)", row)
            if fingerprint:
                database.execute("INSERT OR REPLACE INTO files VALUES (?, ?)", (name, fingerprint))

    def __iter__(self) -> Iterator[Entry]:
        query = "SELECT name, entry FROM results WHERE settings = ? ORDER BY name"
        for encoded_name, entry in self._database.execute(query, (self.settings,)):
            if (name := os.fsdecode(encoded_name)) not in self.absent:
                yield json.loads(entry) | {"file": name}


@contextmanager
def open_journal(file: Path, is_ours: bool = False) -> Iterator[Journal]:
    """It stays locked, so two runs cannot share a folder.

    A damaged file is renamed and recreated, if its header or ``is_ours`` says that we wrote it.
    """
    file.parent.mkdir(parents=True, exist_ok=True)
    try:
        try:
            database = _connect(file)
        except _DamagedJournal as error:
            _set_aside(file, str(error), is_ours)
            database = _connect(file)
        with closing(database):
            yield Journal(database)
    except sqlite3.DatabaseError as error:
        cause = "another run is using it now" if "locked" in str(error) else error
        raise UserError(
            f"{file}: {cause}. Once that is put right, give the command again."
        ) from error


class _DamagedJournal(Exception):
    pass


def _connect(file: Path) -> sqlite3.Connection:
    database = sqlite3.connect(file, timeout=0)

    def pragma(text: str) -> Any:
        return database.execute(f"PRAGMA {text}").fetchone()

    try:
        pragma("locking_mode = EXCLUSIVE")  # with which the log needs no shared memory either
        new = not database.execute("SELECT 1 FROM sqlite_master").fetchone()
        if not new and pragma("application_id") != (APPLICATION,):
            raise UserError(f"{file}: was not written by tibet-d2. Choose another --out.")
        check_format(file, pragma("user_version")[0], FORMAT_VERSION)
        pragma("journal_mode = WAL")
        pragma("synchronous = NORMAL")
        database.executescript(_SCHEMA if new else "BEGIN EXCLUSIVE; COMMIT;")
        invalid = database.execute("SELECT 1 FROM results WHERE NOT json_valid(entry)").fetchone()
        if invalid or pragma("integrity_check") != ("ok",):
            raise _DamagedJournal("it fails its integrity check")
    except BaseException as error:
        database.close()
        if getattr(error, "sqlite_errorname", "").startswith(("SQLITE_CORRUPT", "SQLITE_NOTADB")):
            raise _DamagedJournal(error) from error
        raise
    return database


def _set_aside(file: Path, reason: str, is_ours: bool) -> None:
    with file.open("rb") as opened:
        header = opened.read(72)  # which ends in the application id
    if not (is_ours or header.endswith(APPLICATION.to_bytes(4))):
        raise UserError(f"{file}: {reason}. Rename or delete it, or choose another --out.")
    damaged = file.replace(file.with_name(f"{file.name}.damaged"))
    file.with_name(f"{file.name}-wal").unlink(missing_ok=True)
    say(f"{file}: is damaged ({reason}), and has been renamed to {damaged.name}.")
