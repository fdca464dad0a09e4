"""From a configuration to a split data set, recorded in the run folder."""

import dataclasses
from collections import Counter

import numpy as np

from .. import storage
from ..config import Config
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
    splits = assign_splits(
        dataset.samples, dataset.copies, config.test_fraction, config.val_fraction, config.seed
    )
    dataset.samples = [
        s._replace(split=split) for s, split in zip(dataset.samples, splits, strict=True)
    ]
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
    key = cache.digest(dataset.records.key, dataset.rows.tolist(), [s[1:] for s in dataset.samples])

    duplicates, counts = dataset.duplicate_sets(), Counter(splits)
    start_tensorflow()  # Before scikit-learn, which it loads anyway.
    dataset.notes += duplicate_notes(duplicates) + size_note(dataset)
    if counts[DUPLICATE]:
        dataset.notes.append(
            f"{counts[DUPLICATE]:,} images are left out, as copies of held-out ones."
        )
    if dataset.problems:
        dataset.notes.append(
            f"{len(dataset.problems):,} files or rows were skipped; see skipped.csv."
        )
    sizes = ", ".join(f"{counts[split]:,} {split}" for split in SPLITS)
    say(f"Data: {dataset.name}, {len(classes)} classes; {sizes}.")
    for note in dataset.notes:
        say(f"Note: {note}")

    if not worker_index():
        if has_progress(run) and run.record()["data"].get("key", key) != key:
            raise UserError(
                f"The images or labels have changed since the run in {run.path} began; restore "
                "them, or start a new run."
            )
        _record(run, dataset, duplicates)
        facts = {"name": dataset.name, "classes": classes, "positive": positive, "key": key}
        run.write_config(config, {**facts, "notes": dataset.notes})
    return Prepared(dataset, classes, positive, key)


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


def _record(run: RunFolder, dataset: Dataset, duplicates: list[list[Sample]]) -> None:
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
