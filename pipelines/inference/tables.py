"""Answers as rows of a table, and back."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from .. import storage
from ..data.manifest import listed
from .engine import Outputs, decided, names_of

_TRAILING = ("unfamiliar", "unfamiliar_score", "error")
_OWN = ("path", "label", "confidence", "truth", *_TRAILING)


def class_columns(classes: Sequence[str]) -> list[str]:
    return [f"class:{name}" if name in _OWN else name for name in classes]


def table_header(classes: Sequence[str]) -> list[str]:
    return ["path", "label", "confidence", *class_columns(classes), *_TRAILING]


def table_row(
    path: str,
    label: str,
    confidence: float,
    probabilities: Iterable[float],
    unfamiliar: bool,
    score: float,
) -> list[Any]:
    numbers = [float(f"{value:.7g}") for value in (confidence, *probabilities)]
    return [path, label, *numbers, str(bool(unfamiliar)).lower(), round(float(score), 3), ""]


def table_rows(names: Sequence[str], outputs: Outputs, classes: list[str]) -> Iterator[list[Any]]:
    figures = (outputs[name] for name in ("confidence", "probabilities", *_TRAILING[:2]))
    return map(table_row, names, names_of(decided(outputs), classes), *figures)


def with_columns(
    header: list[str], rows: Iterable[list[Any]], others: Sequence[Mapping[str, str]]
) -> Iterator[list[Any]]:
    """A whole table, with each row's `others` at its end. A name that is taken gets a prefix."""
    names = list(dict.fromkeys(name for each in others for name in each))
    yield [*header, *(f"table:{name}" if name in (*header, *_OWN) else name for name in names)]
    for row, own in zip(rows, others, strict=True):
        yield [*row, *(own.get(name, "") for name in names)]


def as_outputs(rows: Sequence[Mapping[str, Any]], classes: list[str], multi: bool) -> Outputs:
    """From rows by their header. None may hold an error."""
    columns, number = class_columns(classes), {name: index for index, name in enumerate(classes)}
    outputs = {
        "probabilities": np.array([[row[name] for name in columns] for row in rows], "float32"),
        "confidence": np.array([row["confidence"] for row in rows], "float32"),
        "unfamiliar": np.array([row["unfamiliar"] == "true" for row in rows]),
        "unfamiliar_score": np.array([row["unfamiliar_score"] for row in rows], "float32"),
    }
    if multi:
        present = [np.isin(classes, listed(row["label"])) for row in rows]
        return outputs | {"present": np.array(present)}
    return outputs | {"index": np.array([number[row["label"]] for row in rows], int)}


def stored_answers(file: Path) -> dict[str, dict[str, str]]:
    """The rows of a `predictions.csv`, by path."""
    return {row["path"]: row for row in storage.read_csv(file)}
