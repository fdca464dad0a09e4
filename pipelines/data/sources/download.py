"""A folder as it was downloaded or grew: class folders, label tables among the images, or both."""

import re
from collections import Counter
from contextlib import suppress
from pathlib import Path

from ...errors import UserError, listing
from ...settings import DataSettings
from ..manifest import (
    IMAGE_SUFFIXES,
    JOINER,
    WORKBOOK_SUFFIXES,
    Manifest,
    files_in,
    fold,
    subfolders,
)
from .columns import candidates
from .file_index import FileIndex
from .folders import read_folders
from .labels import Classes, LabelLists
from .table import Table

_NO_LABELS = re.compile(r"submission|^~\$")  # A competition's blank form, and Excel's lock file.
_TRIED = 20  # Rows, to see whether a table is about the images.


def read_download(folder: Path, options: DataSettings) -> Manifest:
    tables = [] if options.layout else _tables_about(folder, options)
    if not tables:
        columns = (
            options.path_column,
            options.label_column,
            options.group_column,
            options.split_column,
        )
        if any(name and fold(name) != "none" for name in columns):
            raise UserError(f"The column options need a label table, but none is read in {folder}.")
        return read_folders(folder, options.layout, options.class_names)
    if options.multi_label:
        return _joined(folder, tables, None)
    by_folder = Manifest(folder.name, [])
    with suppress(UserError):  # The tables may say what the folders leave open.
        by_folder = read_folders(folder, None, options.class_names)
    known = {sample.path: sample.label for sample in by_folder.samples}
    listed = _joined(folder, tables, known if len(by_folder.classes) > 1 else None)
    if len({known.get(sample.path) for sample in listed.samples} - {None}) < 2:
        if len(by_folder.classes) > 1:
            listed.notes.append("Images that have no row there are not read.")
        return listed
    return _with_table(by_folder, listed, tables[0].path)


def _tables_about(folder: Path, options: DataSettings) -> list[Table]:
    """Those in the folder, or one or two below it, that have a column of its images."""
    places = [folder, *(below := subfolders(folder))]
    places += [sub for each in below if len(below) == 1 for sub in subfolders(each)]
    index, tables = FileIndex(folder), []
    for file in (file for place in places for file in files_in(place)):
        if file.suffix.lower() not in (".csv", ".tsv", *WORKBOOK_SUFFIXES) or _NO_LABELS.search(
            fold(file.name)
        ):
            continue
        try:
            table = Table(file, options)
        except UserError as error:
            if "--worksheet" in str(error):
                raise
            continue
        rows = [cells for _, cells in table.rows[:: len(table.rows) // _TRIED + 1]]
        if table.header[:3] != ["path", "label", "confidence"] and any(
            2 * sum(map(index.knows, cells)) > len(cells)
            for column, cells in enumerate(zip(*rows, strict=False))
            if column in candidates("path", table.header) or IMAGE_SUFFIXES.search(cells[0])
        ):
            tables.append(table)
    return tables


def _joined(folder: Path, tables: list[Table], known: dict[str, str] | None) -> Manifest:
    """One table, or one for each split."""
    taught = [table.header for table in tables if table.split == "train"]
    # A competition's test table has no labels.
    tables = [t for t in tables if t.split != "test" or not taught or t.header in taught]
    splits = Counter(table.split for table in tables)
    if len(tables) > 1 and (splits[""] or max(splits.values()) > 1):
        raise UserError(
            f"Several tables may hold the labels of {folder}; pass one of "
            f"{listing([table.path for table in tables])} as the data set, or go by the folders, "
            "as with --layout '{label}/**'."
        )
    joined = Manifest(folder.name, [])
    for table in tables:
        is_inside = (
            table.split
            and not table.path.parent.samefile(folder)
            and len({t.path.parent for t in tables}) > 1
        )
        part = table.manifest(table.path.parent if is_inside else folder, known)
        split = table.split if len(tables) > 1 else ""
        joined.samples += [sample._replace(split=sample.split or split) for sample in part.samples]
        joined.problems += part.problems
        joined.columns |= part.columns
        joined.notes += [note for note in part.notes if note not in joined.notes]
    options = tables[0].options
    labels = [sample.label + JOINER * sample.multi for sample in joined.samples]
    classes = (LabelLists if options.multi_label else Classes)(labels, options.class_names)
    joined.samples = [sample._replace(label=classes.of(sample.label)) for sample in joined.samples]
    return joined


def _with_table(by_folder: Manifest, listed: Manifest, table: Path) -> Manifest:
    """The folders' classes, with the groups and splits of a table that agrees with them."""
    rows = {sample.path: sample for sample in listed.samples}
    both = [(own, rows[own.path]) for own in by_folder.samples if own.path in rows]
    pairs = {(own.label, row.label) for own, row in both}
    is_renaming = len(pairs) == len({a for a, _ in pairs}) == len({b for _, b in pairs})
    swapped = any(a != b and b in by_folder.classes for a, b in pairs)
    if (
        swapped
        or not is_renaming
        or any(own.split and row.split not in ("", own.split) for own, row in both)
    ):
        raise UserError(
            f"The folders and {table.name} disagree on labels or splits; pass {table} as the data "
            "set, or go by the folders, as with --layout '{label}/**'."
        )
    grouped, samples = any(row.group for row in rows.values()), []
    for own in by_folder.samples:
        if row := rows.get(own.path):
            samples.append(own._replace(group=row.group or own.group, split=own.split or row.split))
        elif grouped:
            by_folder.problems.append((own.path, f"{table.name} gives it no group"))
        else:
            samples.append(own)
    by_folder.samples, by_folder.columns = samples, listed.columns
    by_folder.notes += listed.notes
    return by_folder
