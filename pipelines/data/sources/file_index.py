"""Finds the file that a table's cell means."""

import functools
import os
import re
from collections import defaultdict
from pathlib import Path

from ...errors import ImageError, listing
from ..manifest import IMAGE_SUFFIXES, fold, image_files, split_named
from .masks import find_masks

_WHOLE_NUMBER = re.compile(r"0*(\d+)(?:[.,]0+)?")


class FileIndex:
    """Resolves paths, names and bare ids against the files under one folder.

    Among files that fit equally well, one in a folder of this `split` is meant.
    """

    def __init__(self, root: Path, split: str = "") -> None:
        self.root, self.split = root, split

    @functools.cached_property
    def _by_stem(self) -> dict[str, list[str]]:
        files, by_stem = image_files(self.root), defaultdict(list)
        masks = find_masks(files, self.root).sure
        for path in files:
            if path not in masks:
                by_stem[_loosely(_stem(fold(path.rpartition(os.sep)[2])))].append(path)
        return by_stem

    def knows(self, cell: str) -> bool:
        """Whether some file has this name."""
        return _loosely(_stem(fold(re.split(r"[/\\]", cell)[-1]))) in self._by_stem

    def find_all(self, cells: list[str]) -> list[str | ImageError]:
        """The file that each cell means, or why there is none."""
        found: list[str | ImageError] = []
        homes, renamed = set(), []
        for cell in cells:
            try:
                file = self._find(cell)
            except ImageError as error:
                found.append(error)
                continue
            folder, _, name = file.rpartition(os.sep)
            if IMAGE_SUFFIXES.search(cell) and not fold(name).endswith(
                fold(cell).rpartition(".")[2]
            ):
                renamed.append((len(found), folder))
            else:
                homes.add(folder)
            found.append(file)
        # One with another suffix is meant if all were converted, or if it lies with the rest.
        for number, folder in renamed:
            if homes and folder not in homes:
                found[number] = ImageError(f"no such image under {self.root}")
        return found

    def _find(self, cell: str) -> str:
        """The one file meant. Where several could be, it is an error and never a guess."""
        if not cell:
            raise ImageError("no image is named")
        written = cell.replace("\\", "/")
        direct = os.path.normpath(self.root / written)
        if os.path.isfile(direct):  # noqa: PTH113 (false, not an error, for an impossible name)
            return direct
        *folders, name = fold(written).split("/")
        matches = {
            path: fold(path).split(os.sep)  # noqa: PTH206
            for path in self._by_stem.get(_loosely(_stem(name)), [])
        }
        if not matches:
            raise ImageError(f"no such image under {self.root}")

        def closeness(parts: list[str]) -> tuple[int, bool, bool, bool]:
            shared = len(os.path.commonprefix([folders[::-1], parts[-2::-1]]))  # noqa: RUF071
            own = bool(self.split) and self.split in map(
                split_named, parts[len(self.root.parts) : -1]
            )
            return shared, own, _stem(parts[-1]) == _stem(name), parts[-1] == name

        best = max(map(closeness, matches.values()))
        found = [path for path, parts in matches.items() if closeness(parts) == best]
        if len(found) > 1:
            raise ImageError(f"it could be any of {listing(found, 3)}; give more of the path")
        # `left/1.jpg` is not `right/1.jpg`, though `C:\photos\1.jpg` may be a moved `1.jpg`.
        if folders and not best[0] and Path(direct).parent.is_dir():
            raise ImageError(f"no such image in {Path(direct).parent}")
        return found[0]


def _stem(name: str) -> str:
    return IMAGE_SUFFIXES.sub("", name)


def _loosely(text: str) -> str:
    """Spreadsheets turn the id 007 into 7, or 7.0."""
    number = _WHOLE_NUMBER.fullmatch(text)
    return number[1] if number else text


def identity(cell: str) -> str:
    """A key under which the spellings of one id agree."""
    return _loosely(fold(cell))
