"""95% intervals and a paired test, which count a group of related images as one unit."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from scipy.optimize import brentq
from scipy.special import expit, logit
from scipy.stats import binomtest, rankdata

RESAMPLES = 1000
_Z = 1.959964
_FEW_MISTAKES = 10  # Below this, the data's own spread is too sure, and with none it has no width.


def resampled_weights(units: np.ndarray) -> Iterator[np.ndarray]:
    """How often each image occurs in each bootstrap resample of whole units."""
    distinct, unit_of = np.unique(units, return_inverse=True)
    random, count = np.random.default_rng(0), len(distinct)
    for _ in range(RESAMPLES):
        yield np.bincount(random.integers(count, size=count), minlength=count)[unit_of]


def bootstrap(
    figures: Callable[[np.ndarray], dict[str, Any]], units: np.ndarray
) -> dict[str, list[float]]:
    """Of each figure that `figures` gives for a weight on each image, if it is ever defined."""
    with np.errstate(invalid="ignore", divide="ignore"):
        draws = [figures(weights.astype("float64")) for weights in resampled_weights(units)]
    values = {name: np.array([draw[name] for draw in draws]) for name in draws[0]}
    return {
        name: np.nanpercentile(each, [2.5, 97.5]).tolist()
        for name, each in values.items()
        if np.isfinite(each).any()
    }


def wilson(share: float, count: int) -> tuple[float, float]:
    centre, scale = share + _Z**2 / (2 * count), 1 + _Z**2 / count
    spread = _Z * np.sqrt(share * (1 - share) / count + _Z**2 / (4 * count**2))
    return max(0.0, float((centre - spread) / scale)), min(1.0, float((centre + spread) / scale))


def widened(interval: list[float], rate: float, units: np.ndarray) -> list[float]:
    """To Wilson's interval, if there are few mistakes among the images with these `units`."""
    if rate * (1 - rate) * len(units) >= _FEW_MISTAKES and interval[0] < interval[1]:
        return interval
    least, most = wilson(rate, len(np.unique(units)))
    return [min(interval[0], least), max(interval[1], most)]


def auc_interval(has: np.ndarray, scores: np.ndarray, units: np.ndarray) -> list[float]:
    """Of the mean AUC of the columns, [images, classes], each of which has both kinds of image.

    It is DeLong's, summed by unit and taken in log odds. With few mistakes it is widened to the
    score interval of Hanley and McNeil's variance.
    """
    unit_of, influence, aucs, sizes = np.unique(units, return_inverse=True)[1], 0.0, [], []
    for own, score in zip(has.T, scores.T, strict=True):
        below = rankdata(score)  # It becomes the number of the other kind that lie below.
        for kind in (own, ~own):
            below[kind] -= rankdata(score[kind])
        placed = np.where(own, below / (~own).sum(), 1 - below / own.sum())
        aucs.append(placed[own].mean())
        influence += (placed - aucs[-1]) / np.where(own, own.sum(), (~own).sum()) / has.shape[1]
        sizes.append([len(np.unique(units[kind])) for kind in (own, ~own)])
    auc, (m, n) = float(np.mean(aucs)), np.array(sizes).T
    error = np.sqrt(np.square(np.bincount(unit_of, influence)).sum())
    ends = [auc, auc]
    if 0 < auc < 1:
        ends = expit(logit(auc) + np.array([-_Z, _Z]) * error / (auc * (1 - auc))).tolist()
    if auc * (1 - auc) * np.minimum(m, n).sum() >= _FEW_MISTAKES and error:
        return ends

    def excess(true: float) -> float:
        tied = ((m + n) / 2 - 1) * ((1 - true) / (2 - true) + true / (1 + true))
        variance = np.sum(true * (1 - true) * (1 + tied) / (m * n)) / len(m) ** 2
        return float((auc - true) ** 2 - _Z**2 * variance)

    low = brentq(excess, 0, min(auc, 1 - 1e-12)) if auc > 0 else 0.0
    high = brentq(excess, max(auc, 1e-12), 1) if auc < 1 else 1.0
    return [min(ends[0], low), max(ends[1], high)]


def paired_test(differences: np.ndarray, units: np.ndarray) -> dict[str, Any]:
    """The mean of per-image differences in being right, its 95% interval, and a p-value.

    The interval is Bonett and Price's, which adds a unit that is won and one that is lost. The test
    flips the sign of whole units. For units of one image that is McNemar's exact test.
    """
    unit_of = np.unique(units, return_inverse=True)[1]
    totals, sizes = np.bincount(unit_of, differences), np.bincount(unit_of)
    usual = sizes.mean()
    sums, sizes = np.append(totals, [usual, -usual]), np.append(sizes, [usual, usual])
    middle = sums.sum() / sizes.sum()
    spread = _Z * np.sqrt(np.square(sums - middle * sizes).sum()) / sizes.sum()
    totals = totals[totals != 0]
    if np.all(np.abs(totals) == 1):
        p_value = binomtest(int((totals > 0).sum()), len(totals)).pvalue if len(totals) else 1.0
    else:
        random = np.random.default_rng(0)
        flipped = np.array([random.choice([-1, 1], len(totals)) @ totals for _ in range(9999)])
        p_value = (1 + np.sum(np.abs(flipped) >= abs(totals.sum()))) / 10_000
    return {
        "difference": float(differences.mean()),
        "interval": np.clip([middle - spread, middle + spread], -1, 1).tolist(),
        "p_value": float(p_value),
    }
