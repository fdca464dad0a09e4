"""A CSV, TSV or workbook as rows of text, from its header down."""

import csv
import io
import itertools
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from bs4 import UnicodeDammit
from python_calamine import CalamineError, CalamineWorkbook, SheetVisibleEnum

from ...errors import UserError, listing, match_name
from ...storage import unguard
from ..manifest import WORKBOOK_SUFFIXES

MAX_TABLE_BYTES = 1_000_000_000
_HEADER_SEARCH_ROWS = 50

Row = tuple[int, list[str]]  # The number that a spreadsheet program shows, and the cells.
Reading = tuple[str, Callable[[], Iterator[Row]]]  # A sheet's name, if it is one, and the rows.


def read_rows(
    path: Path,
    score: Callable[[list[str]], int],
    sheet: str | None = None,
    may_be_narrow: bool = False,
) -> tuple[str, list[Row]]:
    """The name of the sheet, and its rows that are not empty, starting with the header.

    Of all visible sheets, separators and leading rows, the header is the one with the highest
    `score`, or failing that the first row that is as wide as the table. One that `may_be_narrow`
    can have a single column.
    """
    if path.stat().st_size > MAX_TABLE_BYTES:
        raise UserError(f"{path} is larger than the limit of {MAX_TABLE_BYTES:,} bytes.")
    is_workbook, headers = path.suffix.lower() in WORKBOOK_SUFFIXES, []
    for name, rows in _sheets(path, sheet) if is_workbook else _separations(path):
        for number, cells in itertools.islice(rows(), _HEADER_SEARCH_ROWS):
            if (width := sum(map(bool, cells))) > 1 or (width and may_be_narrow and score(cells)):
                headers.append((score(cells), width if score(cells) else 2, name, rows, number))
    if not headers:
        raise UserError(f"{path} needs at least two columns, one for images and one for labels.")
    best, _, name, rows, start = max(headers, key=lambda header: header[:2])
    rivals = list(dict.fromkeys(each[2] for each in headers if each[0] >= min(best, 2)))
    if len(rivals) > 1:
        raise UserError(
            f"Several sheets of {path.name} may hold the labels; name one of "
            f"{listing(list(map(repr, rivals)))} with --worksheet."
        )
    return name, [row for row in rows() if row[0] >= start]


def _tidy(rows: Iterator[list[str]]) -> Iterator[Row]:
    for number, row in enumerate(rows, 1):
        cells = [unguard(cell.strip().strip("\ufeff\u200b")) for cell in row]
        if any(cells):
            yield number, cells


def _separations(path: Path) -> list[Reading]:
    text = UnicodeDammit(path.read_bytes(), user_encodings=["utf-8", "cp1252"]).unicode_markup

    def split_at(separator: str) -> Callable[[], Iterator[Row]]:
        def rows() -> Iterator[Row]:
            stream = io.StringIO(text, newline="")
            try:
                yield from _tidy(csv.reader(stream, delimiter=separator, skipinitialspace=True))
            except csv.Error as error:
                raise UserError(
                    f"{path} cannot be read ({error}); is a quote left open?"
                ) from error

        return rows

    return [("", split_at(separator)) for separator in ",;\t|"]


def _sheets(path: Path, wanted: str | None) -> list[Reading]:
    def text(cell: object) -> str:
        return str(int(cell) if isinstance(cell, float) and cell.is_integer() else cell)

    def rows_of(sheet: Any) -> Callable[[], Iterator[Row]]:
        cells = sheet.to_python(skip_empty_area=False)
        # A patient's id is often one cell, merged down over that patient's rows.
        for (top, column), (bottom, _) in sheet.merged_cell_ranges or []:
            for row in cells[top + 1 : bottom + 1]:
                row[column : column + 1] = cells[top][column : column + 1]
        return lambda: _tidy([text(cell) for cell in row] for row in cells)

    try:
        with CalamineWorkbook.from_path(path) as book:
            names = [s.name for s in book.sheets_metadata if s.visible == SheetVisibleEnum.Visible]
            return [
                (name, rows_of(book.get_sheet_by_name(name, load_merged_cells=True)))
                for name in ([match_name(wanted, book.sheet_names, "sheet")] if wanted else names)
            ]
    except CalamineError as error:
        raise UserError(f"{path} cannot be read as a workbook ({error}).") from error
