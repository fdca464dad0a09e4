"""Operating points: thresholds for a sensitivity or a specificity, from held-out scores."""

import math
from typing import NamedTuple

import numpy as np
from scipy.special import expit, logit

from .. import storage
from ..errors import UserError
from ..runs.folder import RunFolder


class HeldOut(NamedTuple):
    """Answers for images that the answering model was not fitted to, and that are not the test."""

    probabilities: np.ndarray
    labels: np.ndarray

    def save(self, run: RunFolder) -> None:
        with storage.atomic(run.held_out_file) as partial:
            np.savez(partial, probabilities=self.probabilities, labels=self.labels)

    @classmethod
    def load(cls, run: RunFolder) -> "HeldOut":
        with storage.reading(run.held_out_file), np.load(run.held_out_file) as file:
            return cls(file["probabilities"], file["labels"])


class Point(NamedTuple):
    threshold: float
    promised: float  # Less than was wanted if the images are too few.


def threshold_for(sensitivity: float, positives: np.ndarray, negatives: np.ndarray) -> float:
    """A threshold on these probabilities at which new positives are caught at this rate or more.

    A new positive falls below the k-th lowest of n seen with probability k / (n + 1). Where even
    k = 1 is too many, the lowest is used. The threshold then goes halfway down, in log odds, to the
    next negative, which costs no false alarm that was seen.
    """
    misses = max(1, math.floor((1 - sensitivity) * (len(positives) + 1) + 1e-9))
    highest = np.sort(positives)[misses - 1]
    below = negatives[negatives < highest]
    ends = np.clip(
        np.array([highest, below.max() if below.size else highest], float), 1e-30, 1 - 1e-6
    )
    return float(expit(logit(ends).mean() - 1e-3))


def find_point(
    held: HeldOut, flagged: np.ndarray, figure: str, wanted: float, has_normal: bool = False
) -> Point:
    """On the probability of the `flagged` classes, for a `wanted` sensitivity or specificity."""
    sought = flagged == (figure == "sensitivity")
    scores, among = held.probabilities[:, sought].sum(1, "float64"), sought[held.labels]
    # The flaws that were seen say nothing of how faint those of other kinds are.
    others = scores[:0] if has_normal and figure == "specificity" else scores[~among]
    promised = promise(int(among.sum()), figure, wanted)
    threshold = threshold_for(wanted, scores[among], others)
    return Point(threshold if figure == "sensitivity" else 1 - threshold, promised)


def label_points(held: HeldOut, figure: str, wanted: float) -> list[Point]:
    """One for each label, where an image may have several."""
    return [
        find_point(HeldOut(np.stack([1 - own, own], 1), has), np.arange(2) > 0, figure, wanted)
        for own, has in zip(held.probabilities.T.astype("float64"), held.labels.T, strict=True)
    ]


def promise(count: int, figure: str, wanted: float) -> float:
    """What a threshold that is set on this many images gives on new ones, on average."""
    if not count:
        kind = "positive" if figure == "sensitivity" else "negative"
        raise UserError(f"--{figure} is set on {kind} images that are held out, but there is none.")
    return min(wanted, count / (count + 1))


def shortfall(figure: str, promised: float, wanted: float) -> list[str]:
    """A note, if there is one to make."""
    if promised >= wanted:
        return []
    kind = "positive" if figure == "sensitivity" else "negative"
    return [
        f"With {promised / (1 - promised):.0f} {kind} images to set it on, the operating point can "
        f"promise a {figure} of {promised:.0%}, not {wanted:.0%}; add images."
    ]
