"""A source made ready: its usable samples, their records, and what was noticed on the way."""

import dataclasses
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from ..errors import UserError, listing
from .duplicates import as_copies
from .manifest import Manifest, Sample
from .meanings import flagged_among
from .preprocess import ImageSpec
from .records import Records
from .split import units_of


@dataclass
class Dataset:
    name: str
    samples: list[Sample]
    records: Records
    rows: np.ndarray  # Each sample's record.
    problems: list[tuple[str, str]]
    notes: list[str]
    positive: str | None = None
    normal: str | None = None
    columns: dict[str, dict[str, str]] = field(default_factory=dict)  # As in a `Manifest`.

    @property
    def multi_label(self) -> bool:
        return any(sample.multi for sample in self.samples[:1])

    @property
    def classes(self) -> list[str]:
        """Beside a normal class, the flawed one may have no image."""
        flawed = [self.positive] if self.normal and self.positive else []
        return sorted({*flawed, *(name for sample in self.samples for name in sample.labels)})

    @property
    def info(self) -> np.ndarray:
        return np.asarray(self.records.info[self.rows])

    @property
    def copies(self) -> np.ndarray:
        """A label for each sample, shared by the copies of one picture."""
        labels = [sample.label for sample in self.samples]
        return as_copies(self.records.families[self.rows], labels)

    def labels(self, classes: list[str]) -> np.ndarray:
        """Each sample's class number or, with several labels an image, its row of 0 and 1."""
        if self.multi_label:
            owns = (set(sample.labels) for sample in self.samples)
            return np.array([[name in own for name in classes] for own in owns], "int32")
        number = {name: index for index, name in enumerate(classes)}
        return np.array([number[sample.label] for sample in self.samples], "int32")

    def flagged(self) -> np.ndarray:
        return flagged_among(self.classes, self.positive, self.normal)

    def units(self) -> np.ndarray:
        """A label for each sample, shared by those that are not independent of it."""
        return units_of([sample.group for sample in self.samples], self.copies)

    def subset(self, indices: np.ndarray) -> "Dataset":
        samples = [self.samples[index] for index in indices]
        return dataclasses.replace(self, samples=samples, rows=self.rows[indices])

    def at_size(self, size: int) -> "Dataset":
        """The same samples, resized to another side."""
        spec = dataclasses.replace(self.records.spec, size=size)
        records = Records(self.records.paths, spec, self.name)
        records.families = self.records.families  # Which the split was made by.
        return dataclasses.replace(self, records=records)

    def split(self, *names: str) -> "Dataset":
        return self.subset(np.flatnonzero([sample.split in names for sample in self.samples]))

    def duplicate_sets(self) -> list[list[Sample]]:
        copies, sets = self.copies, defaultdict(list)
        for index in np.flatnonzero(np.bincount(copies)[copies] > 1):
            sets[copies[index]].append(self.samples[index])
        return list(sets.values())

    def require_usable(self, skip: bool) -> None:
        """Stops with every problem at once, unless they may be skipped."""
        if self.problems and not (skip and self.samples):
            lines = "".join(f"\n  {where}: {cause}" for where, cause in self.problems)
            raise UserError(
                f"{len(self.problems):,} of the files or rows cannot be used; correct them, or "
                f"pass --skip-unreadable to go on without them.{lines}"
            )


def ticks(labels: np.ndarray, classes: int) -> np.ndarray:
    """Whether each image has each class, from either form of `Dataset.labels`."""
    return labels > 0 if labels.ndim == 2 else labels[:, None] == np.arange(classes)


def open_dataset(
    manifest: Manifest,
    spec: ImageSpec,
    adopt_kind: bool = False,
    meanwhile: Callable[[], object] = lambda: None,
) -> Dataset:
    """Reads a manifest's images. With `adopt_kind` they decide the spec's bands and depth."""
    paths = [sample.path for sample in manifest.samples]
    records = Records(paths, spec, manifest.name, meanwhile)
    if adopt_kind:
        # If the last band is data in many files, it is data where it happens to look like a mask.
        if records.info["alpha_kept"].mean() > 0.1:
            spec = dataclasses.replace(spec, alpha_is_band=True)
            bands = records.info["bands"][records.readable()]
            if bands.min() < bands.max():
                records = Records(paths, spec, manifest.name)
            records.spec = spec
        records.adopt_usual_kind()
    problems = records.problems()
    rows = [row for row in range(len(paths)) if row not in problems]
    return Dataset(
        manifest.name,
        [manifest.samples[row] for row in rows],
        records,
        np.array(rows, int),
        manifest.problems + [(paths[row], problems[row]) for row in sorted(problems)],
        list(manifest.notes),
        manifest.positive,
        manifest.normal,
        manifest.columns,
    )


def duplicate_notes(sets: list[list[Sample]]) -> list[str]:
    if not sets:
        return []
    notes = [f"{sum(map(len, sets)):,} images have copies in the set, which are kept in one split."]
    if mixed := [copies for copies in sets if len({sample.label for sample in copies}) > 1]:
        shown = [" = ".join(sample.path for sample in copies[:3]) for copies in mixed]
        notes.append(f"Some duplicates have different labels: {listing(shown, 2)}.")
    return notes


def size_note(dataset: Dataset) -> list[str]:
    """A warning if the size of an image gives its label away."""
    from sklearn.metrics import balanced_accuracy_score
    from sklearn.tree import DecisionTreeClassifier

    order = np.random.default_rng(0).permutation(len(dataset.samples))[:4000]
    info = dataset.info[order]
    sizes = np.stack([info["height"], info["width"], info["height"] / info["width"]], 1)
    labels = np.array([dataset.samples[index].label for index in order])
    half, classes = len(order) // 2, len(set(labels))
    if (
        not 1 < classes <= half / 5
        or set(labels[:half]) != set(labels[half:])
        or not np.ptp(sizes, 0).any()
    ):
        return []
    tree = DecisionTreeClassifier(
        max_leaf_nodes=2 * classes, class_weight="balanced", random_state=0
    )
    guesses = tree.fit(sizes[:half], labels[:half]).predict(sizes[half:])
    score, chance = balanced_accuracy_score(labels[half:], guesses), 1 / classes
    if score < chance + max(0.25 * (1 - chance), 1.5 / np.sqrt(half)):
        return []
    return [
        f"Image size alone predicts the label ({score:.0%} balanced accuracy, where chance is "
        f"{chance:.0%}). A model can learn the camera or crop instead, so scores may flatter it."
    ]
