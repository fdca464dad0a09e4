"""What a run keeps of its images, to know them again under any name, turn or re-save."""

import numpy as np
import xxhash

from .. import storage
from ..errors import ImageError
from ..runs.folder import RunFolder
from . import cache
from .dataset import Dataset
from .duplicates import find_copies

_KEPT = np.dtype([("fingerprint", "u8"), ("contrast", "f4")])


def _described(dataset: Dataset) -> tuple[np.ndarray, np.ndarray]:
    kept = dataset.info[["fingerprint", "contrast"]].astype(_KEPT)
    return kept, dataset.records.thumbnails[dataset.rows]


def _stored(run: RunFolder) -> tuple[np.ndarray, np.ndarray]:
    with np.load(run.fingerprints_file) as file:
        return file["facts"], file["thumbnails"]


def save_fingerprints(run: RunFolder, dataset: Dataset) -> None:
    """One entry for each row of `split.csv`."""
    with storage.atomic(run.fingerprints_file) as partial:
        info, thumbnails = _described(dataset)
        np.savez(partial, thumbnails=thumbnails, facts=info)


def _key(info: np.ndarray, thumbnails: np.ndarray, labels: list[tuple[str, ...]]) -> str:
    # A fingerprint is the same for a turned image, and a thumbnail is not.
    images = xxhash.xxh3_128_digest(info["fingerprint"].tobytes() + thumbnails.tobytes())
    return cache.digest(images, labels)


def key_of(dataset: Dataset) -> str:
    """Changes with any image, label, group or split, and not with where the files lie."""
    return _key(*_described(dataset), [sample[1:] for sample in dataset.samples])


def key_of_run(run: RunFolder) -> str:
    """`key_of` the data that the run began with."""
    if key := run.record()["data"].get("digest"):  # Its fingerprints may be of a later size.
        return str(key)
    rows = storage.read_csv(run.split_file)
    return _key(*_stored(run), [(row["label"], row.get("group", ""), row["split"]) for row in rows])


def seen_by(run: RunFolder, dataset: Dataset) -> np.ndarray:
    """Whether each image is a copy of one that the run was trained or validated on.

    Exact copies are known by their hash. A re-saved one is confirmed against the run's own file,
    and so only while that is still there.
    """
    rows = storage.read_csv(run.split_file)
    used = np.flatnonzero([row["split"] in ("train", "validation") for row in rows])
    pairs = zip(_stored(run), _described(dataset), strict=True)
    info, thumbnails = (np.concatenate([theirs[used], ours]) for theirs, ours in pairs)
    spec = dataset.records.spec

    def read(index: int) -> np.ndarray | None:
        if index >= len(used):
            return dataset.records.pixels(dataset.rows[index - len(used)])
        try:
            return spec.resized(spec.open(rows[used[index]]["path"]))
        except ImageError:
            return None

    copies = find_copies(info, thumbnails, read)
    return np.isin(copies[len(used) :], copies[: len(used)])
