"""Atomic writes: a reader, or a run that was killed, finds the old content or the new."""

import csv
import json
import os
import re
import shutil
import uuid
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, TextIO

PARTIAL_PREFIX = ".partial-"
# Text that a spreadsheet would run as a formula, or that already starts with the guard.
_FORMULA = re.compile(r"'|\s*[=+\-@]|[\t\r]")
_NUMBER = re.compile(r"[+-]?\d+(\.\d+)?")


@contextmanager
def atomic(path: Path, durable: bool = True, new: bool = False) -> Iterator[Path]:
    """Yields a temporary name for a file or folder, which becomes `path` if the block succeeds.

    A `durable` file also survives a power cut, at the cost of waiting for the disk. A `new` one
    replaces nothing, and raises FileExistsError instead.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f"{PARTIAL_PREFIX}{uuid.uuid4().hex[:12]}{path.suffix}")
    try:
        yield partial
        if durable:
            for file in partial.rglob("*") if partial.is_dir() else [partial]:
                if file.is_file():
                    with file.open("r+b") as handle:
                        os.fsync(handle.fileno())
        if new:
            path.touch(exist_ok=False)
        partial.replace(path)
    finally:
        remove(partial)


def remove(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path, ignore_errors=True)
    else:
        path.unlink(missing_ok=True)


def size_on_disk(folder: Path) -> int:
    total = 0
    for file in filter(Path.is_file, folder.rglob("*")):
        with suppress(FileNotFoundError):  # Another process may be renaming it.
            total += file.stat().st_size
    return total


def write_text(path: Path, text: str, new: bool = False) -> None:
    with atomic(path, new=new) as partial:
        partial.write_text(text, "utf-8", "backslashreplace")


def write_json(path: Path, content: Any) -> None:
    write_text(path, json.dumps(content, indent=2, allow_nan=False) + "\n")


def read_json(path: Path) -> Any:
    return json.loads(path.read_bytes())


def write_rows(stream: TextIO, rows: Iterable[Sequence[Any]]) -> None:
    """Writes CSV in which names stay text: an apostrophe guards what would be a formula."""
    writer = csv.writer(stream)
    for row in rows:
        writer.writerow(
            f"'{cell}"
            if isinstance(cell, str) and _FORMULA.match(cell) and not _NUMBER.fullmatch(cell)
            else cell
            for cell in row
        )


def write_csv(path: Path, rows: Iterable[Sequence[Any]], new: bool = False) -> None:
    with (
        atomic(path, new=new) as partial,
        partial.open("w", encoding="utf-8", errors="surrogateescape", newline="") as stream,
    ):
        write_rows(stream, rows)


def unguard(cell: str) -> str:
    """Undoes the guard of `write_rows`."""
    return cell[1:] if cell.startswith("'") and _FORMULA.match(cell, 1) else cell


def read_csv(path: Path) -> list[dict[str, str]]:
    """Reads a table that `write_csv` wrote."""
    with path.open(encoding="utf-8", errors="surrogateescape", newline="") as stream:
        header, *rows = ([unguard(cell) for cell in row] for row in csv.reader(stream))
    return [dict(zip(header, row, strict=True)) for row in rows]
