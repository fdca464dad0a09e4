"""Tests a classifier on a labelled set, each image once, and writes what it found."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from .. import storage
from ..data.batches import images_of
from ..data.dataset import Dataset
from ..errors import UserError, match_name
from ..inference.engine import ANSWER, Outputs, Runner, join, names_of, rows_of
from ..inference.groups import Groups
from ..inference.predictor import Predictor
from ..inference.tables import as_outputs, stored_answers, table_header, table_rows, with_columns
from ..parallel import in_batches
from .metrics import summarise

_MOST_VALUES = 100  # Of a column that figures are given by.


@dataclass(frozen=True)
class Scored:
    """A data set with its answers.

    Attributes:
        own: the images that `predictor` answered. The other folds' models answered the rest.
    """

    predictor: Predictor
    dataset: Dataset
    outputs: Outputs
    own: np.ndarray
    views: int | None = None
    positive: str | None = None

    @property
    def labels(self) -> np.ndarray:
        return self.dataset.labels(self.predictor.classes)

    def summary(self, labels: np.ndarray, outputs: Outputs, units: np.ndarray) -> dict[str, Any]:
        engine = self.predictor.engine
        positive = self.positive or engine.positive
        return summarise(labels, outputs, engine.classes, positive, units, engine.grades)


def run_on(runner: Runner, dataset: Dataset, label: str, names: Iterable[str] = ANSWER) -> Outputs:
    """The outputs for each of a data set's images, once, in order."""
    (run, size), images = runner, images_of(dataset)
    return join(
        in_batches(lambda rows: run(images(rows)), len(dataset.samples), size, label), names
    )


def score(
    predictor: Predictor, dataset: Dataset, views: int | None = None, positive: str | None = None
) -> Scored:
    outputs = run_on(predictor.engine.runner(views), dataset, "Testing")
    return Scored(predictor, dataset, outputs, np.ones(len(dataset.samples), bool), views, positive)


def pooled(first: Predictor, dataset: Dataset, tables: Sequence[Path]) -> Scored:
    """From each fold's `predictions.csv`. `first` is the first fold's model."""
    answers = {
        path: row | {"fold": str(fold)}
        for fold, table in enumerate(tables, 1)
        for path, row in stored_answers(table).items()
    }
    if lost := [sample.path for sample in dataset.samples if sample.path not in answers]:
        raise UserError(f"No fold has tested {lost[0]}; the images have changed since they began.")
    rows = [answers[sample.path] for sample in dataset.samples]
    columns = {row["path"]: {"fold": row["fold"]} for row in rows}
    for path, own in columns.items():
        own |= {
            "table:" * (n == "fold") + n: cell for n, cell in dataset.columns.get(path, {}).items()
        }
    outputs = as_outputs(rows, first.classes, first.engine.multi_label)
    firsts = np.array([row["fold"] == "1" for row in rows])
    return Scored(first, replace(dataset, columns=columns), outputs, firsts)


def write_answers(scored: Scored, folder: Path) -> dict[str, Any]:
    """Writes `predictions.csv`, and `groups.csv` if there are groups. Returns their figures."""
    samples, classes = scored.dataset.samples, scored.predictor.classes
    header, labels, units = [*table_header(classes), "truth"], scored.labels, scored.dataset.units()
    answers = table_rows([sample.path for sample in samples], scored.outputs, classes)
    rows = ([*row, sample.label] for row, sample in zip(answers, samples, strict=True))
    others = [scored.dataset.columns.get(sample.path, {}) for sample in samples]
    storage.write_csv(folder / "predictions.csv", with_columns(header, rows, others))
    results = {"test": scored.summary(labels, scored.outputs, units)}

    groups = Groups([sample.group for sample in samples], scored.predictor.engine, scored.positive)
    if any(len(each) > 1 for each in groups.members.values()):
        outputs, truths = groups.answers(scored.outputs), groups.truths(labels)
        known = (truths >= 0).reshape(len(truths), -1).all(1)
        names = np.where(known, names_of(truths, classes), "").tolist()
        each = table_rows(list(groups.members), outputs, classes), names, groups.members.values()
        lines = [[*row[:-1], name, len(members)] for row, name, members in zip(*each, strict=True)]
        storage.write_csv(
            folder / "groups.csv", [["group", *header[1:-2], "truth", "images"], *lines]
        )
        if known.any():
            own = units[[members[0] for members in groups.members.values()]][known]
            results["groups"] = scored.summary(truths[known], rows_of(outputs, known), own)
            results["groups"] |= {"rule": groups.rule, "mixed": int((~known).sum())}
    return results


def values_by(dataset: Dataset, column: str) -> tuple[str, dict[str, list[int]]]:
    """The column's own name, and the images that have each of its values."""
    cells = [
        ({"group": s.group} if s.group else {}) | dataset.columns.get(s.path, {})
        for s in dataset.samples
    ]
    if not (names := dict.fromkeys(name for each in cells for name in each)):
        raise UserError("--by needs a column of a label table, but these labels come from none.")
    column, members, spellings = (
        match_name(column, names, "column"),
        defaultdict(list),
        dict[str, str](),
    )
    for number, each in enumerate(cells):
        value = " ".join(each.get(column, "").split()) or "(empty)"
        members[spellings.setdefault(value.casefold(), value)].append(number)
    if len(members) > _MOST_VALUES:
        raise UserError(
            f"--by needs a column of at most {_MOST_VALUES} values, but {column!r} has "
            f"{len(members):,}."
        )
    return column, dict(sorted(members.items()))


def figures_by(scored: Scored, column: str) -> dict[str, Any]:
    (column, members), labels = values_by(scored.dataset, column), scored.labels
    units = scored.dataset.units()
    values = {
        value: scored.summary(labels[rows], rows_of(scored.outputs, rows), units[rows])
        for value, rows in members.items()
    }
    return {"column": column, "values": values}
