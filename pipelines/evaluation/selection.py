"""Chooses the images that a run is evaluated on: its own test split, or an outside set."""

from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np

from ..data.dataset import Dataset, open_dataset
from ..data.fingerprints import seen_by
from ..data.manifest import Manifest, Sample, fold
from ..data.sources import read_source
from ..errors import UserError, listing
from ..inference.engine import Engine
from ..runs.folder import RunFolder
from ..settings import DataSettings, check_settings


def outside_set(dataset: object, given: dict[str, Any]) -> DataSettings:
    """The settings of a set to evaluate on, from those that a caller gave."""
    checked = check_settings({"dataset": dataset, **given}, DataSettings)
    if checked.keys() & {"bands", "nodata"}:
        raise UserError("The bands and the nodata value are the run's own, and cannot be changed.")
    return DataSettings(**checked)


def own_manifest(run: RunFolder) -> Manifest:
    data, rows = run.record()["data"], run.rows("test")
    samples = [Sample(row["path"], row["label"], row.get("group", ""), "test") for row in rows]
    if not any(Path(sample.path).is_file() for sample in samples[:10]):
        read_source(run.config().data)  # Puts back generated images after the cache was cleared.
    return Manifest(data["name"], samples, notes=list(data["notes"]))


def manifest_for(run: RunFolder, options: DataSettings, own: bool) -> Manifest:
    """The run's `own` test split, or else the outside set that `options` name."""
    if own:
        return own_manifest(run)
    manifest = read_source(options)
    if tests := [sample for sample in manifest.samples if sample.split == "test"]:
        manifest.samples = tests
        manifest.notes.append("Only the set's own test split is scored.")
    return manifest


def usable(manifest: Manifest, run: RunFolder, engine: Engine, skip: bool, own: bool) -> Dataset:
    """The manifest's images whose class the run knows, and that it has not been trained on."""
    classes = engine.classes
    known = {_key(name): name for name in classes} | {name: name for name in classes}
    renamed = {label: known.get(label, known.get(_key(label))) for label in manifest.classes}
    notes, normal = list(manifest.notes), run.record()["data"].get("normal")
    others = [label for label, name in renamed.items() if not name]
    # Without the normal class among them, a class of another name may as well be flawless.
    if others and engine.positive and normal and normal in renamed.values():
        renamed |= dict.fromkeys(others, engine.positive)
        notes.append(f"These count as {engine.positive!r}: {listing(others)}.")
    samples = [s._replace(label=name) for s in manifest.samples if (name := renamed[s.label])]
    if not samples:
        raise UserError(
            f"No class of {manifest.name} ({listing(manifest.classes)}) is one of the run's "
            f"({listing(classes)})."
        )
    if unknown := Counter(s.label for s in manifest.samples if not renamed[s.label]):
        notes.append(
            f"{unknown.total():,} images are left out, as the run has no class "
            f"{listing(list(unknown))}."
        )
    dataset = open_dataset(
        Manifest(manifest.name, samples, None, manifest.problems, notes), engine.spec
    )
    dataset.require_usable(skip)
    if dataset.problems:
        dataset.notes.append(f"{len(dataset.problems):,} unusable files or rows were skipped.")
    return dataset if own else _unseen(dataset, run)


def _key(name: str) -> str:
    return "".join(character for character in fold(name) if character not in " _-") or name


def _unseen(dataset: Dataset, run: RunFolder) -> Dataset:
    seen = seen_by(run, dataset)
    if seen.all():
        raise UserError(
            f"The run {run.name} was trained or validated on every one of these images."
        )
    if seen.any():
        dataset.notes.append(
            f"{seen.sum():,} images are left out, as {run.name} was trained or validated on them."
        )
    dataset = dataset.subset(np.flatnonzero(~seen))
    trained = {row.get("group") for row in run.rows("train", "validation")}
    if shared := sorted({sample.group for sample in dataset.samples if sample.group} & trained):
        dataset.notes.append(
            f"The groups {listing(shared)} also occur in the training data of {run.name}. If they "
            "are the same patients or scenes, these scores flatter the model."
        )
    return dataset
