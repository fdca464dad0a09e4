"""Tells what kind of source `--dataset` names, and reads it."""

from pathlib import Path

from ...errors import UserError
from ...settings import DataSettings, named_set
from ..manifest import TEXT_SUFFIXES, WORKBOOK_SUFFIXES, Manifest
from .download import read_download
from .named import is_lag, read_named
from .table import read_table


def read_source(options: DataSettings) -> Manifest:
    manifest = _read(options)
    if options.multi_label and not all(sample.multi for sample in manifest.samples):
        raise UserError(
            f"--multi-label needs a label table, but the labels of {manifest.name} come from "
            "folders; pass the table as the data set."
        )
    return manifest


def _read(options: DataSettings) -> Manifest:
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
        if path.suffix.lower() in (".zip", ".tar", ".gz", ".tgz", ".bz2", ".xz", ".7z", ".rar"):
            raise UserError(f"{path} is an archive; unpack it, and pass the folder.")
        if path.suffix.lower() not in TEXT_SUFFIXES + WORKBOOK_SUFFIXES:
            raise UserError(f"{path} is no label table; pass a folder, or a .csv, .tsv or .xlsx.")
        return read_table(path, options)
    if not options.layout and (is_lag(path) or is_lag(path / "LAG_database_part_1")):
        return read_named("lag", path)
    return read_download(path, options)
