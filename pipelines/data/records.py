"""Resized images in sharded TFRecords, cached by content and settings, with random access."""

import dataclasses
import importlib.util
import io
import os
import warnings
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

import joblib
import numpy as np
import xxhash

from .. import storage
from ..console import progress
from ..errors import ImageError, UserError
from . import cache, shards
from .duplicates import find_copies
from .reading import Reading, read_bytes

# joblib warns of unused results when a build is interrupted, which the user already knows.
warnings.filterwarnings("ignore", r"\d+ tasks ", UserWarning, "joblib")

_LAYOUT = 1  # Raise it whenever decoding, resizing or the shards change.
_SHARD_FILES, _SHARD_SOURCE_BYTES = 512, 4_000_000


class Records:
    """One record for each path that could be read. Labels and splits are not part of it."""

    def __init__(self, folder: Path, reading: Reading) -> None:
        self.folder, self.reading = folder, reading
        self.facts = np.load(folder / "facts.npy")
        self._places = self.facts[["shard", "offset", "stored_as", "bands"]]
        self._all_bytes = not (self.facts["stored_as"] == b"f").any()
        self.failures = {
            int(i): why for i, why in storage.read_json(folder / "failures.json").items()
        }

    @property
    def key(self) -> str:
        return self.folder.parent.name

    @property
    def copies(self) -> np.ndarray:
        """A label for each record, shared by copies of one picture."""
        return np.asarray(np.load(self.folder / "copies.npy"))

    @property
    def thumbnails(self) -> np.ndarray:
        return np.asarray(np.load(self.folder / "thumbnails.npy"))

    def stored(self, index: int) -> np.ndarray:
        # Read and not mapped: mapped pages would count as memory that grows with the data.
        (number, offset, kind, bands), size = self._places.item(index), self.reading.size
        pixels = np.empty((size, size, bands), kind.decode())
        with io.FileIO(f"{self.folder}/{shards.shard_name(number)}") as shard:
            shard.seek(offset)
            if shard.readinto(pixels.data) != pixels.nbytes:
                raise UserError(f"The cache at {self.folder} is damaged; run `recnn cache clear`.")
        return pixels

    def batch(self, indices: Iterable[int], compact: bool = False) -> np.ndarray:
        """Model inputs, [count, size, size, channels], in float32.

        `compact` keeps them as bytes if the whole set is, which is a quarter as much to move.
        """
        depths = self.facts["depth"]
        images = [self.reading.conform(self.stored(i), depths[i].decode()) for i in indices]
        return np.stack(images, dtype="uint8" if compact and self._all_bytes else "float32")

    def readable(self) -> np.ndarray:
        return np.flatnonzero(self.facts["bands"])

    def adopt_usual_kind(self) -> None:
        """Sets the reading's band count and depth to those of most images."""
        facts = self.facts[self.readable()]
        bands = np.where(facts["bands"] == 1, 3, facts["bands"])
        kinds = Counter(zip(bands.tolist(), (facts["depth"] != b"8-bit").tolist(), strict=True))
        for (channels, deep), _ in kinds.most_common(1):
            self.reading = dataclasses.replace(self.reading, channels=channels, deep=deep)

    def problems(self) -> dict[int, str]:
        """The cause for each image that is unreadable, or not of the reading's kind."""
        kinds = self.facts[["bands", "depth", "peak"]].tolist()
        odd = {
            index: cause
            for index, (bands, depth, peak) in enumerate(kinds)
            if (cause := self.reading.mismatch(bands, depth.decode(), peak))
        }
        return odd | self.failures


def open_records(
    paths: list[str], reading: Reading, name: str, meanwhile: Callable[[], object] = lambda: None
) -> Records:
    """The records of these files, built on all cores if the cache lacks them.

    `meanwhile` is called while the workers decode, if they have to.
    """
    extras = [bool(importlib.util.find_spec(module)) for module in ("pillow_heif", "pydicom")]
    settings = (_LAYOUT, extras, dataclasses.replace(reading, channels=3, deep=False))
    description = f"{name}: {len(paths):,} images at {reading.size} px"
    stamp, sizes = stamp_of(paths)

    def hash_contents(folder: Path) -> None:
        hashes = (_content(path) for path in progress("Checking files", len(paths), paths))
        np.save(folder / "contents.npy", np.fromiter(hashes, "u8"))

    # Files whose size and change times are as before need not be read again to know their content.
    stamped = cache.ensure(
        "stamps", stamp, f"{name}: hashes of {len(paths):,} files", hash_contents
    )
    contents = np.load(stamped / "contents.npy")
    key = cache.digest(settings, xxhash.xxh3_128_hexdigest(contents.tobytes()))

    def build(folder: Path) -> None:
        _build(folder, paths, sizes, contents, reading, meanwhile)

    return Records(cache.ensure("records", key, description, build), reading)


def stamp_of(paths: list[str]) -> tuple[str, list[int]]:
    """A hash of the files' names, sizes and change times, and their sizes."""
    stamp, sizes = xxhash.xxh3_128(), []
    for path in paths:
        try:
            stat = os.stat(path)  # noqa: PTH116 (three times as fast as through a Path)
            state = (stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns, stat.st_ino)
        except OSError:
            state = (0, 0, 0, 0)
        stamp.update(ascii((path, state)).encode())
        sizes.append(state[0])
    return stamp.hexdigest(), sizes


def _content(path: str) -> int:
    try:
        return shards.content_hash(read_bytes(path))
    except ImageError:
        return 0


def _shard_ranges(sizes: list[int]) -> Iterator[slice]:
    start = total = 0
    for end, size in enumerate(sizes, 1):
        total += size
        if end - start == _SHARD_FILES or total >= _SHARD_SOURCE_BYTES or end == len(sizes):
            yield slice(start, end)
            start, total = end, 0


def _build(
    folder: Path,
    paths: list[str],
    sizes: list[int],
    contents: np.ndarray,
    reading: Reading,
    meanwhile: Callable[[], object],
) -> None:
    ranges = list(_shard_ranges(sizes))
    pool = joblib.Parallel(
        min(joblib.cpu_count(), len(ranges)),
        backend="loky",
        return_as="generator",
        batch_size=1,
        initializer=shards.leave_with_parent,
        initargs=(os.getpid(),),
    )
    results = pool(
        joblib.delayed(shards.write_shard)(folder, number, paths[part], reading)
        for number, part in enumerate(ranges)
    )
    meanwhile()
    facts, thumbnails = np.zeros(len(paths), shards.FACTS), []
    failures: dict[int, str] = {}
    with progress("Reading images", len(paths)) as bar:
        for part, (facts[part], shard_thumbnails, shard_failures) in zip(
            ranges, results, strict=True
        ):
            thumbnails.append(shard_thumbnails)
            failures |= {part.start + position: why for position, why in shard_failures.items()}
            bar.update(part.stop - part.start)
    if len(changed := np.flatnonzero(facts["content"] != contents)):
        raise UserError(f"{paths[changed[0]]} changed while it was being read; try again.")
    np.save(folder / "facts.npy", facts)
    np.save(folder / "thumbnails.npy", np.concatenate(thumbnails))
    storage.write_json(folder / "failures.json", failures)

    records = Records(folder, reading)
    readable = records.readable()
    copies = len(paths) + np.arange(len(paths))
    if len(readable):
        copies[readable] = find_copies(
            facts[readable], records.thumbnails[readable], lambda i: records.stored(readable[i])
        )
    np.save(folder / "copies.npy", copies)
