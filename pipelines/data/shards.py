"""Decodes image files into TFRecord shards, on all cores."""

import json
import os
import signal
import threading
import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path

import joblib
import numpy as np
import xxhash

from ..console import progress
from ..errors import ImageError, UserError
from ..images.decode import read_bytes, sidecars_of
from . import cache, tfrecord
from .preprocess import ImageSpec, depth_of, levels_of
from .sketches import SKETCH_SIZE, describe

# joblib warns of unused results when a build is interrupted, which the user already knows.
warnings.filterwarnings("ignore", r"\d+ tasks ", UserWarning, "joblib")

_SHARD_FILES, _SHARD_SOURCE_BYTES = 512, 4_000_000

# What is known of each file. One that cannot be decoded has no bands, and no record.
IMAGE_INFO = np.dtype(
    [
        ("shard", "i4"),
        ("position", "i4"),
        ("stored_as", "S1"),  # NumPy's letter for the type of its record's values.
        ("height", "i4"),
        ("width", "i4"),
        ("bands", "i4"),
        ("depth", "S15"),
        ("format", "S5"),
        ("peak", "f4"),
        ("mean", "f4"),
        ("alpha_kept", "?"),
        ("fingerprint", "u8"),
    ]
)


def shard_file(folder: Path, number: int) -> Path:
    return folder / f"images-{number:05d}.tfrecord"


def content_hash(data: bytes) -> int:
    sidecars = b"".join(sidecars_of(data).values())
    return xxhash.xxh3_64_intdigest(data + sidecars if sidecars else data)


def write_shards(
    folder: Path,
    paths: list[str],
    contents: np.ndarray,
    spec: ImageSpec,
    meanwhile: Callable[[], object],
) -> cache.Index:
    """Returns each file's `info` and sketch, and as JSON the cause for each that failed.

    `contents` are the hashes that the files must still have. `meanwhile` is called while they are
    being decoded.
    """
    ranges = list(_shard_ranges([cache.stamp(path)[0] for path in paths]))
    pool = joblib.Parallel(
        min(joblib.cpu_count(), len(ranges)),
        backend="loky",
        return_as="generator",
        batch_size=1,
        idle_worker_timeout=10,  # They would hold their memory through the run.
        initializer=_leave_with_parent,
        initargs=(os.getpid(),),
    )
    results = pool(
        joblib.delayed(write_shard)(folder, number, paths[part], contents[part], spec)
        for number, part in enumerate(ranges)
    )
    meanwhile()
    info, sketches = np.zeros(len(paths), IMAGE_INFO), []
    failures: dict[int, str] = {}
    with progress("Reading images", len(paths)) as bar:
        for part, (info[part], own_sketches, own_failures) in zip(ranges, results, strict=True):
            sketches.append(own_sketches)
            failures |= {part.start + number: why for number, why in own_failures.items()}
            bar.update(part.stop - part.start)
    return {
        "info": info,
        "sketches": np.concatenate(sketches),
        "failures": json.dumps(failures),
    }


def _shard_ranges(sizes: list[int]) -> Iterator[slice]:
    start = total = 0
    for end, size in enumerate(sizes, 1):
        total += size
        if end - start == _SHARD_FILES or total >= _SHARD_SOURCE_BYTES or end == len(sizes):
            yield slice(start, end)
            start, total = end, 0


def _leave_with_parent(parent: int) -> None:
    """Ends this worker once the process that started it is gone, as after SIGKILL."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the parent's to report.

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.2)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()


def write_shard(
    folder: Path, shard: int, paths: list[str], contents: np.ndarray, spec: ImageSpec
) -> tuple[np.ndarray, np.ndarray, dict[int, str]]:
    """This runs in a worker process."""
    info = np.zeros(len(paths), IMAGE_INFO)
    sketches = np.zeros((len(paths), SKETCH_SIZE, SKETCH_SIZE), "int8")
    failures: dict[int, str] = {}

    def records() -> Iterator[np.ndarray]:
        for number, path in enumerate(paths):
            data = b""
            with suppress(ImageError):
                data = read_bytes(path)
            if content_hash(data) != contents[number]:
                raise UserError(f"{path} changed while it was being read; try again.")
            try:
                pixels = spec.resized(decoded := spec.open(data))
            except ImageError as error:
                failures[number] = str(error)
                continue
            fingerprint, sketches[number] = describe(pixels)
            info[number] = (
                shard,
                number - len(failures),
                pixels.dtype.char,
                *decoded.pixels.shape,
                depth_of(decoded.pixels),
                decoded.format,
                *levels_of(pixels),
                decoded.alpha_kept,
                fingerprint,
            )
            yield pixels

    tfrecord.write(shard_file(folder, shard), records())
    return info, sketches, failures
