"""`recnn upright retrieve`: what turning a query costs, and what straightening regains."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from .. import plots, storage
from ..backend import frozen, keras
from ..console import show, table
from ..data.batches import images_of
from ..data.dataset import Dataset, open_dataset
from ..data.preprocess import ImageSpec
from ..data.sources.folders import read_photos
from ..errors import UserError
from ..evaluation.report import Evaluation
from ..images.transforms import turned_disc
from ..inference.estimate import decide
from ..inference.straightener import Straightener, load_straightener
from ..parallel import in_batches
from ..runs.folder import RunFolder
from ..runs.lock import folder_name
from ..settings import StraightenerConfig, check_settings
from .evaluate_upright import results_folder

from keras_recnn import build_backbone
from keras_recnn.layers.pose import disc_only

CURVES = {
    "plain": "turned query",
    "straightened": "straightened query",
    "max_pooled": "max-pool of both",
    "together": "query and database turned together",
}
_SIZE, _READ_SIZE, _BATCH = 160, 256, 16


def average_precision(relevant: np.ndarray) -> float:
    """Holidays' own: the area under precision against recall, by trapezoids, for one ranking."""
    ranks = np.flatnonzero(relevant)
    found = np.arange(len(ranks))
    before = np.divide(found, ranks, out=np.ones(len(ranks)), where=ranks > 0)
    return float(np.mean((before + (found + 1) / (ranks + 1)) / 2))


def mean_average_precision(
    queries: np.ndarray, database: np.ndarray, rows: np.ndarray, groups: np.ndarray
) -> float:
    """By cosine. `rows` are the queries' places in the database, which their rankings leave out."""
    similarity = queries @ (database / (np.linalg.norm(database, axis=1, keepdims=True) + 1e-12)).T
    precisions = []
    for row, each in zip(rows, similarity, strict=True):
        ranking = np.argsort(-each, kind="stable")
        precisions.append(average_precision(groups[ranking[ranking != row]] == groups[row]))
    return float(np.mean(precisions))


def evaluate_retrieval(
    run: str | os.PathLike[str] | None = None,
    dataset: str | os.PathLike[str] | None = None,
    *,
    out: str | os.PathLike[str] | None = None,
    backbone: str = "resnet18",
    step: int = 30,
    weights: str | os.PathLike[str] | None = None,
) -> Evaluation:
    """Writes `metrics.json` and `retrieval.png`: mean average precision against the query's angle.

    Args:
        dataset: photos named as in Holidays, such as 100301.jpg: the group, then 00 for its query.
        backbone: its pooled last map describes a photo's disc, in place of AlexNet's fc7.
        step: degrees between the angles.
    """
    backbone = check_settings({"backbone": backbone})["backbone"]
    if dataset is None or not 1 <= step <= 180:
        raise UserError("Retrieval needs --dataset, and a --step from 1 to 180.")
    folder = None if run is None else RunFolder.finished_at(run, StraightenerConfig)
    target = results_folder(out, folder, f"{folder_name(os.fspath(dataset))}-retrieval")
    manifest = read_photos(Path(dataset))
    if odd := [s.path for s in manifest.samples if not Path(s.path).stem.isdecimal()]:
        raise UserError(f"Retrieval needs photos named like 100301.jpg, but found {odd[0]}.")
    photos = open_dataset(manifest, ImageSpec(_READ_SIZE, "disc"))
    photos.require_usable(skip=False)
    groups, places = np.divmod([int(Path(s.path).stem) for s in photos.samples], 100)
    rows = np.flatnonzero((places == 0) & np.isin(groups, groups[places > 0]))
    if not len(rows):
        raise UserError(
            f"{dataset} has no query, such as 100300.jpg, with another photo in its group."
        )

    straightener, describe = load_straightener(run, weights), _describer(backbone)
    curves: dict[str, list[float]] = {name: [] for name in CURVES}
    angles = list(range(0, 360, step))
    for angle in angles:
        turned = _described(photos, angle, describe)
        if angle == 0:
            database = turned
        fixed = _described(photos.subset(rows), angle, describe, straightener)
        pairs = (
            (turned[rows], database),
            (fixed, database),
            (np.maximum(turned[rows], fixed), database),
            (turned[rows], turned),
        )
        for name, pair in zip(CURVES, pairs, strict=True):
            curves[name].append(mean_average_precision(*pair, rows, groups))
    means = {name: float(np.mean(values)) for name, values in curves.items()}
    results = {
        "queries": len(rows),
        "upright": curves["plain"][0],
        "mean": means,
        "angles": angles,
        **curves,
    }
    _plot(target / "retrieval.png", results)
    storage.write_json(target / "metrics.json", results)
    return Evaluation(target, results)


def _describer(backbone: str) -> Callable[[np.ndarray], Any]:
    try:
        trunk = build_backbone(backbone, _SIZE, fixed_norm=True)
    except ValueError as error:  # Its weights cannot be had, or it cannot take this size.
        raise UserError(str(error)) from error
    graph = frozen(
        trunk.variables, lambda x: keras.ops.mean(trunk(disc_only(x)), (1, 2)), (_SIZE, _SIZE, 3)
    )
    return lambda views: graph(views).numpy()


def _described(
    photos: Dataset,
    angle: int,
    describe: Callable[[np.ndarray], Any],
    straightener: Straightener | None = None,
) -> np.ndarray:
    images = images_of(photos)

    def view(photo: np.ndarray) -> np.ndarray:
        if straightener is None:
            return turned_disc(photo, angle, _SIZE)
        turned = turned_disc(photo, angle, _READ_SIZE)
        return turned_disc(turned, -decide(straightener.estimate(turned))[1], _SIZE)

    def batch(rows: np.ndarray) -> Any:
        return describe(
            np.stack([view(p) for p in images(rows).numpy().astype("uint8")], dtype="float32")
        )

    return np.concatenate(list(in_batches(batch, len(photos.samples), _BATCH, f"At {angle}°")))


def _plot(file: Path, results: dict[str, Any]) -> None:
    axes, angles = Figure((7.5, 4), 110, layout="constrained").subplots(), [*results["angles"], 360]
    lines = {label: (angles, [*results[name], results[name][0]]) for name, label in CURVES.items()}
    plots.draw_lines(axes, lines, loc="upper center", bbox_to_anchor=(0.5, -0.15), ncols=2)
    axes.set(
        xlabel="Turn of the query (degrees)",
        ylabel="Mean average precision",
        xticks=range(0, 361, 45),
    )
    plots.save(axes.figure, file)


def main(**options: Any) -> None:
    done = evaluate_retrieval(**options)
    upright, means = done.metrics["upright"], done.metrics["mean"]
    rows = [(CURVES[name], f"{mean:.3f}", f"{mean / upright:.1%}") for name, mean in means.items()]
    header = (f"{done.metrics['queries']} queries, mean over angles", "mAP", "of upright")
    show(table([header, ("upright query", f"{upright:.3f}", ""), *rows]))
    show(f"\nThe plot is {done.folder / 'retrieval.png'}.")
