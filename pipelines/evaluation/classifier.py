"""Tests a classifier on a labelled set, each image once, and writes what it found."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageOps

from .. import storage
from ..data.batches import images_of
from ..data.dataset import Dataset
from ..images.transforms import turned
from ..inference.engine import ANSWER, Outputs, Runner, join
from ..inference.prediction import table_header, table_row
from ..inference.predictor import Predictor
from ..pages import data_url
from ..parallel import in_batches
from ..runs.folder import RunFolder
from . import charts
from .angles import CHANGES, quick_sweep, to_be_turned
from .metrics import summarise
from .report import write_report

_MISTAKES, _FLAGGED, _PICTURE_SIDE, _MOST_IN_MATRIX = 12, 8, 224, 150


@dataclass(frozen=True)
class Scored:
    predictor: Predictor
    dataset: Dataset
    views: int | None
    labels: np.ndarray
    outputs: Outputs
    metrics: dict[str, Any]


def run_on(runner: Runner, dataset: Dataset, label: str, names: Iterable[str] = ANSWER) -> Outputs:
    """The outputs for each of a data set's images, once, in order."""
    (run, size), images = runner, images_of(dataset)
    return join(
        in_batches(lambda rows: run(images(rows)), len(dataset.samples), size, label), names
    )


def score(
    predictor: Predictor,
    dataset: Dataset,
    folder: Path,
    views: int | None = None,
    positive: str | None = None,
) -> Scored:
    """Also writes `predictions.csv`: the columns of `recnn predict`, and the true label."""
    outputs = run_on(predictor.engine.runner(views), dataset, "Testing")
    classes, labels = predictor.classes, dataset.labels(predictor.classes)
    columns = zip(dataset.samples, *(outputs[name] for name in ANSWER), strict=True)
    rows = (
        [*table_row(sample.path, classes[index], confidence, each, flag, strange), sample.label]
        for sample, each, index, confidence, strange, flag in columns
    )
    storage.write_csv(folder / "predictions.csv", [[*table_header(classes), "truth"], *rows])
    metrics = summarise(
        labels, outputs, classes, positive or predictor.engine.positive, dataset.units()
    )
    return Scored(predictor, dataset, views, labels, outputs, metrics)


def report(scored: Scored, run: RunFolder, results: dict[str, Any], folder: Path) -> dict[str, Any]:
    """Writes `report.html`. Returns the run's `results` with the test's, and with some angles."""
    if "angles" not in results:
        results = results | {"angles": quick_sweep(scored.predictor, scored.dataset, scored.views)}
    matrix = np.array(scored.metrics["confusion_matrix"])
    mistakes = matrix * (1 - np.eye(len(matrix), dtype=int))
    worst = np.argsort(-mistakes, None, kind="stable")[: min(8, np.count_nonzero(mistakes))]
    engine = scored.predictor.engine
    write_report(
        folder,
        "classifier",
        f"{run.name} on {scored.dataset.name}",
        scored.metrics,
        config=run.config().flat() | {"image_size": engine.spec.sides},
        views=scored.views or engine.views,
        notes=scored.dataset.notes,
        results=results,
        classes=scored.predictor.classes,
        learning=charts.learning_charts(results["history"]),
        tuning=charts.learning_charts(results.get("tuning_history", [])),
        normal=(normal := run.record()["data"].get("normal")),
        ranking=charts.ranking_charts(
            scored.labels, scored.outputs["probabilities"], scored.metrics
        ),
        polar=charts.polar_chart(results["angles"]),
        changes=CHANGES,
        matrix=matrix.tolist() if len(matrix) <= _MOST_IN_MATRIX else None,
        confusions=[(*divmod(int(cell), len(matrix)), mistakes.flat[cell]) for cell in worst],
        flagged=_flagged(scored, normal),
        mistakes=_mistakes(scored),
        turns=_turns(scored),
    )
    return results | {"test": scored.metrics}


def _embedded(picture: Image.Image | None) -> str:
    return "" if picture is None else data_url(ImageOps.contain(picture, (_PICTURE_SIDE,) * 2))


def _mistakes(scored: Scored) -> list[dict[str, Any]]:
    wrong = _surest_first(scored, scored.outputs["index"] != scored.labels)
    return _with_heatmaps(scored, wrong[:_MISTAKES])


def _flagged(scored: Scored, normal: str | None) -> list[dict[str, Any]]:
    """Of the images that it calls positive or flawed, some from the surest to the least sure."""
    names, named = np.array(scored.predictor.classes), scored.metrics.get("positive_class")
    positive = names != normal if normal and not named else names == named
    rows = _surest_first(scored, positive[scored.outputs["index"]])
    picks = np.linspace(0, len(rows) - 1, min(len(rows), _FLAGGED)).round().astype(int)
    return _with_heatmaps(scored, rows[picks])


def _surest_first(scored: Scored, among: np.ndarray) -> np.ndarray:
    rows = np.flatnonzero(among)
    return rows[np.argsort(-scored.outputs["confidence"][rows], kind="stable")]


def _with_heatmaps(scored: Scored, rows: np.ndarray) -> list[dict[str, Any]]:
    samples = [scored.dataset.samples[index] for index in rows]
    answers = scored.predictor.stream(
        [sample.path for sample in samples], scored.views, keep_image=True
    )
    return [
        {
            "name": "/".join(Path(sample.path).parts[-2:]),
            "truth": sample.label,
            "label": answer.label,
            "confidence": answer.confidence,
            "picture": _embedded(answer.picture),
            "heat": _embedded(answer.heatmap(_PICTURE_SIDE)),
        }
        for sample, answer in zip(samples, answers, strict=True)
        if not answer.error
    ]


def _turns(scored: Scored) -> dict[str, Any]:
    """The image of median confidence, so neither the best case nor the worst, at eight angles."""
    order = np.argsort(scored.outputs["confidence"], kind="stable")
    sample = scored.dataset.samples[order[len(order) // 2]]
    original = to_be_turned(scored.predictor.engine.spec, sample.path, quick=True)
    angles = range(0, 360, 45)
    answers = scored.predictor.stream(
        [turned(original, a, "reflect") for a in angles], scored.views, keep_image=True
    )
    return {
        "name": "/".join(Path(sample.path).parts[-2:]),
        "truth": sample.label,
        "answers": [
            (angle, answer, _embedded(answer.heatmap(_PICTURE_SIDE)))
            for angle, answer in zip(angles, answers, strict=True)
            if not answer.error
        ],
    }
