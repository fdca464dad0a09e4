"""`recnn upright retrieve`: what turning a query costs, and what straightening regains."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from .. import storage
from ..config import UprightConfig, check_settings
from ..data.dataset import Dataset, open_dataset
from ..data.reading import Reading
from ..errors import UserError
from ..evaluation.plots import save_figure
from ..run_folder import RunFolder
from ..runtime import frozen, in_batches, start_tensorflow
from ..training.claim import folder_name
from .decision import decide
from .evaluate import UprightEvaluation, results_folder
from .photos import photo_manifest
from .straightener import Straightener, load_straightener
from .views import turned_disc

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
) -> UprightEvaluation:
    """Writes `metrics.json` and `retrieval.png`: mean average precision against the query's angle.

    Args:
        dataset: photos named as in Holidays, such as 100301.jpg: the group, then 00 for its query.
        backbone: its pooled last map describes a photo's disc, in place of AlexNet's fc7.
        step: degrees between the angles.
    """
    backbone = check_settings({"backbone": backbone})["backbone"]
    if dataset is None or not 1 <= step <= 180:
        raise UserError("Retrieval needs --dataset, and a --step from 1 to 180.")
    folder = None if run is None else RunFolder.finished_at(run, UprightConfig.TASK)
    target = results_folder(out, folder, f"{folder_name(os.fspath(dataset))}-retrieval")
    manifest = photo_manifest(Path(dataset))
    if odd := [s.path for s in manifest.samples if not Path(s.path).stem.isdecimal()]:
        raise UserError(f"Retrieval needs photos named like 100301.jpg, but found {odd[0]}.")
    photos = open_dataset(manifest, Reading(_READ_SIZE, "disc"), meanwhile=start_tensorflow)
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
    return UprightEvaluation(target, results)


def _describer(backbone: str) -> Callable[[np.ndarray], Any]:
    from keras import ops

    from keras_recnn import build_backbone
    from keras_recnn.backbones import WeightsError
    from keras_recnn.layers.canonical_pose import disc_only

    try:
        trunk = build_backbone(backbone, _SIZE, fixed_norm=True)
    except (WeightsError, ValueError) as error:
        raise UserError(str(error)) from error
    graph = frozen(
        trunk.variables, lambda x: ops.mean(trunk(disc_only(x)), (1, 2)), (_SIZE, _SIZE, 3)
    )
    return lambda views: graph(views).numpy()


def _described(
    photos: Dataset,
    angle: int,
    describe: Callable[[np.ndarray], Any],
    straightener: Straightener | None = None,
) -> np.ndarray:
    def view(photo: np.ndarray) -> np.ndarray:
        if straightener is None:
            return turned_disc(photo, angle, _SIZE)
        turned = turned_disc(photo, angle, _READ_SIZE)
        return turned_disc(turned, -decide(straightener.estimate(turned))[1], _SIZE)

    def batch(rows: np.ndarray) -> Any:
        return describe(
            np.stack([view(p) for p in photos.images(rows).astype("uint8")], dtype="float32")
        )

    return np.concatenate(list(in_batches(batch, len(photos.samples), _BATCH, f"At {angle}°")))


def _plot(file: Path, results: dict[str, Any]) -> None:
    from matplotlib.figure import Figure

    figure = Figure((7.5, 4), 110, layout="constrained")
    axes = figure.subplots()
    for name, label in CURVES.items():
        axes.plot([*results["angles"], 360], [*results[name], results[name][0]], ".-", label=label)
    axes.set(
        xlabel="Turn of the query (degrees)",
        ylabel="Mean average precision",
        xticks=range(0, 361, 45),
    )
    axes.grid(alpha=0.3)
    figure.legend(loc="outside lower center", ncols=2)
    save_figure(figure, file)
