"""`recnn evaluate`: a run on its own test split, or on an outside set."""

import os
import re
from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from .. import plots, storage
from ..console import say, show, table
from ..data.cache import digest
from ..data.meanings import positive_named
from ..errors import UserError
from ..evaluation import selection
from ..evaluation.angles import CHANGES, full_sweep, sample_of, sweep_rows
from ..evaluation.charts import angle_figure
from ..evaluation.classifier import figures_by, pooled, score, values_by, write_answers
from ..evaluation.classifier_page import report
from ..evaluation.report import Evaluation, results_text
from ..inference.predictor import Predictor
from ..inference.retuned import retuned
from ..runs.folder import RunFolder
from ..runs.tensorboard import Board
from ..settings import ClassSettings, check_settings
from . import compare

_OF_OWN_TEST = ("angles", "suspects", "earlier")  # In `metrics.json`.


def evaluate(
    run: str | os.PathLike[str],
    dataset: str | os.PathLike[str] | None = None,
    *,
    angles: bool = False,
    angle_images: int | None = None,
    views: int | None = None,
    positive: str | Sequence[str] | None = None,
    sensitivity: float | None = None,
    specificity: float | None = None,
    by: str | None = None,
    **data_options: Any,
) -> Evaluation:
    """Writes `metrics.json`, `predictions.csv` and `report.html`.

    With the run's own test split and settings they replace the run's; anything else goes to a
    folder under `RUN/evaluations`.

    Args:
        angles: also turn every image through the whole circle.
        angle_images: turn only this many of them.
        positive: the class or classes that sensitivity and specificity are about.
        sensitivity: as for `load_run`, and so is `specificity`.
        by: a column of the label table. Each of its values gets figures of its own.
        **data_options: the flags for data, such as `label_column`.
    """
    folder, own = RunFolder.finished_at(run), dataset is None
    options = selection.outside_set(dataset, data_options)
    views = check_settings({"views": views}).get("views")
    if angle_images is not None and angle_images < 1:
        raise UserError(f"--angle-images needs at least 1, but got {angle_images}.")
    given = {"sensitivity": sensitivity, "specificity": specificity, "positive": positive}
    asked = ClassSettings(**check_settings(given))
    named = asked.positive and positive_named(asked.positive, folder.record()["data"]["classes"])

    manifest, folds = selection.manifest_for(folder, options, own), folder.fold_runs() * own
    predictor = Predictor(engine := retuned(folds[0] if folds else folder, asked))
    data = selection.usable(manifest, folder, engine, options.skip_unreadable, own)
    by = by and values_by(data, by)[0]
    for note in data.notes:
        say(f"Note: {note}")

    stored, point = {row["path"]: row["label"] for row in folder.rows()}, asked.point(None)
    differences = {
        f"{manifest.name}-{digest(options)[:6]}": not own,
        "corrected": own and any(stored.get(s.path) != s.label for s in manifest.samples),
        "readable": own and bool(data.problems),
        f"views-{views}": views not in (None, engine.views),
        f"positive-{named}": named not in (None, folder.record()["data"].get("positive")),
        "-".join(map(str, point or ())): point,
        f"by-{by}": by,
    }
    name = re.sub(
        r"[^\w.-]+", "-", "-".join(part for part, differs in differences.items() if differs)
    )
    out = folder.path / "evaluations" / name if name else folder.path
    if folds:
        how: dict[str, Any] = {"views": views, "positive": named, **dict([point] if point else [])}
        scored = replace(
            pooled(predictor, data, [_table(fold, how) for fold in folds]), positive=named
        )
    else:
        scored = score(predictor, data, views, named)
    results = folder.metrics()
    for key in ("groups", *_OF_OWN_TEST * bool(name), *["folds"] * (not own)):
        results.pop(key, None)
    if point:
        threshold = engine.model.decision.threshold
        results |= {
            "threshold": None if folds else threshold,
            "operating_point": engine.operating_point,
        }
    results |= write_answers(scored, out) | ({"by": figures_by(scored, by)} if by else {})
    if angles or angle_images:
        turned = sample_of(data.subset(np.flatnonzero(scored.own)), angle_images)
        results["angles"] = sweep = full_sweep(predictor, turned, views)
        storage.write_csv(out / "angles.csv", sweep_rows(sweep))
        plots.save(angle_figure(sweep), out / "angles.png")
        with closing(Board(folder.logs)) as board:
            board.angles(sweep, f"angles-{name}" if name else "angles")
    results = report(scored, folder, results, out)
    storage.write_json(out / "metrics.json", results)
    return Evaluation(out, results)


def _table(fold: RunFolder, how: dict[str, Any]) -> Path:
    """A fold's answers: those that it stored, unless they are to be given in another way."""
    if not (how["views"] or how.keys() & {"sensitivity", "specificity"}):
        return Path(fold.predictions_file)
    return evaluate(fold, **how).folder / "predictions.csv"


def main(runs: list[str], **options: Any) -> None:
    if len(runs) > 1:
        return compare.main(runs, **options)
    evaluation = evaluate(runs[0], **options)
    test = evaluation.metrics["test"]
    figures = ("recall", "precision", "f1", "auc")
    rows = [
        (name, own["images"], *("n/a" if own[f] is None else f"{own[f]:.3f}" for f in figures))
        for name, own in test["per_class"].items()
    ]
    show(table([("class", "images", *figures), *rows]) + "\n")
    show(results_text(evaluation.metrics))
    if options["angles"] or options["angle_images"]:
        _show_sweep(evaluation.metrics["angles"])
    show(f"\nThe report is {evaluation.folder / 'report.html'}.")
    return None


def _show_sweep(sweep: dict[str, Any]) -> None:
    header, *rows = sweep_rows(sweep)
    show("\n" + table([header, *([f"{row[0]}°", *(f"{v:.2%}" for v in row[1:])] for row in rows)]))
    posed, unposed = sweep["with_pose"], sweep["without_pose"]
    lines = [
        (
            name,
            *(
                f"{v:.2%}"
                for v in (posed[key]["accuracy"], posed[key]["changed"], unposed[key]["changed"])
            ),
        )
        for key, name in CHANGES.items()
        if key in posed
    ]
    show("\n" + table([("change", "accuracy", "changed", "without pose"), *lines]))
