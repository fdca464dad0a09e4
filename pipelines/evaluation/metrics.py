"""Named numbers from labels and answers."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from sklearn import metrics as sk

from ..data.dataset import ticks
from ..data.meanings import flagged_among, grades_of
from ..inference.engine import Outputs, are_right, decided
from .intervals import auc_interval, bootstrap, widened

_LEAST = 1e-15  # Of a probability whose logarithm is taken.


def summarise(
    labels: np.ndarray,
    outputs: Outputs,
    classes: list[str],
    positive: str | None,
    units: np.ndarray | None = None,
    grades: Sequence[str] | None = None,
) -> dict[str, Any]:
    """Fractions, with None where a figure is undefined. `units` adds 95% intervals."""
    probabilities, multi = outputs["probabilities"].astype("float64"), labels.ndim == 2
    has, said = ticks(labels, len(classes)), ticks(decided(outputs), len(classes))
    figures = _Figures(labels, outputs, classes, positive, grades)
    with np.errstate(invalid="ignore", divide="ignore"):
        values = figures(np.ones(len(labels)))
    summary: dict[str, Any] = {"images": len(labels)} | {k: _number(v) for k, v in values.items()}
    ranked = np.flatnonzero(has.any(0) & ~has.all(0)).tolist()
    aucs = {c: float(sk.roc_auc_score(has[:, c], probabilities[:, c])) for c in ranked}
    summary["auc"] = float(np.mean(list(aucs.values()))) if aucs else None
    # Two classes have one curve.
    curves = {"auc": (has[:, ranked], probabilities[:, ranked])} if aucs else {}
    if aucs and len(classes) == 2 and not multi:
        curves["auc"] = has[:, 1:], probabilities[:, 1:]
    if positive is not None:
        summary["positive_class"], flagged = positive, flagged_among(classes, positive)
        if len(classes) > 2 and np.ptp((ill := flagged[labels]).astype(int)):
            curves["positive_auc"] = ill[:, None], probabilities[:, flagged].sum(1, keepdims=True)
            summary["positive_auc"] = float(sk.roc_auc_score(ill, curves["positive_auc"][1]))
    bins = calibration_bins(labels, probabilities)
    gaps, counts = [abs(top - seen) for top, seen, _ in bins], [count for *_, count in bins]
    summary["calibration_error"] = float(np.average(gaps, weights=counts))
    if "unfamiliar" in outputs:
        summary["unfamiliar_share"] = float(outputs["unfamiliar"].mean())
    if units is not None:
        summary["independent_units"], intervals = len(np.unique(units)), bootstrap(figures, units)
        for name in figures.counted.keys() & intervals.keys():
            intervals[name] = widened(intervals[name], summary[name], units[figures.counted[name]])
        intervals |= {name: auc_interval(*curve, units) for name, curve in curves.items()}
        summary["intervals"] = {n: ends for n, ends in intervals.items() if ends[0] < ends[1]}

    precision, recall, f1, support = sk.precision_recall_fscore_support(
        has, said, zero_division=np.nan
    )
    summary["per_class"] = {
        name: {
            "precision": _number(precision[c]),
            "recall": _number(recall[c]),
            "f1": _number(f1[c]),
            "auc": aucs.get(c),
            "images": int(support[c]),
        }
        for c, name in enumerate(classes)
    }
    for c in aucs if units is not None else ():
        ends = auc_interval(has[:, [c]], probabilities[:, [c]], np.asarray(units))
        summary["per_class"][classes[c]]["auc_interval"] = ends
    if multi:
        return summary | {"multi_label": True}
    matrix = np.zeros((len(classes),) * 2, int)
    np.add.at(matrix, (labels, outputs["index"]), 1)
    return summary | {"confusion_matrix": matrix.tolist()}


class _Figures:
    """Those that are sums over images, for any weight on each. So they are quick to resample.

    Attributes:
        counted: for each figure that is a rate, the images that it is of.
    """

    def __init__(
        self,
        labels: np.ndarray,
        outputs: Outputs,
        classes: list[str],
        positive: str | None,
        grades: Sequence[str] | None,
    ) -> None:
        self.labels, self.answers, everyone = labels, decided(outputs), np.ones(len(labels), bool)
        self.right, probabilities = are_right(outputs, labels), outputs["probabilities"]
        self.counted = {"accuracy": everyone, "balanced_accuracy": everyone}
        self.hits, self.ranks = {"accuracy": self.right}, None
        if labels.ndim == 2:
            own = np.where(labels, probabilities, 1 - probabilities.astype("float64"))
            self.surprise = -np.log(own.clip(_LEAST)).mean(1)
            self.counted["mean_f1"] = labels.sum(1) > 0
            return
        self.surprise = -np.log(probabilities[np.arange(len(labels)), labels].clip(_LEAST))
        self.ranks = grades_of(classes, grades)
        if positive is not None:
            flagged = flagged_among(classes, positive)
            ill, called = flagged[labels], flagged[self.answers]
            self.counted |= {"sensitivity": ill, "specificity": ~ill}
            self.hits |= {"sensitivity": called, "specificity": ~called}

    def __call__(self, weights: np.ndarray) -> dict[str, Any]:
        values = {
            name: weights @ (hits & self.counted[name]) / (weights @ self.counted[name])
            for name, hits in self.hits.items()
        }
        values["log_loss"] = weights @ self.surprise / (total := weights.sum())
        if self.labels.ndim == 2:
            have, said = weights @ self.labels, weights @ self.answers
            both = weights @ (self.labels * self.answers)
            passed = (total - have - said + both) / (total - have)
            values["balanced_accuracy"] = _mean((both / have + passed) / 2)
            return values | {"mean_f1": _mean(2 * both / (have + said))}
        hits, totals = (np.bincount(self.labels, weights * each) for each in (self.right, 1))
        values["balanced_accuracy"] = _mean(hits / totals)
        if self.ranks is not None:  # Quadratic weights make Cohen's kappa a matter of moments.
            truth, answer = self.ranks[self.labels], self.ranks[self.answers]
            by_chance = weights @ (truth**2 + answer**2)
            by_chance -= 2 * (weights @ truth) * (weights @ answer) / total
            values["weighted_kappa"] = 1 - weights @ (truth - answer) ** 2 / by_chance
        return values


def _mean(values: np.ndarray) -> Any:
    """Of those that are defined."""
    return np.nansum(values) / np.isfinite(values).sum()


def _number(value: Any) -> float | None:
    return float(value) if np.isfinite(value) else None


def calibration_bins(
    labels: np.ndarray, probabilities: np.ndarray
) -> list[tuple[float, float, int]]:
    """For each tenth of top probability: its mean, how often the top class was right, the count.

    With several labels an image, each yes or no counts.
    """
    if labels.ndim == 2:
        labels, yes = labels.ravel(), probabilities.ravel()
        probabilities = np.stack([1 - yes, yes], 1)
    said, right = probabilities.max(1), probabilities.argmax(1) == labels
    bins = np.minimum((said * 10).astype(int), 9)
    return [
        (float(said[bins == b].mean()), float(right[bins == b].mean()), int((bins == b).sum()))
        for b in np.unique(bins)
    ]
