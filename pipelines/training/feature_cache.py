"""A frozen trunk's output, as TFRecords in the run folder.

Memory so does not grow with the number of images, and a resumed run keeps the finished files. Each
file holds one array of some consecutive rows, a record a row. `layout.json` says how many rows and
what arrays, and a resumed run follows it on whatever device it now has.
"""

import math
import os
import shutil
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from .. import storage
from ..backend import tf
from ..console import human_bytes, progress, say
from ..data import tfrecord
from ..data.batches import in_one_batch, records_at
from ..errors import RunError
from ..parallel import in_batches, overlapped
from .workers import Workers


class Features:
    """One split's rows. What is not on disk is computed again whenever it is asked for.

    Args:
        arrays: the shape and the type of what each row has, by name.
        compute: from the numbers of any rows to their arrays. Threads share it.
        chunk: how many rows make a file, unless the cache has been begun with another number.
    """

    def __init__(
        self,
        count: int,
        arrays: dict[str, tf.TensorSpec],
        compute: Callable[[np.ndarray], Mapping[str, Any]],
        chunk: int,
    ) -> None:
        self.count, self.arrays, self.compute, self.chunk = count, arrays, compute, chunk
        self.sizes = {name: math.prod(a.shape) * a.dtype.size for name, a in arrays.items()}
        self.layout = {name: [each.dtype.name, *each.shape] for name, each in arrays.items()}
        self.folder, self.on_disk = Path(), np.zeros(0, bool)  # `fill_cache` sets these.

    def _file(self, name: str, first: int) -> Path:
        return self.folder / f"{name}-{first:09d}.tfrecord"

    def store(self, first: int) -> int:
        """Computes the chunk that starts at this row, unless it is there. Returns its length."""
        rows = np.arange(first, min(first + self.chunk, self.count))
        files = {name: self._file(name, first) for name in self.arrays}
        if any(len(tfrecord.intact_offsets(file)) != len(rows) for file in files.values()):
            for name, values in self.compute(rows).items():
                with storage.atomic(files[name], durable=False) as file:
                    tfrecord.write(file, np.asarray(values))
        return len(rows)

    def open(self, kept: int) -> None:
        """Notes which chunks of the first `kept` rows the workers have stored."""
        starts = range(0, self.count, self.chunk)
        files = np.array([[str(self._file(n, first)) for first in starts] for n in self.arrays])
        self.on_disk = (np.array(starts) < kept) & np.vectorize(os.path.isfile)(files).all(0)
        self._files = dict(zip(self.arrays, map(tf.constant, files), strict=True))

    def _read(self, name: str, rows: np.ndarray) -> np.ndarray:
        """Outside `fit`, where plain reads are several times as fast as tf.data's."""
        spec, (chunks, numbers) = self.arrays[name], np.divmod(rows, self.chunk)
        values = np.empty((len(rows), *spec.shape), spec.dtype.name)
        for chunk in np.unique(chunks).tolist():
            file, own = self._file(name, chunk * self.chunk), np.flatnonzero(chunks == chunk)
            if not tfrecord.read_into(file, numbers[own].tolist(), (values[n] for n in own)):
                raise RunError(f"{file} is damaged; add --resume to compute it again.")
        return values

    def _stored(self, name: str, rows: Any) -> tf.data.Dataset:
        spec, length = self.arrays[name], self.sizes[name] + tfrecord.FRAME_BYTES
        files = tf.gather(self._files[name], rows // self.chunk)
        records = records_at(files, rows % self.chunk * length)
        return in_one_batch(records, rows).map(
            lambda contents: tf.reshape(tf.io.decode_raw(contents, spec.dtype), (-1, *spec.shape))
        )

    def get(self, rows: np.ndarray, *names: str) -> list[np.ndarray]:
        """These arrays of these rows."""
        stored = self.on_disk[rows // self.chunk]
        if stored.all():
            return [self._read(name, rows) for name in names]
        computed = self.compute(rows[~stored])
        parts = [[computed[name] for name in names]]
        if stored.any():
            parts.append(self.get(rows[stored], *names))
        order = np.argsort(np.argsort(stored, kind="stable"))
        return [np.concatenate(each)[order] for each in zip(*parts, strict=True)]

    def in_order(
        self, function: Callable[..., Any], label: str, *names: str, chunks: int = 1
    ) -> Iterator[Any]:
        """Calls `function` on all the rows, some `chunks` at a time, and on their named arrays."""

        def call(rows: np.ndarray) -> Any:
            return function(rows, *self.get(rows, *names))

        return in_batches(call, self.count, chunks * self.chunk, label)

    def read(self, rows: Any, *names: str) -> tf.data.Dataset:
        """For tf.data: one element, with these arrays of these rows."""
        if self.on_disk.all():
            return tf.data.Dataset.zip(tuple(self._stored(name, rows) for name in names))
        specs = [self.arrays[name] for name in names]
        types = [spec.dtype for spec in specs]

        def recompute(rows: Any) -> tuple[Any, ...]:
            arrays = tf.numpy_function(lambda r: self.get(r, *names), [rows], types)
            pairs = zip(tf.nest.flatten(arrays), specs, strict=True)
            return tuple(tf.ensure_shape(each, (None, *spec.shape)) for each, spec in pairs)

        return tf.data.Dataset.from_tensors(rows).map(recompute)


def fill_cache(splits: dict[str, Features], folder: Path, most_gb: float, workers: Workers) -> None:
    """Computes as many rows as there is room for, those of the first split first.

    The chunks are dealt out over the workers, and each worker's over its devices.
    """
    _settle_layout(splits, folder, workers)
    # Half of the free space is left for checkpoints, the model and everything else.
    room = min(most_gb * 1e9, shutil.disk_usage(folder).free / 2 + storage.size_on_disk(folder))
    kept, used, needed = {}, 0, 0
    for features in splits.values():
        each, fitting = sum(features.sizes.values()), features.count
        if used + fitting * each > room:
            fitting = int((room - used) / each // features.chunk) * features.chunk
        kept[features] = fitting
        used = used + fitting * each
        needed = needed + features.count * each
    rest = f"; the other {human_bytes(needed - used)} are recomputed" if needed > used else ""
    say(f"Features: {human_bytes(used)} on disk until the run ends{rest}.")

    chunks = [(each, first) for each, rows in kept.items() for first in range(0, rows, each.chunk)]
    own = chunks[workers.index :: workers.count]

    def store(number: int) -> int:
        features, first = own[number]
        with tf.device(workers.devices[number % len(workers.devices)]):
            return features.store(first)

    with progress("Computing features", sum(kept.values()) // workers.count, unit="view") as bar:
        for rows in overlapped(store, range(len(own)), threads=2 * len(workers.devices)):
            bar.update(rows)
    workers.gather()
    for features, rows in kept.items():
        features.open(rows)


def _settle_layout(splits: dict[str, Features], folder: Path, workers: Workers) -> None:
    """Every worker takes the chunks of the cache that has been begun, or else the chief's."""
    file = folder / "layout.json"
    wanted = {name: each.layout for name, each in splits.items()}

    def adopt() -> bool:
        with suppress(OSError, ValueError, KeyError, TypeError):
            if (stored := storage.read_json(file))["arrays"] == wanted:
                for name, features in splits.items():
                    features.chunk = stored["rows_a_file"][name]
                return True
        return False

    if workers.is_chief and not adopt():
        storage.remove(folder)
        chunks = {name: features.chunk for name, features in splits.items()}
        storage.write_json(file, {"arrays": wanted, "rows_a_file": chunks})
    workers.gather()
    workers.require_same(adopt(), "--out must be on a disk that all the workers share.")
    for name, features in splits.items():
        features.folder = folder / name
