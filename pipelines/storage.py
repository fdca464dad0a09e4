"""Atomic writes: a reader, or a run that was killed, finds the old content or the new."""

import csv
import hashlib
import io
import json
import os
import re
import shutil
import uuid
import zipfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, TextIO

from .errors import UserError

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


def damaged(path: Path) -> UserError:
    return UserError(f"{path} is damaged or cut off; restore it from a copy.")


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Turns what a parser raises on a damaged file into one sentence."""
    try:
        yield
    except (ValueError, EOFError, csv.Error, zipfile.BadZipFile) as error:
        raise damaged(path) from error


def read_json(path: Path) -> Any:
    with reading(path):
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
    with reading(path):
        text = path.read_bytes().decode("utf-8", "surrogateescape")
        lines = csv.reader(io.StringIO(text, newline=""))
        header, *rows = ([unguard(cell) for cell in row] for row in lines)
        if not text.endswith("\n"):
            raise EOFError
        return [dict(zip(header, row, strict=True)) for row in rows]


def _seal(path: Path) -> int:
    """A time of change whose microseconds are a checksum of the content."""
    with path.open("rb") as stream:
        checksum = int(hashlib.file_digest(stream, "sha256").hexdigest(), 16) % 10**6
    return path.stat().st_mtime_ns // 10**9 * 10**9 + 1000 * checksum


def seal(path: Path) -> None:
    """Marks a file as this program's own, in a way that any later save undoes."""
    os.utime(path, ns=(_seal(path),) * 2)


def is_sealed(path: Path) -> bool:
    return path.stat().st_mtime_ns == _seal(path)
