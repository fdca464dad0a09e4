"""From a run's settings to a split data set, recorded in the run folder."""

from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

from .. import storage
from ..console import counted, say
from ..data.classes import choose_spec, read_classes, some_pictures
from ..data.dataset import Dataset, duplicate_notes, open_dataset, size_note
from ..data.fingerprints import began_with, key_of, places_in, save_fingerprints
from ..data.manifest import SPLITS, Sample
from ..data.meanings import flagged_among
from ..data.preprocess import ImageSpec
from ..data.sources.folders import read_photos
from ..data.split import DUPLICATE, assign_splits
from ..errors import UserError
from ..images.transforms import working_size
from ..inference.operating import promise, shortfall
from ..parallel import worker_index
from ..runs.folder import RunFolder
from ..settings import ClassifierConfig, RunConfig, StraightenerConfig

_MAX_BANDS = 64

# Something to do while the images are being decoded.
Meanwhile = Callable[[], object]


def prepare(config: Any, run: RunFolder, meanwhile: Meanwhile) -> Dataset:
    """Every sample of the result has its split."""
    if isinstance(config, ClassifierConfig):
        dataset = open_classes(config, run, meanwhile)
        meanwhile()  # TensorFlow loads scikit-learn, which the note needs, and loads it faster.
        dataset.notes += size_note(dataset)
        classes = {"classes": dataset.classes, "positive": dataset.positive}
        classes["normal"] = dataset.normal
        _record(run, config, dataset, f"{len(dataset.classes)} classes", classes)
    else:
        _record(run, config, dataset := _open_photos(config, run, meanwhile), "upright photos", {})
    return dataset


def open_classes(
    config: ClassifierConfig, run: RunFolder | None = None, meanwhile: Meanwhile = lambda: None
) -> Dataset:
    manifest, folds = read_classes(config), config.folds
    positive, spec = manifest.positive, choose_spec(config, manifest)
    point = config.classes.point(manifest.normal)
    if point and not (positive or manifest.normal or config.data.multi_label):
        raise UserError(f"--{point[0]} needs --positive, to say which classes it is about.")
    dataset = open_dataset(manifest, spec, adopt_kind=True, meanwhile=meanwhile)
    dataset.require_usable(config.data.skip_unreadable)
    if folds.ignore_groups:
        dataset.samples = [sample._replace(group="") for sample in dataset.samples]
        dataset.notes.append("Ungrouped: one group's images may lie in several splits.")
    fold = (folds.fold, folds.folds) if folds.fold and folds.folds else None
    if folds.folds and any(sample.split for sample in dataset.samples):
        dataset.notes.append(
            "The folds are drawn from all images; the set's own split is not used."
        )
    if folds.pooled:
        dataset.samples = [sample._replace(split="") for sample in dataset.samples]
        config = replace(config, split=replace(config.split, test_fraction=0))
    kept = _earlier_splits(dataset, config.model.from_run) if config.model.from_run else []
    _split(dataset, config, run, fold=fold, only=dataset.normal if positive else None, kept=kept)
    if positive is not None and not flagged_among(dataset.classes, positive).any():
        raise UserError(f"No usable image is left of the positive class {positive!r}.")
    if dataset.records.spec.channels > _MAX_BANDS:
        raise UserError(
            f"The images have {dataset.records.spec.channels} bands, and a model reads at most "
            f"{_MAX_BANDS}; choose some with --bands."
        )
    if point:
        held = dataset.split("validation", *["train"] * config.model.evidence)
        dataset.notes += _promise_note(held, *point)
    if spec.trim:
        dataset.notes.append("The pictures have black bars, which are cut off.")
    if config.rotation.pose == "upright" and dataset.records.spec.channels != 3:
        raise UserError("--pose upright needs photos, with one band or three.")
    return dataset


def _earlier_splits(dataset: Dataset, path: str) -> list[str]:
    """Each image's split in that run, by its content or else its path, or "" if it is new."""
    run = RunFolder.finished_at(path)
    rows, places = run.rows(), places_in(run, dataset, *SPLITS, DUPLICATE).tolist()
    by_path = {row["path"]: n for n, row in enumerate(rows)}
    # A file that has changed may be the same photo, edited. It stays out of the test, or in it.
    places = [
        by_path.get(s.path, -1) if n < 0 else n
        for s, n in zip(dataset.samples, places, strict=True)
    ]
    old = [(sample, rows[n]) for sample, n in zip(dataset.samples, places, strict=True) if n >= 0]
    if not old:
        raise UserError(
            f"None of these images is one of {run.name}'s; --from needs the earlier images and "
            "the new ones together."
        )
    changes = (
        (len(places) - len(old), "new image", "s"),
        (len(set(by_path.values()) - set(places)), "removed image", "s"),
        (sum(sample.label != row["label"] for sample, row in old), "changed label", "s"),
        (len({*dataset.classes} - {*run.record()["data"]["classes"]}), "new class", "es"),
    )
    counts = ", ".join(counted(*change) for change in changes if change[0])
    dataset.notes.append(f"Since {run.name}: {counts or 'no change'}.")
    return [rows[n]["split"] if n >= 0 and rows[n]["split"] in SPLITS else "" for n in places]


