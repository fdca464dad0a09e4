"""A label table: one row an image, with a label and perhaps a group and a split."""

import os
from collections.abc import Mapping
from pathlib import Path

from ...errors import ImageError, UserError, listing
from ...settings import DataSettings
from ..manifest import IMAGE_SUFFIXES, JOINER, Entry, Manifest, Sample, image_files, split_named
from .columns import Columns, header_score
from .file_index import FileIndex, identity
from .labels import Classes, LabelLists, is_blank
from .spreadsheet import Row, read_rows


class Table:
    def __init__(self, path: Path, options: DataSettings, labelled: bool = True) -> None:
        self.path, self.options = path, options
        self.sheet, ((_, header), *rows) = read_rows(
            path, lambda cells: header_score(cells, options), options.worksheet, not labelled
        )
        self.header = header
        # Tables that were pasted together repeat their header.
        self.rows: list[Row] = [
            (number, cells + [""] * (len(header) - len(cells)))
            for number, cells in rows
            if cells != header
        ]
        self.split = split_named(path.stem) or split_named(path.parent.name)

    def _columns(self, has_labels: bool) -> Columns:
        if any(map(IMAGE_SUFFIXES.search, self.header)):
            raise UserError(f"{self.path} has no header; add a first row such as image,label.")
        if not self.rows:
            raise UserError(f"{self.path} has a header but no rows.")
        cells = [cells for _, cells in self.rows]
        return Columns(self.path.name, self.header, cells, self.options, has_labels)

    def _named(self, row: list[str]) -> dict[str, str]:
        return {name: cell for name, cell in zip(self.header, row, strict=False) if name}

    def entries(self, root: Path) -> list[Entry]:
        """Every row as it is, for a table that need have no labels."""
        columns = self._columns(has_labels=True)
        names = columns.values("path")
        files = FileIndex(root, self.split).find_all(names)
        groups = map(_folder, files) if columns.by_folder else columns.values("group")
        return [
            Entry(name, file, "" if is_blank(group) else identity(group), self._named(row))
            for name, file, group, (_, row) in zip(names, files, groups, self.rows, strict=True)
        ]

    def manifest(self, root: Path, known: Mapping[str, str] | None = None) -> Manifest:
        """Finds the images under `root`. The labels may be `known` for each file already."""
        path, width, columns = self.path, len(self.header), self._columns(bool(known))
        names, multi = columns.values("path"), self.options.multi_label
        files = FileIndex(root, self.split).find_all(names)
        folders = list(map(_folder, files))
        labels = columns.values("label")
        groups = folders if columns.by_folder else columns.values("group")
        if known and "label" not in columns:
            labels = [known.get(str(file), "") for file in files]
        if multi:
            classes: Classes | LabelLists = LabelLists(labels, self.options.class_names)
        else:
            classes = Classes(labels, self.options.class_names, columns.has_codes or bool(known))
        columns.ask_about_groups(labels, folders)
        spelling = {
            identity(group): " ".join(group.split()) for group in sorted(set(groups), reverse=True)
        }

        manifest = Manifest(path.stem, [])
        by_file: dict[str, tuple[int, Sample]] = {}
        relabelled = set[str]()
        for (number, row), name, file, label, group, split in zip(
            self.rows, names, files, labels, groups, columns.values("split"), strict=True
        ):
            try:
                if any(row[width:]):
                    raise ImageError(
                        "more cells than the header has; quote text that has a separator"
                    )
                if isinstance(file, ImageError):
                    raise file
                if "group" in columns and is_blank(group):
                    raise ImageError(
                        "no group, so it cannot be kept with the images that it belongs to"
                    )
                if split and not split_named(split):
                    raise ImageError(
                        f"the split {split!r} is not train, validation or test (see --split-column)"
                    )
                sample = Sample(
                    file, classes.of(label), spelling[identity(group)], split_named(split), multi
                )
                first_number, first = by_file.setdefault(file, (number, sample))
                manifest.columns.setdefault(file, self._named(row))
                if multi:  # Its labels may have a row each.
                    sample = sample._replace(
                        label=JOINER.join(sorted({*first.labels, *sample.labels}))
                    )
                    by_file[file] = first_number, (first := first._replace(label=sample.label))
                if first.label != sample.label:
                    relabelled.add(file)
                if first != sample:
                    raise ImageError(f"row {first_number} gives this image other values")
            except ImageError as error:
                manifest.problems.append((f"{path.name} row {number} ({name})", str(error)))
        if len(relabelled) > max(2, len(by_file) / 20):
            raise UserError(
                f"{len(relabelled):,} images have rows with several classes in {path.name}; pass "
                "--multi-label to learn them all, or leave one row for each image."
            )
        # In the order of the files, so that sorting the table does not change the split.
        manifest.samples = sorted(sample for _, sample in by_file.values())
        if not manifest.samples:
            where, cause = manifest.problems[0]
            raise UserError(
                f"No row of {path} is usable, starting with {where}: {cause}. "
                "--images sets the folder, and --path-column the column."
            )
        sheet = f", sheet {self.sheet!r}" if self.sheet else ""
        manifest.notes += [f"Columns of {path.name}{sheet}: {columns}.", *classes.notes]
        return manifest


def _folder(file: str | ImageError) -> str:
    return file.rpartition(os.sep)[0] if isinstance(file, str) else ""


def _root(path: Path, options: DataSettings) -> Path:
    root = Path(options.images).absolute() if options.images else path.absolute().parent
    if not root.is_dir():
        raise UserError(f"--images needs a folder, but {root} is none.")
    return root


def read_entries(path: Path, options: DataSettings) -> list[Entry]:
    return Table(path, options, labelled=False).entries(_root(path, options))


def read_table(path: Path, options: DataSettings) -> Manifest:
    manifest = Table(path, options).manifest(root := _root(path, options))
    listed = {sample.path for sample in manifest.samples}
    if options.images and (unlisted := [f for f in image_files(root) if f not in listed]):
        manifest.notes.append(
            f"Not read, as the table has no row for them: {listing(unlisted, 3)}."
        )
    return manifest
