"""Finds the file that a table's cell means."""

import functools
import os
import re
from collections import defaultdict
from pathlib import Path

from ...errors import ImageError, listing
from ..manifest import IMAGE_SUFFIXES, fold, image_files

_WHOLE_NUMBER = re.compile(r"0*(\d+)(?:[.,]0+)?")


class FileIndex:
    """Resolves paths, names and bare ids against the files under one folder."""

    def __init__(self, root: Path) -> None:
        self.root = root

    @functools.cached_property
    def _by_stem(self) -> dict[str, list[str]]:
        files = defaultdict(list)
        for path in image_files(self.root):
            files[_loosely(_stem(fold(path.rpartition(os.sep)[2])))].append(path)
        return files

    def find(self, cell: str) -> str:
        """The one file meant. Where several could be, it is an error and never a guess."""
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

        def closeness(parts: list[str]) -> tuple[int, bool, bool]:
            shared = len(os.path.commonprefix([folders[::-1], parts[-2::-1]]))  # noqa: RUF071
            return shared, _stem(parts[-1]) == _stem(name), parts[-1] == name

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
