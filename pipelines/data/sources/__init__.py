"""Tells what kind of source `--dataset` names, and reads it."""

from pathlib import Path

from ...errors import UserError, listing
from ...settings import DataSettings, named_set
from ..manifest import Manifest, files_in
from .folders import read_folders
from .named import is_lag, read_named
from .spreadsheet import TEXT_SUFFIXES, WORKBOOK_SUFFIXES
from .table import read_table


def read_source(options: DataSettings) -> Manifest:
    data_dir = Path(options.data_dir).absolute()
    if options.dataset.startswith("tfds:"):
        from .tfds import read_tfds

        return read_tfds(options.dataset.removeprefix("tfds:"), data_dir)
    if name := named_set(options.dataset):
        return read_named(name, data_dir)
    path = Path(options.dataset).absolute()
    if not path.exists():
        raise UserError(f"{path} is no longer there.")
    if path.is_file():
        if path.suffix.lower() not in TEXT_SUFFIXES + WORKBOOK_SUFFIXES:
            raise UserError(f"{path} is no label table; pass a folder, or a .csv, .tsv or .xlsx.")
        return read_table(path, options)
    if is_lag(path) or is_lag(path / "LAG_database_part_1"):  # Or attention maps would be samples.
        return read_named("lag", path)
    return _read_folder(path, options)


def _read_folder(folder: Path, options: DataSettings) -> Manifest:
    suffixes = (".csv", ".tsv", *WORKBOOK_SUFFIXES)
    tables = [f for f in files_in(folder) if f.suffix.lower() in suffixes and f.name[:2] != "~$"]
    if options.path_column or options.label_column or options.group_column or options.split_column:
        raise UserError(f"The column options need a label table, but {folder} is a folder.")
    try:
        manifest = read_folders(folder)
    except UserError:
        if not tables:
            raise
        manifest = Manifest(folder.name, [])
    if tables and len(manifest.classes) < 2:
        raise UserError(f"{folder} has no class folders; to use its table, pass {tables[0]}.")
    if tables:
        manifest.notes.append(
            f"Labels come from the folders. Not read: {listing([t.name for t in tables])}; pass a "
            "table as the data set if it has patients, scenes or splits."
        )
    return manifest
