"""Writing results without replacing anyone else's file, or a user's corrections to ours."""

import csv
import json
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TextIO

from ..errors import UserError
from ..files import atomic_path, compute_sha256

LEDGER = ".written"
_FORMULA = re.compile(r"\s*[=+\-@].*|[\t\r].*", re.DOTALL)
_NUMBER_OR_DATE = re.compile(r"(?=.*\d)[\d\s.,:/%eE+-]+")


class Outputs:
    """The files of a folder. Its ledger holds a digest of each one that we wrote."""

    def __init__(self, folder: Path) -> None:
        self.folder, self._ledger = folder, folder / LEDGER

    def is_free(self, name: str) -> bool:
        file = self.folder / name
        return not file.exists() or (
            self._ledger.exists() and compute_sha256(file) in self._ledger.read_text()
        )

    def claim(self, names: Iterable[str]) -> None:
        for name in names:
            if not self.is_free(name):
                raise UserError(
                    f"{self.folder / name}: was not written by tibet-d2, or has been edited since. "
                    "Rename it, or work in another folder."
                )
            for partial_file in self.folder.glob(
                f"{Path(name).with_name(f'.{Path(name).name}')}.*.partial"
            ):
                partial_file.unlink()  # of a run that was killed

    def adopt(self, file: Path) -> None:
        with self._ledger.open("a") as ledger:
            print(compute_sha256(file), file=ledger)

    @contextmanager
    def open(self, name: str, encoding: str = "utf-8") -> Iterator[TextIO]:
        self.claim([name])
        with atomic_path(self.folder / name) as path:
            # A file's name may hold bytes that are not text.
            with path.open("w", encoding=encoding, errors="backslashreplace", newline="") as file:
                yield file
            self.adopt(path)

    def write_table(
        self,
        name: str,
        columns: Sequence[str],
        rows: Iterable[Mapping[str, Any]],
        texts: Sequence[str] = (),
    ) -> None:
        """For a spreadsheet, which should take the columns ``texts`` for nothing else."""
        with self.open(name, "utf-8-sig") as file:
            table = csv.DictWriter(file, columns, extrasaction="ignore")
            table.writeheader()
            table.writerows(
                {k: as_text(x) if k in texts else x for k, x in row.items()} for row in rows
            )


def no_formula(text: str) -> str:
    return f"'{text}" if _FORMULA.fullmatch(text) else text


def as_text(text: str) -> str:
    return f"'{text}" if _NUMBER_OR_DATE.fullmatch(text) else no_formula(text)


def write_json(file: TextIO, fixed: Mapping[str, Any], **lists: Iterable[Any]) -> None:
    """One object, whose long ``lists`` are written an item at a time."""
    file.write(json.dumps(fixed, indent=1).removesuffix("\n}"))
    for key, items in lists.items():
        file.write(f',\n "{key}": [')
        for i, item in enumerate(items):
            file.write(f"{',' if i else ''}\n  {json.dumps(item)}")
        file.write("\n ]")
    file.write("\n}\n")
