"""`recnn evaluate`: a run on its own test split, or on an outside set."""

import os
import re
from contextlib import closing
from typing import Any

from .. import plots, storage
from ..console import say, show, table
from ..data.cache import digest
from ..errors import UserError, match_name
from ..evaluation import selection
from ..evaluation.angles import CHANGES, full_sweep, sample_of, sweep_rows
from ..evaluation.charts import angle_figure
from ..evaluation.classifier import report, score
from ..evaluation.report import Evaluation, summary
from ..inference.predictor import load_run
from ..runs.folder import RunFolder
from ..runs.tensorboard import Board
from ..settings import check_settings
from . import compare


def evaluate(
    run: str | os.PathLike[str],
    dataset: str | os.PathLike[str] | None = None,
    *,
    angles: bool = False,
    angle_images: int | None = None,
    views: int | None = None,
    positive: str | None = None,
    **data_options: Any,
) -> Evaluation:
    """Writes `metrics.json`, `predictions.csv` and `report.html`.

    With the run's own test split and settings they replace the run's; anything else goes to a
    folder under `RUN/evaluations`.

    Args:
        angles: also turn every image through the whole circle.
        angle_images: turn only this many of them.
        **data_options: the flags for data, such as `label_column`.
    """
    folder = RunFolder.finished_at(run)
    options = selection.outside_set(dataset, data_options)
    views = check_settings({"views": views}).get("views")
    if angle_images is not None and angle_images < 1:
        raise UserError(f"--angle-images needs at least 1, but got {angle_images}.")
    if positive is not None:
        positive = match_name(positive, folder.record()["data"]["classes"], "class")

    manifest = selection.manifest_for(folder, options, own=dataset is None)
    predictor = load_run(folder)
    data = selection.usable(
        manifest, folder, predictor.engine, options.skip_unreadable, own=dataset is None
    )
    for note in data.notes:
        say(f"Note: {note}")

    stored = [row["label"] for row in folder.rows("test")]
    differences = {
        f"{manifest.name}-{digest(options)[:6]}": dataset is not None,
        "corrected": dataset is None and [s.label for s in manifest.samples] != stored,
        "readable": dataset is None and bool(data.problems),
        f"views-{views}": views not in (None, predictor.engine.views),
        f"positive-{positive}": positive not in (None, predictor.engine.positive),
    }
    name = re.sub(
        r"[^\w-]+", "-", "-".join(part for part, differs in differences.items() if differs)
    )
    out = folder.path / "evaluations" / name if name else folder.path
    scored = score(predictor, data, out, views, positive)
    results = {key: value for key, value in folder.metrics().items() if not name or key != "angles"}
    if angles or angle_images:
        results["angles"] = sweep = full_sweep(predictor, sample_of(data, angle_images), views)
        storage.write_csv(out / "angles.csv", sweep_rows(sweep))
        plots.save(angle_figure(sweep), out / "angles.png")
        with closing(Board(folder.logs)) as board:
            board.angles(sweep, f"angles-{name}" if name else "angles")
    results = report(scored, folder, results, out)
    storage.write_json(out / "metrics.json", results)
    return Evaluation(out, results)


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
    show(summary(test))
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