def _open_photos(config: StraightenerConfig, run: RunFolder, meanwhile: Meanwhile) -> Dataset:
    manifest = read_photos(Path(config.data.dataset), config.model.photos, config.fit.seed)
    # Small photos are kept at their own size, to be resampled only once.
    most = working_size(config.model.image_size)
    sides = [min(each.shape[:2]) for each in some_pictures(manifest, ImageSpec(most), most)]
    spec = ImageSpec(min(most, max([32, *sides])), "disc")
    dataset = open_dataset(manifest, spec, meanwhile=meanwhile)
    dataset.require_usable(config.data.skip_unreadable)
    _split(dataset, config, run, only=manifest.classes[0])
    return dataset


def _split(dataset: Dataset, config: RunConfig, begun: RunFolder | None, **how: Any) -> None:
    """Gives every sample its split. `how` goes to `assign_splits`."""
    fractions = (config.split.test_fraction, config.split.val_fraction)
    splits = assign_splits(dataset.samples, dataset.copies, *fractions, config.fit.seed, **how)
    if begun is not None and begun.has_progress:
        # A run keeps its split, even if a later release would find other copies.
        rows = begun.rows()
        splits = [row["split"] for row in rows] if len(rows) == len(splits) else splits
    dataset.samples = [
        s._replace(split=name) for s, name in zip(dataset.samples, splits, strict=True)
    ]


def _record(
    run: RunFolder, config: RunConfig, dataset: Dataset, about: str, stored: dict[str, Any]
) -> None:
    """Announces a split data set and writes it to the run, with `stored` in its config.json."""
    duplicates, counts = dataset.duplicate_sets(), Counter(s.split for s in dataset.samples)
    dataset.notes += duplicate_notes(duplicates)
    if counts[DUPLICATE]:
        dataset.notes.append(
            f"Left out for a tie to another split: {counted(counts[DUPLICATE], 'image')}."
        )
    if dataset.problems:
        dataset.notes.append(
            f"{len(dataset.problems):,} files or rows were skipped; see skipped.csv."
        )
    sizes = ", ".join(f"{counts[name]:,} {name}" for name in SPLITS if counts[name])
    say(f"Data: {dataset.name}, {about}; {sizes}.")
    for note in dataset.notes:
        say(f"Note: {note}")

    if not worker_index():
        if run.has_progress and not began_with(run, dataset):
            raise UserError(
                f"The images or labels have changed since the run in {run.path} began; restore "
                "them, or start a new run."
            )
        _write_lists(run, dataset, duplicates)
        stored |= {"digest": key_of(dataset), "notes": dataset.notes}
        run.write_config(config, {"name": dataset.name, **stored})


def _promise_note(held: Dataset, figure: str, wanted: float) -> list[str]:
    """If the images that set the threshold are too few for this sensitivity or specificity."""
    labels = held.labels(held.classes)
    flagged = labels > 0 if held.multi_label else held.flagged()[labels]
    count = int((flagged == (figure == "sensitivity")).sum(0).min())
    return shortfall(figure, promise(count, figure, wanted), wanted)


def _write_lists(run: RunFolder, dataset: Dataset, duplicates: list[list[Sample]]) -> None:
    grouped = any(sample.group for sample in dataset.samples)
    rows = [("path", "label", "split", "group")]
    rows += [(s.path, s.label, s.split, s.group) for s in dataset.samples]
    storage.write_csv(run.split_file, (row if grouped else row[:3] for row in rows))
    save_fingerprints(run, dataset)
    copies = [(n, s.path, s.label, s.split) for n, each in enumerate(duplicates, 1) for s in each]
    for file, header, content in (
        (run.skipped_file, ("path", "cause"), dataset.problems),
        (run.duplicates_file, ("set", "path", "label", "split"), copies),
    ):
        if content:
            storage.write_csv(file, [header, *content])
        else:
            storage.remove(file)
