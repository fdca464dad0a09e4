"""From a configuration to a split data set, recorded in the run folder."""

import dataclasses
from collections import Counter
from typing import Any

import numpy as np

from .. import storage
from ..config import Config, RunOptions
from ..console import say
from ..data import cache
from ..data.dataset import Dataset, duplicate_notes, open_dataset, reading_for, size_note
from ..data.manifest import SPLITS, Sample
from ..data.overlap import save_fingerprints
from ..data.sources import read_source
from ..data.split import DUPLICATE, assign_splits
from ..errors import UserError, match_name
from ..run_folder import RunFolder
from ..runtime import start_tensorflow
from .claim import has_progress
from .strategy import worker_index

_MAX_BANDS = 64


@dataclasses.dataclass(frozen=True)
class Prepared:
    dataset: Dataset  # Every sample has its split.
    classes: list[str]
    positive: str | None
    key: str  # Changes with any image, label or split.


def prepare(config: Config, run: RunFolder) -> Prepared:
    manifest = read_source(config)
    positive = config.positive or manifest.positive
    if positive is not None:
        positive = match_name(positive, manifest.classes, "class")
    if config.sensitivity is not None and (positive is None or len(manifest.classes) != 2):
        raise UserError(
            "--sensitivity needs two classes, and --positive to say which one it is about."
        )
    reading = reading_for(config, config.image_size, config.field)
    dataset = open_dataset(manifest, reading, adopt_kind=True, meanwhile=start_tensorflow)
    dataset.require_usable(config.skip_unreadable)
    if config.ignore_groups:
        dataset.samples = [sample._replace(group="") for sample in dataset.samples]
        dataset.notes.append("Ungrouped: one group's images may lie in several splits.")
    fold = (config.fold, config.folds) if config.fold and config.folds else None
    if fold and any(sample.split for sample in dataset.samples):
        dataset.notes.append(
            "The folds are drawn from all images; the set's own split is not used."
        )
    split(dataset, config, fold=fold)
    classes = sorted({sample.label for sample in dataset.samples})
    if positive is not None and positive not in classes:
        raise UserError(f"No usable image is left of the positive class {positive!r}.")
    if dataset.records.reading.channels > _MAX_BANDS:
        raise UserError(
            f"The images have {dataset.records.reading.channels} bands, and a model reads at most "
            f"{_MAX_BANDS}; choose some with --bands."
        )
    if config.sensitivity is not None:
        dataset.notes += _sensitivity_note(dataset, positive, config.sensitivity)
    if config.pose == "upright" and dataset.records.reading.channels != 3:
        raise UserError("--pose upright needs photos, with one band or three.")
    start_tensorflow()  # Before scikit-learn, which it loads anyway.
    dataset.notes += size_note(dataset)
    facts = {"classes": classes, "positive": positive}
    key = record(run, config, dataset, f"{len(classes)} classes", facts)
    return Prepared(dataset, classes, positive, key)


def split(dataset: Dataset, config: RunOptions, **how: Any) -> None:
    """Gives every sample its split. `how` goes to `assign_splits`."""
    fractions = (config.test_fraction, config.val_fraction)
    splits = assign_splits(dataset.samples, dataset.copies, *fractions, config.seed, **how)
    dataset.samples = [
        s._replace(split=name) for s, name in zip(dataset.samples, splits, strict=True)
    ]


def record(
    run: RunFolder, config: RunOptions, dataset: Dataset, about: str, facts: dict[str, Any]
) -> str:
    """Announces a split data set and writes it to the run. Returns a key that changes with it."""
    key = cache.digest(dataset.records.key, dataset.rows.tolist(), [s[1:] for s in dataset.samples])
    duplicates, counts = dataset.duplicate_sets(), Counter(s.split for s in dataset.samples)
    dataset.notes += duplicate_notes(duplicates)
    if counts[DUPLICATE]:
        dataset.notes.append(
            f"{counts[DUPLICATE]:,} images are left out, as copies of held-out ones."
        )
    if dataset.problems:
        dataset.notes.append(
            f"{len(dataset.problems):,} files or rows were skipped; see skipped.csv."
        )
    sizes = ", ".join(f"{counts[name]:,} {name}" for name in SPLITS)
    say(f"Data: {dataset.name}, {about}; {sizes}.")
    for note in dataset.notes:
        say(f"Note: {note}")

    if not worker_index():
        if has_progress(run) and run.record()["data"].get("key", key) != key:
            raise UserError(
                f"The images or labels have changed since the run in {run.path} began; restore "
                "them, or start a new run."
            )
        _write_lists(run, dataset, duplicates)
        run.write_config(
            config, {"name": dataset.name, **facts, "key": key, "notes": dataset.notes}
        )
    return key


def _sensitivity_note(dataset: Dataset, positive: str | None, wanted: float) -> list[str]:
    count = sum(sample.label == positive for sample in dataset.split("validation").samples)
    if not count:
        raise UserError(f"--sensitivity is set on validation images, but none is {positive!r}.")
    if count / (count + 1) >= wanted:
        return []
    return [
        f"With {count} positive validation images the operating point can promise a sensitivity "
        f"of {count / (count + 1):.0%}, not {wanted:.0%}; add images or raise --val-fraction."
    ]


def _write_lists(run: RunFolder, dataset: Dataset, duplicates: list[list[Sample]]) -> None:
    grouped = any(sample.group for sample in dataset.samples)
    rows = [("path", "label", "split", "group")]
    rows += [(s.path, s.label, s.split, s.group) for s in dataset.samples]
    storage.write_csv(run.split_file, (row if grouped else row[:3] for row in rows))
    save_fingerprints(run.fingerprints_file, dataset)
    copies = [(n, s.path, s.label, s.split) for n, each in enumerate(duplicates, 1) for s in each]
    for file, header, content in (
        (run.skipped_file, ("path", "cause"), dataset.problems),
        (run.duplicates_file, ("set", "path", "label", "split"), copies),
    ):
        if content:
            storage.write_csv(file, [header, *content])
        else:
            storage.remove(file)


def class_weights(config: Config, labels: np.ndarray) -> np.ndarray:
    """One weight a class, averaging one over the training images."""
    counts = np.bincount(labels)
    balanced = len(labels) / (len(counts) * counts)
    return (balanced if config.class_weights == "balanced" else np.ones(len(counts))).astype(
        "float32"
    )
