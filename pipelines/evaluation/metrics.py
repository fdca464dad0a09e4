"""Named numbers from labels and answers, with intervals that respect groups."""

import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy.stats import binomtest
from sklearn import metrics as sk

from ..inference.engine import Outputs

RESAMPLES = 1000
_Z = 1.959964


def summarise(
    labels: np.ndarray,
    outputs: Outputs,
    classes: list[str],
    positive: str | None,
    units: np.ndarray | None = None,
) -> dict[str, Any]:
    """Fractions, with None where a figure is undefined. `units` adds 95% intervals."""
    probabilities, guesses = outputs["probabilities"].astype("float64"), outputs["index"]
    every = np.arange(len(classes))
    precision, recall, f1, support = sk.precision_recall_fscore_support(
        labels, guesses, labels=every, zero_division=np.nan
    )
    aucs = [
        sk.roc_auc_score(labels == c, probabilities[:, c])
        if 0 < support[c] < len(labels)
        else np.nan
        for c in every
    ]
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # An outside set may lack some classes.
        summary: dict[str, Any] = {
            "images": len(labels),
            "accuracy": _number(sk.accuracy_score(labels, guesses)),
            "balanced_accuracy": _number(sk.balanced_accuracy_score(labels, guesses)),
            "auc": _number(np.nanmean(aucs)),
            "log_loss": _number(sk.log_loss(labels, probabilities, labels=every)),
        }
    bins = calibration_bins(labels, probabilities)
    summary["calibration_error"] = sum(n * abs(said - seen) for said, seen, n in bins) / len(labels)
    if "unfamiliar" in outputs:
        summary["unfamiliar_share"] = float(outputs["unfamiliar"].mean())
    if positive is not None:
        summary["positive_class"] = positive
        ill, flagged = (each == classes.index(positive) for each in (labels, guesses))
        rates = sk.recall_score(
            ill, flagged, labels=[True, False], average=None, zero_division=np.nan
        )
        summary["sensitivity"], summary["specificity"] = map(_number, rates)
    if units is not None:
        summary["independent_units"] = len(np.unique(units))
        summary["intervals"] = _intervals(labels, outputs, units, summary, classes)
    figures = {"precision": precision, "recall": recall, "f1": f1, "auc": aucs}
    summary["per_class"] = {
        name: {
            **{key: _number(values[c]) for key, values in figures.items()},
            "images": int(support[c]),
        }
        for c, name in enumerate(classes)
    }
    summary["confusion_matrix"] = sk.confusion_matrix(labels, guesses, labels=every).tolist()
    return summary


def _number(value: Any) -> float | None:
    return float(value) if np.isfinite(value) else None


def calibration_bins(
    labels: np.ndarray, probabilities: np.ndarray
) -> list[tuple[float, float, int]]:
    """For each tenth of top probability: its mean, how often the top class was right, the count."""
    said, right = probabilities.max(1), probabilities.argmax(1) == labels
    bins = np.minimum((said * 10).astype(int), 9)
    return [
        (float(said[bins == b].mean()), float(right[bins == b].mean()), int((bins == b).sum()))
        for b in np.unique(bins)
    ]


def resampled_weights(units: np.ndarray) -> Iterator[np.ndarray]:
    """How often each image occurs in each bootstrap resample of whole units."""
    distinct, unit_of = np.unique(units, return_inverse=True)
    random, count = np.random.default_rng(0), len(distinct)
    for _ in range(RESAMPLES):
        yield np.bincount(random.integers(count, size=count), minlength=count)[unit_of]


def wilson(share: float, count: int) -> tuple[float, float]:
    centre, scale = share + _Z**2 / (2 * count), 1 + _Z**2 / count
    spread = _Z * np.sqrt(share * (1 - share) / count + _Z**2 / (4 * count**2))
    return max(0.0, float((centre - spread) / scale)), min(1.0, float((centre + spread) / scale))


def _intervals(
    labels: np.ndarray,
    outputs: Outputs,
    units: np.ndarray,
    summary: dict[str, Any],
    classes: list[str],
) -> dict[str, list[float]]:
    right = outputs["index"] == labels
    surprise = -np.log(outputs["probabilities"][np.arange(len(labels)), labels].clip(1e-15))
    score_ranks = np.unique(outputs["probabilities"][:, -1], return_inverse=True)[1]
    rates = {
        "accuracy": np.ones(len(labels), bool),
        "balanced_accuracy": np.ones(len(labels), bool),
    }
    hits_of = dict.fromkeys(rates, right)
    if "positive_class" in summary:
        positive = classes.index(summary["positive_class"])
        hits_of |= {"sensitivity": right, "specificity": outputs["index"] != positive}
        rates["sensitivity"] = labels == positive
        rates["specificity"] = ~rates["sensitivity"]

    def figures(weights: np.ndarray) -> dict[str, float]:
        values = {
            name: (weights @ (hits_of[name] & among)) / (weights @ among)
            for name, among in rates.items()
        }
        hits, totals = np.bincount(labels, weights * right), np.bincount(labels, weights)
        values["balanced_accuracy"] = (hits[totals > 0] / totals[totals > 0]).mean()
        values["log_loss"] = weights @ surprise / weights.sum()
        if len(classes) == 2:
            # The AUC as a weighted rank sum; scikit-learn's is too slow to repeat.
            low, high = (np.bincount(score_ranks, weights * (labels == c)) for c in (0, 1))
            values["auc"] = high @ (low.cumsum() - low / 2) / (low.sum() * high.sum())
        return values

    with np.errstate(invalid="ignore"):
        draws = [figures(weights.astype("float64")) for weights in resampled_weights(units)]
    intervals = {}
    for name in (name for name in draws[0] if summary[name] is not None):
        low, high = np.nanpercentile([draw[name] for draw in draws], [2.5, 97.5])
        if name in rates:
            # With few mistakes the bootstrap is too sure, and with none it has no width at all.
            least, most = wilson(summary[name], len(np.unique(units[rates[name]])))
            few = summary[name] * (1 - summary[name]) * rates[name].sum() < 10
            low, high = (min(low, least), max(high, most)) if few else (low, high)
        if low < high:  # An AUC of 1 in every resample says nothing of its uncertainty.
            intervals[name] = [float(low), float(high)]
    return intervals


def paired_test(differences: np.ndarray, units: np.ndarray) -> dict[str, Any]:
    """The mean of per-image differences in being right, its 95% interval, and a p-value.

    The test flips the sign of whole units. For units of one image that is McNemar's exact test.
    """
    draws = [weights @ differences / weights.sum() for weights in resampled_weights(units)]
    totals = np.bincount(units, differences)
    totals = totals[totals != 0]
    if np.all(np.abs(totals) == 1):
        p_value = binomtest(int((totals > 0).sum()), len(totals)).pvalue if len(totals) else 1.0
    else:
        random = np.random.default_rng(0)
        flipped = np.array([random.choice([-1, 1], len(totals)) @ totals for _ in range(9999)])
        p_value = (1 + np.sum(np.abs(flipped) >= abs(totals.sum()))) / 10_000
    return {
        "difference": float(differences.mean()),
        "interval": np.percentile(draws, [2.5, 97.5]).tolist(),
        "p_value": float(p_value),
    }
