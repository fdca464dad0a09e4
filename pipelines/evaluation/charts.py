"""The plots of a classifier: for its report, for files and for TensorBoard."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from matplotlib.figure import Figure
from PIL import Image
from sklearn import metrics as sk

from .. import plots
from ..data.dataset import ticks
from ..data.meanings import flagged_among
from .angles import FILLS
from .metrics import calibration_bins

_SIZE_INCHES, _MOST_NAMED = (4.0, 3.0), 100


class Chart(NamedTuple):
    title: str
    svg: str
    caption: str


def _chart(
    title: str,
    x_label: str,
    lines: Mapping[str, tuple[Any, Any]],
    caption: str = "",
    diagonal: bool | None = None,
) -> Chart:
    """Unless `diagonal` is None it shows the unit square, with or without that line."""
    axes = Figure(_SIZE_INCHES).add_axes((0.15, 0.15, 0.82, 0.82), xlabel=x_label)
    plots.draw_lines(axes, lines, fontsize="small", loc="best")
    if diagonal is not None:
        axes.set(xlim=(-0.02, 1.02), ylim=(-0.02, 1.02))
    else:
        axes.locator_params("x", integer=True, min_n_ticks=1, nbins=6)
        axes.locator_params("y", nbins=5)
    if diagonal:
        axes.plot([0, 1], [0, 1], "--", color="#cccccc", zorder=1)
    return Chart(title, plots.as_svg(axes.figure), caption)


def learning_charts(history: Sequence[dict[str, float]]) -> list[Chart]:
    epochs = np.arange(1, len(history) + 1)
    charts = {
        "Loss": {"training": "loss", "validation": "val_loss"},
        "Validation log loss": {"validation": "val_log_loss"},
        "Accuracy": {"training": "accuracy", "validation": "val_accuracy"},
    }
    return [
        _chart(
            title, "epoch", {n: (epochs, [row[key] for row in history]) for n, key in own.items()}
        )
        for title, own in charts.items()
        if history
    ]


def ranking_charts(
    labels: np.ndarray, probabilities: np.ndarray, test: dict[str, Any]
) -> list[Chart]:
    """ROC, precision-recall and calibration. `test` is what `metrics.summarise` gave."""
    per_class, classes = test["per_class"], list(test["per_class"])
    ranked = sorted(
        (n for n in per_class if per_class[n]["auc"] is not None), key=lambda n: per_class[n]["auc"]
    )
    cases, caption = {}, "Each class against the rest."
    has = ticks(labels, len(classes))
    if len(classes) > 2:
        cases["all classes pooled"] = (has.ravel(), probabilities.ravel())
        caption = "Each class against the rest: all pooled, and the hardest three."
    chosen = {name: np.array(classes) == name for name in ranked[:3]}
    if positive := test.get("positive_class"):
        chosen, caption = {positive: flagged_among(classes, positive)}, f"Positive: {positive}."
    for name, own in chosen.items():
        if 0 < (truth := has[:, own].sum(1) > 0).sum() < len(truth):
            cases[name] = (truth, probabilities[:, own].sum(1))

    charts = []
    if cases:
        roc = {name: sk.roc_curve(*case)[:2] for name, case in cases.items()}
        recall = {name: sk.precision_recall_curve(*case)[1::-1] for name, case in cases.items()}
        charts += [
            _chart("ROC: true positive rate", "false positive rate", roc, caption, diagonal=True),
            _chart("Precision", "recall", recall, caption, diagonal=False),
        ]
    said, seen, counts = zip(*calibration_bins(labels, probabilities), strict=True)
    caption = f"Images in each point, from the left: {', '.join(f'{n:,}' for n in counts)}."
    title, observed = "Calibration: how often right", {"observed": (said, seen)}
    return [*charts, _chart(title, "top probability", observed, caption, diagonal=True)]


def _by_angle(
    rows: list[dict[str, Any]], figure: str, unit: float = 1
) -> dict[str, tuple[Any, Any]]:
    angles = [row["angle"] * unit for row in rows]
    return {
        name: (angles, [100 * row[fill][figure] for row in rows])
        for fill, name in FILLS.items()
        if fill in rows[0]
    }


def polar_chart(sweep: dict[str, Any]) -> str:
    """Accuracy as the radius."""
    lines = _by_angle([*sweep["angles"], sweep["angles"][0]], "accuracy", math.pi / 180)
    lowest = min(min(values) for _, values in lines.values())
    # A small sample gets a wider scale, so that one image does not look like a collapse.
    floor = max(0, 10 * math.floor((lowest - max(5, 1000 / sweep["images"])) / 10))
    axes: Any = Figure((4.0, 4.0)).add_axes((0.12, 0.16, 0.76, 0.76), polar=True)
    plots.draw_lines(
        axes, lines, fontsize="small", loc="upper center", bbox_to_anchor=(0.5, -0.1), ncols=2
    )
    rings = [floor, (floor + 100) / 2, 100]
    axes.set_rlim(floor, 100 + (100 - floor) / 20)
    axes.set_rgrids(rings, [f"{ring:.0f}%" for ring in rings], 68)
    return plots.as_svg(axes.figure)


def angle_figure(sweep: dict[str, Any]) -> Figure:
    figure = Figure((9, 3.4), 120, layout="constrained")
    titles = {"accuracy": "Accuracy (%)", "changed": "Answers changed (%)"}
    for axes, (name, title) in zip(figure.subplots(1, 2), titles.items(), strict=True):
        plots.draw_lines(axes, _by_angle(sweep["angles"], name))
        axes.set(
            title=title, xlabel="Turn of the original image (degrees)", xticks=range(0, 361, 45)
        )
    return figure


def confusion_picture(labels: np.ndarray, guesses: np.ndarray, classes: list[str]) -> Image.Image:
    """Rows are true classes and columns answers, shaded by their share of the row."""
    counts = sk.confusion_matrix(labels, guesses, labels=np.arange(len(classes)))
    shade = np.sqrt(counts / counts.sum(1, keepdims=True).clip(1))
    side = max(3.2, 0.22 * min(len(classes), _MOST_NAMED))
    margin = 1.6 / (side + 1.7)
    axes = Figure((side + 1.7,) * 2, 90).add_axes((margin, margin, 0.99 - margin, 0.99 - margin))
    axes.imshow(shade, "Blues", vmin=0, vmax=1, interpolation="nearest")
    axes.figure.text(0.01, 0.01, "rows: true class\ncolumns: answer", color="grey")
    if len(classes) <= _MOST_NAMED:
        names = [plots.plain(name, 18) for name in classes]
        axes.set_xticks(range(len(names)), names, rotation=90)
        axes.set_yticks(range(len(names)), names)
        for row, column in zip(*np.nonzero(counts), strict=True):
            ink = "white" if shade[row, column] > 0.6 else "black"
            axes.text(column, row, counts[row, column], color=ink, size=8, ha="center", va="center")
    return plots.as_picture(axes.figure)
