"""What every source becomes: a list of image files with labels."""

import functools
import os
import re
import unicodedata
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from ..errors import ImageError, UserError

PathLike = str | os.PathLike[str]

MAX_IMAGES = 5_000_000
JOINER = ";"
SPLITS = ("train", "validation", "test")
_SPLIT_WORDS = {
    "train": "train(ing|val)?",
    "validation": "val(id(at(e|ion))?)?|dev",
    "test": "test(ing)?|eval(uation)?|h[eo]ldout",
}
IMAGE_SUFFIXES = re.compile(
    r"\.(jpe?g|jpe|jfif|png|g?tiff?|bmp|webp|gif|hei[cf]|avif|jp2|j2[ck]|jp[fx]|dcm|dicom|p[bgp]m)$",
    re.IGNORECASE,
)
TEXT_SUFFIXES = (".csv", ".tsv", ".txt", ".tab")
WORKBOOK_SUFFIXES = (".xlsx", ".xlsm", ".xls", ".ods")
_CLUTTER = {"thumbs.db", "ehthumbs.db", "desktop.ini", "__macosx", "icon\r", "@eadir"}
# Files that often lie beside images. Anything else is tried, and reported if it is no image.
_COMPANIONS = re.compile(
    r"\.(txt|md|csv|tsv|xlsx?|ods|json|xml|ya?ml|ini|log|html?|pdf|docx?|zip|gz|tar|rar|7z|py|"
    r"ipynb|db|mat|npy|npz|tfw|jgw|pgw|wld|prj|ovr|msk|aux|hdr|xmp|aae|mp4|mov)$"
    r"|^(readme|licen[cs]e|dicomdir)$|^~\$",
    re.IGNORECASE,
)


class Sample(NamedTuple):
    path: str
    label: str
    group: str = ""
    split: str = ""  # One of SPLITS, if the source fixes it.
    multi: bool = False  # Whether `label` lists any number of classes, joined by JOINER.

    @property
    def labels(self) -> list[str]:
        return listed(self.label) if self.multi else [self.label]


class Entry(NamedTuple):
    """An image to be classified."""

    name: str  # As it was given.
    file: str | ImageError
    group: str
    cells: dict[str, str]  # Of its row in a table, by header.


def listed(label: str) -> list[str]:
    return label.split(JOINER) if label else []


@dataclass
class Manifest:
    name: str
    samples: list[Sample]
    positive: str | None = None
    # Rows or files that give no sample, each with the cause.
    problems: list[tuple[str, str]] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    normal: str | None = None
    # For each path, the cells of its row in a label table, by header.
    columns: dict[str, dict[str, str]] = field(default_factory=dict)

    @property
    def classes(self) -> list[str]:
        return sorted({name for sample in self.samples for name in sample.labels})


def fold(text: str) -> str:
    """Text for matching: letter case, stray spaces and the way accents are stored do not count."""
    return unicodedata.normalize("NFC", " ".join(text.split())).casefold()


def words_in(name: str) -> list[str]:
    """In lower case: `seg`, `train` and `set` for `seg_TrainSet2`."""
    return re.findall(r"[^\W\d_]+", re.sub("(?<=[a-z])(?=[A-Z])", " ", name).lower())


@functools.lru_cache(maxsize=4096)
def split_named(name: str) -> str:
    """The one split that a name such as `Training_Set` speaks of, or else an empty text."""
    found = [
        split
        for split, pattern in _SPLIT_WORDS.items()
        if any(re.fullmatch(f"({pattern})(set|data)?", word) for word in words_in(name))
    ]
    return found[0] if len(found) == 1 or found == ["train", "validation"] else ""


def _entries(folder: str | Path) -> list[os.DirEntry[str]]:
    with os.scandir(folder) as found:
        entries = [e for e in found if e.name[0] != "." and e.name.lower() not in _CLUTTER]
    return sorted(entries, key=lambda entry: entry.name)


def _holds_runs(folder: Path) -> bool:
    """Whether it is a run folder, or the default home of some, put among the images."""
    if folder.name == "runs":
        return any(map(_holds_runs, filter(Path.is_dir, folder.iterdir())))
    marks = ((folder / name).exists() for name in ("split.csv", ".lock"))
    return (folder / "config.json").exists() and any(marks)


def subfolders(folder: Path) -> list[Path]:
    found = (Path(entry.path) for entry in _entries(folder) if entry.is_dir())
    return [each for each in found if not _holds_runs(each)]


def files_in(folder: Path) -> list[Path]:
    return [Path(entry.path) for entry in _entries(folder) if not entry.is_dir()]


def may_be_image(name: str) -> bool:
    return not _COMPANIONS.search(name)


def image_files(folder: Path) -> list[str]:
    """Every file under `folder` that may be an image, in a fixed order, following links."""

    def walk(path: str, above: frozenset[str]) -> Iterator[str]:
        real = os.path.realpath(path)
        if real in above:  # A link that leads back up.
            return
        for entry in _entries(path):
            if entry.is_dir():
                if not _holds_runs(Path(entry.path)):
                    yield from walk(entry.path, above | {real})
            elif may_be_image(entry.name):
                yield entry.path

    files = []
    for file in walk(str(folder), frozenset(map(str, folder.resolve().parents))):
        files.append(file)
        if len(files) > MAX_IMAGES:
            raise UserError(f"{folder} holds more than the limit of {MAX_IMAGES:,} files.")
    return files


def expand(paths: Sequence[PathLike]) -> list[str]:
    """These files, and the images under these folders."""
    if not any(Path(path).exists() for path in paths):
        raise UserError(f"There is no file or folder at {', '.join(map(str, paths))}.")
    files = [
        f for p in paths for f in (image_files(Path(p)) if Path(p).is_dir() else [os.fspath(p)])
    ]
    if not files:
        raise UserError(f"There are no images in {', '.join(map(str, paths))}.")
    return files
