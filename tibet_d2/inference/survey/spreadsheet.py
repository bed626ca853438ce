"""The rows of a CSV file or a workbook, as text."""

import csv
import io
import math
import zipfile
from collections.abc import Iterator
from pathlib import Path

from python_calamine import CalamineError, CalamineWorkbook

from ...errors import UserError, first_line
from ...files import MAX_TEXT_BYTES, open_regular_file, read_text
from ...knowledge.species import one_line

WORKBOOK_SUFFIXES = ".ods", ".xls", ".xlsb", ".xlsm", ".xlsx"
MAX_CELL_COUNT = 5_000_000

Rows = Iterator[tuple[int, list[str]]]  # each row that is not blank, with its line number


def read_candidate_tables(file: Path) -> Iterator[Rows]:
    """Yield the rows of each sheet of a workbook, or those of a CSV file under each delimiter."""
    if file.suffix.lower() in WORKBOOK_SUFFIXES:
        yield from _read_sheets(file)
    else:
        text = read_text(file)
        yield from (_read_csv(text, delimiter, file) for delimiter in ",;\t|")


def _read_csv(text: str, delimiter: str, file: Path) -> Rows:
    table = csv.reader(io.StringIO(text, None), delimiter=delimiter, skipinitialspace=True)
    try:
        for row in table:
            if any(cells := [one_line(cell) for cell in row]):
                yield table.line_num, cells
    except csv.Error as error:
        raise UserError(f"{file}: line {table.line_num}: {error}.") from error


def _read_sheets(file: Path) -> Iterator[Rows]:
    try:
        with open_regular_file(file, MAX_TEXT_BYTES) as opened:
            if zipfile.is_zipfile(opened):
                size = sum(x.file_size for x in zipfile.ZipFile(opened).infolist())
                if size > MAX_TEXT_BYTES:
                    raise UserError(f"{file}: unpacks to over 64 MiB. Save the table by itself.")
        with CalamineWorkbook.from_path(file) as workbook:
            for name in workbook.sheet_names:
                sheet = workbook.get_sheet_by_name(name, load_merged_cells=False)
                if math.prod(index + 1 for index in sheet.end or ()) > MAX_CELL_COUNT:
                    raise UserError(
                        f"{file}: the sheet {name} spans over {MAX_CELL_COUNT:,} cells."
                    )
                rows = sheet.to_python(skip_empty_area=False)
                texts = ([_format_cell(cell) for cell in row] for row in rows)
                yield ((line, cells) for line, cells in enumerate(texts, 1) if any(cells))
    except (CalamineError, zipfile.BadZipFile) as error:
        raise UserError(f"{file}: cannot be read as a workbook: {first_line(error)}") from error


def _format_cell(value: object) -> str:
    return one_line(int(value) if isinstance(value, float) and value.is_integer() else value)
