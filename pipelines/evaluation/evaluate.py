"""`recnn evaluate`: a run on its own test split, or on an outside set."""

import os
import re
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from .. import storage
from ..config import DataOptions, check_settings
from ..console import say
from ..errors import UserError, match_name
from ..run_folder import RunFolder


@dataclass(frozen=True)
class Evaluation:
    folder: Path
    metrics: dict[str, Any]  # As in `metrics.json`.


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
        **data_options: fields of `DataOptions`, such as `label_column`.
    """
    folder = RunFolder.finished_at(run)
    options = data_options_for(dataset, data_options)
    views = check_settings({"views": views}).get("views", folder.config().views)
    if angle_images is not None and angle_images < 1:
        raise UserError(f"--angle-images needs at least 1, but got {angle_images}.")
    if positive is not None:
        positive = match_name(positive, folder.record()["data"]["classes"], "class")

    from ..inference.predictor import load_run
    from . import images

    manifest = images.manifest_for(folder, options, own=dataset is None)
    predictor = load_run(folder)
    data = images.usable(manifest, folder, predictor, options.skip_unreadable, own=dataset is None)
    for note in data.notes:
        say(f"Note: {note}")

    from ..training.board import Board
    from .angles import full_sweep, quick_sweep, sample_of, sweep_rows
    from .plots import write_angle_plot
    from .report import write_report
    from .scoring import score

    differences = {
        f"{manifest.name}-{_short_hash(options)}": dataset is not None,
        "readable": dataset is None and bool(data.problems),
        f"views-{views}": views != folder.config().views,
        f"positive-{positive}": positive not in (None, predictor.engine.positive),
    }
    name = re.sub(
        r"[^\w-]+", "-", "-".join(part for part, differs in differences.items() if differs)
    )
    out = folder.path / "evaluations" / name if name else folder.path
    scored = score(predictor, data, views, positive)
    kept = {key: value for key, value in folder.metrics().items() if not name or key != "angles"}
    results = {**kept, "test": scored.metrics}
    if angles or angle_images:
        results["angles"] = sweep = full_sweep(predictor, sample_of(data, angle_images), views)
        storage.write_csv(out / "angles.csv", sweep_rows(sweep))
        write_angle_plot(out / "angles.png", sweep)
        with closing(Board(folder.logs)) as board:
            board.angles(sweep, f"angles-{name}" if name else "angles")
    elif name:
        results["angles"] = quick_sweep(predictor, data, views)
    scored.write_predictions(out / "predictions.csv")
    write_report(out / "report.html", folder, predictor, scored, results, data.notes, views)
    storage.write_json(out / "metrics.json", results)
    return Evaluation(out, results)


def data_options_for(dataset: str | os.PathLike[str] | None, given: dict[str, Any]) -> DataOptions:
    checked = check_settings({"dataset": dataset, **given}, DataOptions)
    if checked.keys() & {"bands", "nodata"}:
        raise UserError("The bands and the nodata value are the run's own, and cannot be changed.")
    return DataOptions(**checked)


def _short_hash(options: DataOptions) -> str:
    from ..data.cache import digest

    return digest(options)[:6]
