"""A CSV, TSV or workbook as rows of text, from its header down."""

import csv
import io
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import charset_normalizer
from python_calamine import CalamineError, CalamineWorkbook

from ...errors import UserError
from ...storage import unguard

TEXT_SUFFIXES = (".csv", ".tsv", ".txt", ".tab")
WORKBOOK_SUFFIXES = (".xlsx", ".xlsm", ".xls", ".ods")
MAX_TABLE_BYTES = 1_000_000_000
_HEADER_SEARCH_ROWS = 50

Row = tuple[int, list[str]]  # The number that a spreadsheet program shows, and the cells.


def read_rows(path: Path, score: Callable[[list[str]], int]) -> list[Row]:
    """The rows that are not empty, starting with the header.

    Of all sheets, separators and leading rows, the header is the one with the highest `score`,
    or failing that the first row that is as wide as the table.
    """
    if path.stat().st_size > MAX_TABLE_BYTES:
        raise UserError(f"{path} is larger than the limit of {MAX_TABLE_BYTES:,} bytes.")
    readings = _sheets(path) if path.suffix.lower() in WORKBOOK_SUFFIXES else _separations(path)
    best: tuple[int, int] | None = None
    for rows in readings:
        top = [row for row, _ in zip(rows(), range(_HEADER_SEARCH_ROWS), strict=False)]
        for number, cells in top:
            width = sum(map(bool, cells))
            rank = (score(cells), width if score(cells) else min(width, 2))
            if width > 1 and (best is None or rank > best):
                best, winner, header_number = rank, rows, number
    if best is None:
        raise UserError(f"{path} needs at least two columns, one for images and one for labels.")
    return [row for row in winner() if row[0] >= header_number]


def _tidy(rows: Iterator[list[str]]) -> Iterator[Row]:
    for number, row in enumerate(rows, 1):
        cells = [unguard(cell.strip().strip("\ufeff\u200b")) for cell in row]
        if any(cells):
            yield number, cells


def _separations(path: Path) -> list[Callable[[], Iterator[Row]]]:
    match = charset_normalizer.from_path(
        path, cp_isolation=["utf_8", "utf_16", "cp1252"], threshold=1.0
    ).best()
    if match is None:
        raise UserError(f"{path} is not text; save it as CSV in UTF-8, or as .xlsx.")
    text = str(match).removeprefix("\ufeff")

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

    return [split_at(separator) for separator in ",;\t|"]


def _sheets(path: Path) -> list[Callable[[], Iterator[Row]]]:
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
            return [
                rows_of(book.get_sheet_by_name(name, load_merged_cells=True))
                for name in book.sheet_names
            ]
    except CalamineError as error:
        raise UserError(f"{path} cannot be read as a workbook ({error}).") from error
