"""Finds the angle at which a detector gives its lowest score."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.special import logit
from sklearn import config_context
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import ExpSineSquared

GRID = np.arange(-175.0, 181, 5)
MOST_EVALUATIONS, _LEAST_TO_GIVE_UP = 20, 8

# From angles to the scores of the photo with each of them undone.
Scorer = Callable[[np.ndarray], np.ndarray]

# A score's log odds dip at upright, and less deeply at every quarter turn from it.
_KERNEL = (
    0.3 * ExpSineSquared(1, 360) + 0.08 * ExpSineSquared(0.25, 360) + 0.62 * ExpSineSquared(1.3, 90)
)
_USUAL, _SPREAD, _NOISE, _EXPLORATION = 2.2, 2.5, 0.01, 2.0


class Found(NamedTuple):
    angle: float
    score: float
    evaluations: int


def exhaustive(score: Scorer, grid: np.ndarray = GRID) -> Found:
    scores = score(grid)
    return Found(float(grid[scores.argmin()]), float(scores.min()), len(grid))


def bayesian(
    score: Scorer, threshold: float, grid: np.ndarray = GRID, most: int = MOST_EVALUATIONS
) -> Found:
    """Tries 0°, and then the lowest confidence bound of a Gaussian process with a periodic kernel.

    It stops at a score below `threshold`, when no bound is below the best score, or after `most`
    evaluations.
    """
    tried = [int(np.abs(grid).argmin())]
    scores = [float(score(grid[tried])[0])]
    process = GaussianProcessRegressor(_KERNEL, alpha=_NOISE, optimizer=None)
    while scores[-1] >= threshold and len(tried) < min(most, len(grid)):
        odds = (logit(np.clip(scores, 1e-6, 1 - 1e-6)) - _USUAL) / _SPREAD
        with config_context(assume_finite=True, skip_parameter_validation=True):
            process.fit(grid[tried, None], odds)
            mean, deviation = process.predict(grid[:, None], return_std=True)
        bound = mean - _EXPLORATION * deviation
        bound[tried] = np.inf
        if len(tried) >= _LEAST_TO_GIVE_UP and bound.min() > odds.min():
            break
        tried.append(int(bound.argmin()))
        scores.append(float(score(grid[tried[-1:]])[0]))
    return Found(float(grid[tried[int(np.argmin(scores))]]), min(scores), len(tried))
