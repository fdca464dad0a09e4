"""A list of files as resized images in cached TFRecords.

A record is found by its file's content and the `ImageSpec`, whichever set it was first decoded for.
So only new and changed images are decoded, and those whose records are damaged.
"""

import dataclasses
import functools
import importlib.util
import json
import os
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from ..console import progress, say
from ..errors import ImageError
from ..images.decode import read_bytes, sidecar_suffixes
from . import cache, shards, tfrecord
from .duplicates import LEVELS, find_families
from .preprocess import ImageSpec, allowed_levels
from .sketches import SKETCH_SIZE

_VERSION = 3  # Raise it whenever decoding, resizing, the shards or the search for copies change.


class Records:
    """A row for each path. Labels and splits are no part of it.

    Attributes:
        info: each row's `shards.IMAGE_INFO`. Its `shard` counts in `files`.
        offsets: the byte of that file at which each row's record starts.
        contents: a hash of each row's file.
        failures: the cause for each row that has no record.
    """

    def __init__(
        self,
        paths: list[str],
        spec: ImageSpec,
        name: str,
        meanwhile: Callable[[], object] = lambda: None,
    ) -> None:
        """`meanwhile` is called while images are being decoded, if any have to be."""
        self.paths, self.spec, self.name = paths, spec, name
        self.info = np.zeros(len(paths), shards.IMAGE_INFO)
        self.sketches = np.zeros((len(paths), SKETCH_SIZE, SKETCH_SIZE), "int8")
        self.files: list[str] = []
        self.offsets = np.zeros(len(paths), "int64")
        self.contents, self.failures = _content_hashes(paths, name)
        extras = [bool(importlib.util.find_spec(module)) for module in ("pillow_heif", "pydicom")]
        self._group = cache.digest(
            _VERSION, extras, dataclasses.replace(spec, channels=3, deep=False, levels=None)
        )

        def build(folder: Path, rows: np.ndarray) -> cache.Index:
            new = [paths[row] for row in rows]
            return shards.write_shards(folder, new, self.contents[rows], spec, meanwhile)

        self._held = cache.look_up(
            "records",
            self._group,
            self.contents,
            lambda count: f"{name}: {count:,} images at {spec.size} px",
            build,
            self._take,
        )

    def _take(
        self, entry: cache.Entry, index: cache.Index, rows: np.ndarray, stored: np.ndarray
    ) -> np.ndarray:
        """Adopts an entry's records, but for those of a damaged shard, which is removed."""
        everything = index["info"]
        info = self.info[rows] = everything[stored]
        self.sketches[rows] = index["sketches"][stored]
        usable, causes = info["bands"] == 0, json.loads(str(index["failures"]))
        for row, number in zip(rows[usable].tolist(), stored[usable], strict=True):
            self.failures.setdefault(row, causes[str(number)])
        counts = np.bincount(everything["shard"][everything["bands"] > 0])
        recorded = np.flatnonzero(~usable)[np.argsort(info["shard"][~usable], kind="stable")]
        numbers, starts = np.unique(info["shard"][recorded], return_index=True)
        for number, own in zip(numbers, np.split(recorded, starts)[1:], strict=True):
            offsets = tfrecord.intact_offsets(file := shards.shard_file(entry.content, number))
            if len(offsets) == counts[number]:
                usable[own] = True
                self.offsets[rows[own]] = np.array(offsets)[info["position"][own]]
                self.info["shard"][rows[own]] = len(self.files)
                self.files.append(str(file))
            elif file.exists():
                say(f"Note: {file} is damaged, so its images are decoded again.")
                file.unlink(missing_ok=True)
        return np.asarray(usable)

    @functools.cached_property
    def families(self) -> np.ndarray:
        """`find_families` of the rows."""
        labels, readable = np.zeros((len(self.info), LEVELS), int), self.readable()

        def build(folder: Path, _: np.ndarray) -> cache.Index:
            described = self.info["fingerprint"], self.sketches, self.aspects
            return {"labels": find_families(*(each[readable] for each in described))}

        def take(entry: cache.Entry, index: cache.Index, *_: np.ndarray) -> bool:
            labels[readable] = index["labels"]
            return True

        if len(readable):
            key = np.array([shards.content_hash(self.contents.tobytes())], "u8")
            about = f"{self.name}: copies among {len(labels):,} images"
            cache.look_up("copies", self._group, key, lambda _: about, build, take)
        return labels

    @property
    def aspects(self) -> np.ndarray:
        """Width over height of what each sketch shows."""
        wide = self.info["width"].clip(1) / self.info["height"].clip(1)
        if self.spec.aspect > 1:
            wide = np.maximum(wide, 1 / wide)
        return np.asarray(wide ** (self.spec.field != "disc"), "float32")

    def readable(self) -> np.ndarray:
        return np.flatnonzero(self.info["bands"])

    def adopt_usual_kind(self) -> None:
        """Sets the spec's band count, depth and levels to those of most images."""
        info = self.info[self.readable()]
        bands = np.where(info["bands"] == 1, 3, info["bands"])
        kinds = Counter(zip(bands.tolist(), (info["depth"] != b"8-bit").tolist(), strict=True))
        for (channels, deep), _ in kinds.most_common(1):
            self.spec = dataclasses.replace(self.spec, channels=channels, deep=deep)
        if self.spec.deep:
            depths = info["depth"][info["depth"] != b"8-bit"].tolist()
            peaks = info["peak"][info["depth"] == Counter(depths).most_common(1)[0][0]]
            if len(peaks := peaks[peaks > 0].tolist()):
                self.spec = dataclasses.replace(
                    self.spec, levels=allowed_levels(min(peaks), max(peaks))
                )

    def problems(self) -> dict[int, str]:
        """The cause for each image that is unreadable, or not of the spec's kind."""
        kinds: Any = self.info[["bands", "depth", "peak", "mean"]].tolist()
        odd = {
            index: cause
            for index, (bands, depth, *levels) in enumerate(kinds)
            if (cause := self.spec.mismatch(bands, depth.decode(), *levels))
        }
        return odd | self.failures


def _content_hashes(paths: list[str], name: str) -> tuple[np.ndarray, dict[int, str]]:
    """Each file's, and the cause for each that cannot be read, which counts as empty.

    A file whose name, size and change times are as before is not read again.
    """
    failures, contents = {}, np.zeros(len(paths), "u8")

    def read(row: int) -> int:
        try:
            return shards.content_hash(read_bytes(paths[row]))
        except ImageError as error:
            failures[row] = str(error)
            return shards.content_hash(b"")

    def build(folder: Path, rows: np.ndarray) -> cache.Index:
        files = progress("Checking files", len(rows), rows.tolist())
        return {"contents": np.fromiter(map(read, files), "u8")}

    def take(entry: cache.Entry, index: cache.Index, rows: np.ndarray, stored: np.ndarray) -> bool:
        contents[rows] = index["contents"][stored]
        return True

    def stamp(path: str) -> int:
        stamps = [cache.stamp(path + suffix) for suffix in ("", *sidecar_suffixes(path))]
        return shards.content_hash(os.fsencode(f"{path}{stamps}"))

    keys = np.fromiter(map(stamp, paths), "u8")
    cache.look_up("stamps", "", keys, lambda n: f"{name}: hashes of {n:,} files", build, take)
    for row in np.flatnonzero(contents == shards.content_hash(b"")).tolist():
        contents[row] = read(row)  # A fault of the disk or the network may have passed.
    return contents, failures
