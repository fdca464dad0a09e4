"""A model's answers on a labelled set, each image once."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from .. import storage
from ..data.dataset import Dataset
from ..inference import predict
from ..inference.outputs import ANSWER, Outputs, run_on
from ..inference.predictor import Predictor
from .metrics import summarise


@dataclass(frozen=True)
class Scored:
    dataset: Dataset
    classes: list[str]
    labels: np.ndarray
    outputs: Outputs
    metrics: dict[str, Any]

    def write_predictions(self, file: Path) -> None:
        """The columns of `recnn predict`, and the true label."""
        columns = zip(self.dataset.samples, *(self.outputs[name] for name in ANSWER), strict=True)
        rows = (
            [
                *predict.row(sample.path, self.classes[index], confidence, each, flag, score),
                sample.label,
            ]
            for sample, each, index, confidence, score, flag in columns
        )
        storage.write_csv(file, [[*predict.header(self.classes), "truth"], *rows])


def score(
    predictor: Predictor, dataset: Dataset, views: int | None = None, positive: str | None = None
) -> Scored:
    outputs = run_on(predictor.engine.runner(views), dataset, "Testing")
    classes, labels = predictor.classes, dataset.labels(predictor.classes)
    positive = positive or predictor.engine.positive
    return Scored(
        dataset,
        classes,
        labels,
        outputs,
        summarise(labels, outputs, classes, positive, dataset.units()),
    )
