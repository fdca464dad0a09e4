"""The numbers behind the report's charts. The template turns them into SVG."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from sklearn import metrics as sk

from .metrics import calibration_bins
from .scoring import Scored

# The plotting area inside a 340 by 250 drawing.
LEFT, RIGHT, TOP, BOTTOM = 50, 326, 10, 208
_MOST_POINTS = 300


@dataclass
class Chart:
    title: str
    x_label: str
    caption: str = ""
    diagonal: bool = False
    x_ticks: list[tuple[float, str]] = field(default_factory=list)
    y_ticks: list[tuple[float, str]] = field(default_factory=list)
    series: list[tuple[str, list[tuple[float, float]]]] = field(default_factory=list)


def _ticks(low: float, high: float, whole: bool = False) -> np.ndarray:
    from matplotlib.ticker import MaxNLocator

    if high - low < 1e-9:
        low, high = (low - 0.1, high) if low > 0.1 and not whole else (low, low + 1)
    return np.asarray(MaxNLocator(5, steps=[1, 2, 5, 10], integer=whole).tick_values(low, high))


def line_chart(chart: Chart, lines: dict[str, tuple[Any, Any]], unit_square: bool = False) -> Chart:
    xs, ys = (np.concatenate([line[axis] for line in lines.values()]) for axis in (0, 1))
    x_ticks = _ticks(0, 1) if unit_square else _ticks(xs.min(), xs.max(), whole=True)
    y_ticks = _ticks(0, 1) if unit_square else _ticks(ys.min(), ys.max())

    def across(values: Any) -> list[float]:
        return list(np.interp(values, x_ticks[[0, -1]], (LEFT, RIGHT)).round(1).tolist())

    def up(values: Any) -> list[float]:
        return list(np.interp(values, y_ticks[[0, -1]], (BOTTOM, TOP)).round(1).tolist())

    chart.x_ticks = list(zip(across(x_ticks), (f"{tick:.4g}" for tick in x_ticks), strict=True))
    chart.y_ticks = list(zip(up(y_ticks), (f"{tick:.4g}" for tick in y_ticks), strict=True))
    for name, (x, y) in lines.items():
        points = list(zip(across(x), up(y), strict=True))
        if len(points) > _MOST_POINTS:  # Keep one point a pixel.
            points = list({(round(a), round(b)): (a, b) for a, b in points}.values())
        chart.series.append((name, points))
    return chart


def learning_charts(history: Sequence[dict[str, float]]) -> list[Chart]:
    epochs = np.arange(1, len(history) + 1)
    titles = {
        "classification_loss": "Classification loss",
        "rotation_loss": "Rotation loss",
        "accuracy": "Accuracy",
    }
    return [
        line_chart(
            Chart(title, "epoch"),
            {
                name: (epochs, [row[prefix + key] for row in history])
                for name, prefix in (("training", ""), ("validation", "val_"))
            },
        )
        for key, title in titles.items()
    ]


def ranking_charts(scored: Scored) -> list[Chart]:
    """ROC, precision-recall and calibration."""
    probabilities, per_class = scored.outputs["probabilities"], scored.metrics["per_class"]
    ranked = sorted(
        (n for n in per_class if per_class[n]["auc"] is not None), key=lambda n: per_class[n]["auc"]
    )
    cases, caption = {}, "Each class against the rest."
    if len(scored.classes) > 2:
        truth = scored.labels[:, None] == np.arange(len(scored.classes))
        cases["all classes pooled"] = (truth.ravel(), probabilities.ravel())
        caption = "Each class against the rest: all pooled, and the hardest three."
    if positive := scored.metrics.get("positive_class"):
        ranked, caption = (
            [name for name in ranked if name == positive],
            f"Positive class: {positive}.",
        )
    for name in ranked[:3]:
        index = scored.classes.index(name)
        cases[name] = (scored.labels == index, probabilities[:, index])

    charts = []
    if cases:
        roc = {name: sk.roc_curve(*case)[:2] for name, case in cases.items()}
        recall = {name: sk.precision_recall_curve(*case)[1::-1] for name, case in cases.items()}
        charts += [
            line_chart(
                Chart("ROC: true positive rate", "false positive rate", caption, True), roc, True
            ),
            line_chart(Chart("Precision", "recall", caption), recall, True),
        ]
    said, seen, counts = zip(*calibration_bins(scored.labels, probabilities), strict=True)
    caption = f"Images in each point, from the left: {', '.join(f'{n:,}' for n in counts)}."
    chart = Chart("Calibration: how often right", "top probability", caption, True)
    return [*charts, line_chart(chart, {"observed": (said, seen)}, True)]


def polar_chart(sweep: dict[str, Any]) -> dict[str, Any]:
    """Accuracy as the radius, in a drawing of radius 100 about the origin."""
    rows = sweep["angles"]
    fills = {"reflect": "reflected corners", "black": "black corners"}
    lowest = min(row[fill]["accuracy"] for row in rows for fill in fills if fill in row)
    # A small sample gets a wider scale, so that one image does not look like a collapse.
    floor = max(0.0, math.floor(10 * (lowest - max(0.05, 10 / sweep["images"]))) / 10)

    def point(angle: float, accuracy: float) -> tuple[float, float]:
        radius = 100 * (accuracy - floor) / (1 - floor)
        return round(radius * math.cos(math.radians(angle)), 1), round(
            -radius * math.sin(math.radians(angle)), 1
        )

    return {
        "rings": [(50 * ring, f"{floor + (1 - floor) * ring / 2:.0%}") for ring in range(3)],
        "spokes": [(angle, point(angle, 1)) for angle in range(0, 360, 45)],
        "series": [
            (name, [point(row["angle"], row[fill]["accuracy"]) for row in rows])
            for fill, name in fills.items()
            if fill in rows[0]
        ],
    }
