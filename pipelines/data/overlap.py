"""Tells which images a run has already seen, under any name, turn or re-save."""

from pathlib import Path

import numpy as np

from .. import storage
from ..errors import ImageError
from ..run_folder import RunFolder
from .dataset import Dataset
from .duplicates import find_copies


def _kept_facts(dataset: Dataset) -> np.ndarray:
    return dataset.facts[["fingerprint", "contrast"]].astype(
        [("fingerprint", "u8"), ("contrast", "f4")]
    )


def save_fingerprints(file: Path, dataset: Dataset) -> None:
    """One entry for each row of `split.csv`."""
    with storage.atomic(file) as partial:
        thumbnails = dataset.records.thumbnails[dataset.rows]
        np.savez(partial, thumbnails=thumbnails, facts=_kept_facts(dataset))


def seen_by(run: RunFolder, dataset: Dataset) -> np.ndarray:
    """Whether each image is a copy of one that the run was trained or validated on.

    Exact copies are known by their hash. A re-saved one is confirmed against the run's own file,
    and so only while that is still there.
    """
    rows = storage.read_csv(run.split_file)
    used = np.flatnonzero([row["split"] in ("train", "validation") for row in rows])
    with np.load(run.fingerprints_file) as file:
        facts = np.concatenate([file["facts"][used], _kept_facts(dataset)])
        thumbnails = np.concatenate(
            [file["thumbnails"][used], dataset.records.thumbnails[dataset.rows]]
        )
    reading = dataset.records.reading

    def read(index: int) -> np.ndarray | None:
        if index >= len(used):
            return dataset.records.stored(dataset.rows[index - len(used)])
        try:
            return reading.resized(reading.open(rows[used[index]]["path"]))
        except ImageError:
            return None

    copies = find_copies(facts, thumbnails, read)
    return np.isin(copies[len(used) :], copies[: len(used)])
