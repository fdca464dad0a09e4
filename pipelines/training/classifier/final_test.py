"""The end of a classifier's run: its test, its doubtful labels, its report and its pictures."""

from typing import Any

import numpy as np

from ...data.dataset import Dataset
from ...evaluation.charts import confusion_picture
from ...evaluation.classifier import pooled, score, write_answers
from ...evaluation.classifier_page import report
from ...evaluation.earlier import beside_earlier
from ...evaluation.suspects import write_suspects
from ...inference.keras_engine import KerasEngine
from ...inference.predictor import Predictor
from ...runs.folder import RunFolder
from ...runs.tensorboard import Board


def final_test(
    engine: KerasEngine,
    dataset: Dataset,
    run: RunFolder,
    unseen: tuple[Dataset, np.ndarray],
    results: dict[str, Any],
    board: Board,
) -> dict[str, Any]:
    """Returns `results` with the test's. `unseen` is as in `ClassifierTask`."""
    predictor, config, judged = Predictor(engine), run.config(), [unseen]
    if folds := run.fold_runs():
        first = Predictor(KerasEngine.load(folds[0].model_file))
        scored = pooled(first, dataset, [fold.predictions_file for fold in folds])
        results, judged = results | {"folds": len(folds)}, []
    elif (tests := dataset.split("test")).samples:
        scored = score(predictor, tests)
    else:
        return results | {"suspects": write_suspects(run, judged, engine.classes)}
    judged.append((scored.dataset, scored.outputs["probabilities"]))
    results = results | write_answers(scored, run.path)
    results["suspects"] = write_suspects(run, judged, engine.classes)
    if config.model.from_run:
        results |= beside_earlier(scored, RunFolder.finished_at(config.model.from_run))
    if config.folds.lean:
        return results
    results = report(scored, run, results, run.path)
    answers = predictor.stream(some_files(dataset.split("validation"), 8), keep_image=True)
    board.pictures("validation", "attention", [answer.heatmap(192) for answer in answers])
    if not engine.multi_label:
        matrix = confusion_picture(scored.labels, scored.outputs["index"], engine.classes)
        board.pictures("test", "confusion_matrix", [matrix])
    board.scalars(".", {f"test/{name}": value for name, value in results["test"].items()})
    board.graph(engine.graph())
    return results


def some_files(dataset: Dataset, count: int) -> list[str]:
    """Of a few evenly spaced samples."""
    last = len(dataset.samples) - 1
    return [
        dataset.samples[row].path for row in np.linspace(0, last, min(count, last + 1), dtype=int)
    ]
