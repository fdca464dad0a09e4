"""What a run keeps of its images, to know them again under any name, turn or re-save."""

from contextlib import suppress

import numpy as np
import xxhash

from .. import storage
from ..errors import ImageError
from ..runs.folder import RunFolder
from . import cache
from .dataset import Dataset
from .duplicates import as_copies, find_families
from .preprocess import ImageSpec
from .sketches import SKETCH_SIZE, describe

Described = tuple[np.ndarray, np.ndarray, np.ndarray]  # As `find_families` takes it.
_NAMES = ("fingerprints", "sketches", "aspects")


def _described(dataset: Dataset) -> Described:
    records, rows = dataset.records, dataset.rows
    return dataset.info["fingerprint"], records.sketches[rows], records.aspects[rows]


def _stored(run: RunFolder) -> dict[str, np.ndarray]:
    with storage.reading(run.fingerprints_file), np.load(run.fingerprints_file) as file:
        return dict(file)


def save_fingerprints(run: RunFolder, dataset: Dataset) -> None:
    """One entry for each row of `split.csv`."""
    with storage.atomic(run.fingerprints_file) as partial:
        fingerprints, sketches, aspects = _described(dataset)
        np.savez(partial, fingerprints=fingerprints, sketches=sketches, aspects=aspects)


def key_of(dataset: Dataset) -> str:
    """Changes with any image, label, group or split, and not with where the files lie."""
    fingerprints, sketches, _ = _described(dataset)
    # A fingerprint is the same for a turned image, and a sketch is not.
    images = xxhash.xxh3_128_digest(fingerprints.tobytes() + sketches.tobytes())
    return cache.digest(images, [sample[1:4] for sample in dataset.samples])


def began_with(run: RunFolder, dataset: Dataset) -> bool:
    """Whether the run has these images, labels, groups and splits."""
    if key := run.record()["data"].get("digest"):  # Its fingerprints may be of a later size.
        return bool(key == key_of(dataset))
    stored, (fingerprints, sketches, _) = _stored(run), _described(dataset)
    rows = [(row["label"], row.get("group", ""), row["split"]) for row in run.rows()]
    if rows != [sample[1:4] for sample in dataset.samples]:
        return False
    # Formats 1 and 2 kept thumbnails of 8×8 instead of sketches.
    small = sketches.reshape(len(rows), 8, SKETCH_SIZE // 8, 8, -1).mean((2, 4))
    turns = [np.rot90(side, k, (1, 2)) for side in (small, small[:, ::-1]) for k in range(4)]
    fits = np.array([(each * stored["thumbnails"]).sum((1, 2)) for each in turns])
    unturned = fits[0] >= fits.max(0) - 0.05 * np.abs(fits.max(0))
    return bool((stored["facts"]["fingerprint"] == fingerprints).all() and unturned.all())


def _of_run(run: RunFolder, spec: ImageSpec, used: np.ndarray) -> Described:
    rows, stored = run.rows(), _stored(run)
    if len(stored.get("fingerprints", stored.get("facts", ()))) != len(rows):
        raise storage.damaged(run.split_file)
    if "sketches" in stored:
        return tuple(stored[name][used] for name in _NAMES)
    # Formats 1 and 2 have no sketches, so they are made from the files that are still there.
    sketches = np.zeros((len(used), SKETCH_SIZE, SKETCH_SIZE), "int8")
    for sketch, index in zip(sketches, used, strict=True):
        with suppress(ImageError):
            sketch[:] = describe(spec.resized(spec.open(rows[index]["path"], spec.size)))[1]
    return stored["facts"]["fingerprint"][used], sketches, np.ones(len(used))


def _copies_of(run: RunFolder, used: list[int], dataset: Dataset) -> np.ndarray:
    """For each image, one of these rows of `split.csv` that it is a copy of, or -1.

    Of several, it is the one with its path, or else the last.
    """
    rows, theirs = run.rows(), _of_run(run, dataset.records.spec, np.array(used, int))
    both = [np.concatenate(pair) for pair in zip(theirs, _described(dataset), strict=True)]
    labels = [*(rows[n]["label"] for n in used), *[None] * len(dataset.samples)]
    copies = as_copies(find_families(*both), labels).tolist()
    return _matched(copies[: len(used)], used, rows, copies[len(used) :], dataset)


def _matched(
    theirs: list[int],
    used: list[int],
    rows: list[dict[str, str]],
    ours: list[int],
    dataset: Dataset,
) -> np.ndarray:
    by_key = dict(zip(theirs, used, strict=True))
    by_path = {(key, rows[n]["path"]): n for key, n in zip(theirs, used, strict=True)}
    own = zip(ours, dataset.samples, strict=True)
    return np.array([by_path.get((key, s.path), by_key.get(key, -1)) for key, s in own], int)


def seen_by(run: RunFolder, dataset: Dataset) -> np.ndarray:
    """Whether each image is a copy of one that the run was trained or validated on."""
    used = [n for n, row in enumerate(run.rows()) if row["split"] in ("train", "validation")]
    return _copies_of(run, used, dataset) >= 0


def places_in(run: RunFolder, dataset: Dataset, *splits: str) -> np.ndarray:
    """For each image, its row of `split.csv` within these splits, or -1 if it is new.

    Most have the very same pixels. Only the rest are searched for changed copies, which takes long.
    """
    rows = run.rows()
    used = [n for n, row in enumerate(rows) if row["split"] in splits]
    # The last match wins, so in doubt an image was learnt from.
    used.sort(key=lambda n: rows[n]["split"] in ("train", "validation"))
    theirs = _of_run(run, dataset.records.spec, np.array(used, int))[0].tolist()
    places = _matched(theirs, used, rows, dataset.info["fingerprint"].tolist(), dataset)
    found, new = set(places.tolist()), np.flatnonzero(places < 0)
    if len(new) and (lost := [n for n in used if n not in found]):
        places[new] = _copies_of(run, lost, dataset.subset(new))
    return places
