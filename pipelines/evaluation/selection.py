"""Chooses the images that a run is evaluated on: its own test split, or an outside set."""

from collections import Counter, defaultdict
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from ..data.dataset import Dataset, open_dataset
from ..data.fingerprints import seen_by
from ..data.manifest import JOINER, SPLITS, Manifest, Sample
from ..data.sources import read_source
from ..data.sources.labels import label_key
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
    """The run's test images, with the labels that its source gives them now."""
    data, config = run.record()["data"], run.config()
    rows = run.rows(*SPLITS) if config.folds.pooled else run.rows("test")
    if not rows:
        raise UserError(f"The run {run.name} has no test images; give some with --dataset.")
    multi = config.data.multi_label
    samples = [Sample(r["path"], r["label"], r.get("group", ""), "test", multi) for r in rows]
    manifest = Manifest(data["name"], samples, notes=list(data["notes"]))
    try:  # This also puts back generated images after the cache was cleared.
        today = read_source(config.data)
    except UserError as error:
        manifest.notes.append(
            f"The labels are as in training, since the source cannot be read now: {error}"
        )
        return manifest
    _take_corrections(manifest, today.samples, run)
    manifest.columns = today.columns
    return manifest


def _take_corrections(manifest: Manifest, today: list[Sample], run: RunFolder) -> None:
    """A label is corrected in a table, or by moving the file to another class's folder."""
    data, rows = run.record()["data"], run.rows()
    before = {row["path"] for row in rows}
    by_path, moved = {sample.path: sample for sample in today}, defaultdict(list)
    for sample in today:
        if sample.path not in before:
            moved[Path(sample.path).name].append(sample)
    lost = Counter(Path(path).name for path in before - by_path.keys())
    names = {label_key(name): name for name in data["classes"]} | {n: n for n in data["classes"]}
    others = data.get("positive") if data.get("normal") else None

    def now(path: str, label: str) -> tuple[str, str]:
        name = Path(path).name
        is_moved = (
            path not in by_path and lost[name] == len(moved[name]) == 1 and not Path(path).exists()
        )
        if (new := moved[name][0] if is_moved else by_path.get(path)) is None:
            return path, label
        return new.path, names.get(new.label) or names.get(
            label_key(new.label)
        ) or others or new.label

    def corrected(sample: Sample) -> Sample:
        path, label = now(sample.path, sample.label)
        return sample._replace(path=path, label=label)

    manifest.samples = [corrected(sample) for sample in manifest.samples]
    all_tested = run.config().folds.pooled
    changed = Counter(
        r["split"] == "test" or all_tested
        for r in rows
        if now(r["path"], r["label"])[1] != r["label"]
    )
    if changed[True]:
        manifest.notes.append(
            f"{changed[True]:,} test images are scored by labels corrected since training."
        )
    if changed[False]:
        manifest.notes.append(
            f"{changed[False]:,} training labels have changed; train again to learn them."
        )


def manifest_for(run: RunFolder, options: DataSettings, own: bool) -> Manifest:
    """The run's `own` test split, or else the outside set that `options` name."""
    if own:
        return own_manifest(run)
    data = run.config().data
    names = options.class_names or data.class_names
    manifest = read_source(replace(options, class_names=names, multi_label=data.multi_label))
    if tests := [sample for sample in manifest.samples if sample.split == "test"]:
        manifest.samples = tests
        manifest.notes.append("Only the set's own test split is scored.")
    return manifest


def usable(manifest: Manifest, run: RunFolder, engine: Engine, skip: bool, own: bool) -> Dataset:
    """The manifest's images whose class the run knows, and that it has not been trained on."""
    classes = engine.classes
    known = {label_key(name): name for name in classes} | {name: name for name in classes}
    renamed = {label: known.get(label, known.get(label_key(label))) for label in manifest.classes}
    notes, normal = list(manifest.notes), run.record()["data"].get("normal")
    others = [label for label, name in renamed.items() if not name]
    # Without the normal class among them, a class of another name may as well be flawless.
    if others and engine.positive and normal and normal in renamed.values():
        renamed |= dict.fromkeys(others, engine.positive)
        notes.append(f"These count as {engine.positive!r}: {listing(others)}.")
    samples = [
        s._replace(label=JOINER.join(sorted(names)))
        for s in manifest.samples
        if (names := {name for each in s.labels if (name := renamed[each])}) or s.multi
    ]
    if not any(renamed.values()):
        raise UserError(
            f"No class of {manifest.name} ({listing(manifest.classes)}) is one of the run's "
            f"({listing(classes)})."
        )
    if unknown := Counter(n for s in manifest.samples for n in s.labels if not renamed[n]):
        what = "labels" if engine.multi_label else "images"
        notes.append(
            f"{unknown.total():,} {what} are left out, as the run has no class "
            f"{listing(list(unknown))}."
        )
    dataset = open_dataset(
        replace(manifest, samples=samples, positive=None, normal=None, notes=notes), engine.spec
    )
    dataset.require_usable(skip)
    if dataset.problems:
        dataset.notes.append(f"{len(dataset.problems):,} unusable files or rows were skipped.")
    return dataset if own else _unseen(dataset, run)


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
