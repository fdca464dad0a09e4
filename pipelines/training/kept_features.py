"""Frozen features that outlive their run in the cache, for an update or another fold to take."""

import shutil
from contextlib import suppress
from pathlib import Path

import numpy as np

from .. import storage
from ..console import say
from ..data import cache
from ..errors import RunError
from .feature_cache import Features

_KIND, _VERSION = "features", 1  # Raise it whenever the same views would give other features.
_MOST_OF_CACHE = 0.25  # Larger ones would push the decoded images out.


class KeptFeatures:
    """Of `features` whose rows are the first view of all images, then the second, and so on.

    Args:
        kind: a digest of all that a row depends on, beside its image and the number of its view.
        contents: a hash of each image.
    """

    def __init__(self, features: Features, kind: str, contents: np.ndarray, name: str) -> None:
        self.features, self.contents, self.name = features, contents, name
        self.group = cache.digest(kind, features.layout, _VERSION)
        self._sources: list[tuple[cache.Entry, Features]] = []
        self._places = np.full((0, 2), -1)  # For each row: a source, and the row there.
        self._compute = features.compute

    def take(self, views: int) -> None:
        """From now on, rows that the cache has are read instead of computed."""
        self._places = np.full((views * len(self.contents), 2), -1)
        for entry in cache.entries(_KIND, self.group):
            with (
                suppress(OSError, ValueError, KeyError),
                entry.lock(),
            ):  # It may be going, or damaged.
                self._adopt(entry)
        self.features.compute = self._read_or_compute
        if known := np.count_nonzero(self._places[: len(self.contents), 0] >= 0):
            say(f"The features of {known:,} of {len(self.contents):,} images are in the cache.")

    def _adopt(self, entry: cache.Entry) -> None:
        index, count = storage.read_json(entry.content / "index.json"), len(self.contents)
        theirs = {content: number for number, content in enumerate(index["contents"])}
        images = np.array([theirs.get(content, -1) for content in self.contents.tolist()])
        views, own = np.divmod(np.arange(len(self._places)), count)
        rows = views * len(index["contents"]) + images[own]
        new = (self._places[:, 0] < 0) & (images[own] >= 0) & (rows < index["rows"])
        if new.any():
            source = Features(index["rows"], self.features.arrays, self._compute, index["chunk"])
            source.folder = entry.content / "rows"
            source.open(source.count)
            new[new] = source.on_disk[rows[new] // source.chunk]
            self._places[new] = np.stack([np.full_like(rows, len(self._sources)), rows], 1)[new]
            self._sources.append((entry, source))
            entry.hold()

    def _read_or_compute(self, rows: np.ndarray) -> dict[str, np.ndarray]:
        arrays, (sources, places) = self.features.arrays, self._places[rows].T
        found = {n: np.empty((len(rows), *a.shape), a.dtype.name) for n, a in arrays.items()}
        missing = np.ones(len(rows), bool)
        for number in np.unique(sources[sources >= 0]):
            own = sources == number
            with suppress(OSError, RunError):  # A damaged file.
                values = self._sources[number][1].get(places[own], *arrays)
                for name, each in zip(arrays, values, strict=True):
                    found[name][own] = each
                missing[own] = False
        for name, each in (self._compute(rows[missing]) if missing.any() else {}).items():
            found[name][missing] = each
        return found

    def leave(self) -> None:
        """Moves the features into the cache, unless it has them all or they do not fit."""
        features, taken = self.features, self._places[: self.features.count, 0] >= 0
        size = storage.size_on_disk(features.folder) if features.on_disk.any() else 0
        if (len(taken) and taken.all()) or not 0 < size <= _MOST_OF_CACHE * cache.size_limit():
            return

        def build(folder: Path) -> None:
            shutil.move(features.folder, folder / "rows")
            index = {"rows": features.count, "chunk": features.chunk}
            storage.write_json(folder / "index.json", index | {"contents": self.contents.tolist()})

        key = self.group + cache.digest(self.contents.tobytes(), features.count)
        with suppress(OSError):  # The run is complete without them.
            cache.ensure(
                _KIND, key, f"{self.name}: features of {len(self.contents):,} images", build
            )
            cache.trim(cache.size_limit())
