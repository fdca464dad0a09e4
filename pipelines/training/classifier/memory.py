"""The memory of flawless cells that `Novelty` measures against, and each image's held-out score."""

from functools import partial
from typing import Any

import numpy as np

from ...backend import tf, traced
from .model import FOLDS
from .rung import Rung

from keras_recnn.models import Novelty

_CANDIDATE_CELLS, _CANDIDATE_VIEWS = 30_000, 256  # For each fold.
_UNSEEN_FLAWS, _UNSEEN_DEVIATIONS = 8, 3


class Memory:
    """For each fold, cells of its normal images that lie far apart.

    A camera's light falls from one side. So if an answer takes every exact turn, one of which is
    as it was shot, only such views are remembered, and the memory has a quarter as much to cover.

    Args:
        views: how many an answer takes.
        size: cells a fold.
    """

    def __init__(self, rung: Rung, views: int, size: int) -> None:
        self.rung, pose, cached = rung, rung.engine.model.pose, rung.as_shot[: rung.views]
        turns, random = 4 if pose.square else 2, np.random.default_rng(0)
        covered = cached.any(0).all() and views % turns == 0
        as_shot = covered and pose.field == "full" and not pose.mirror
        wanted = (cached | (not as_shot)) & (rung.labels == rung.normal)
        self.folds = []
        for fold in range(FOLDS):
            rows = random.permutation(np.flatnonzero(wanted & (rung.folds == fold)))
            flat = np.zeros((1, rung.engine.model.head.channels))  # If it has no such image.
            if len(rows):
                cells = rung.cells(*rung.features.get(rows[:_CANDIDATE_VIEWS], "fine")).numpy()
                flat = cells.reshape(-1, cells.shape[-1])
            candidates = flat[random.permutation(len(flat))[:_CANDIDATE_CELLS]].astype("float32")
            self.folds.append(farthest_first(candidates, size))

    def held_out(self, views: np.ndarray) -> np.ndarray:
        """Each image's novelty against the other folds: the least among these views."""
        rung, scores = self.rung, np.zeros(len(self.rung.labels))
        spec = tf.TensorSpec((None, *rung.cell_shape))
        for fold in np.unique(rung.folds).tolist():
            others = np.concatenate(self.folds[:fold] + self.folds[fold + 1 :])
            graph = traced(partial(_novelty, others), spec)
            images = np.flatnonzero(rung.folds == fold)
            each = rung.over_views(lambda _, cells, of=graph: of(cells).numpy(), views, images)
            scores[images] = each.min(0)
        return scores


def _novelty(memory: np.ndarray, cells: Any) -> Any:
    """One image at a time, whose distances to the memory then stay in the processor's cache."""

    def of_one(image: Any) -> Any:
        return tf.reduce_sum(Novelty.against(image[None], memory))

    return tf.map_fn(of_one, cells, parallel_iterations=1, fn_output_signature=tf.float32)


def with_unseen_flaws(
    parts: np.ndarray, labels: np.ndarray, weights: np.ndarray, normal: int, seen: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Adds made-up flaws to what `fit_stack` takes. Only the last part, the novelty, notices them.

    They stand for the kinds that training has not seen, and count as much as a few of the `seen`
    flawed images. So the novelty always keeps a say, and a few real flaws cannot outvote it.
    """
    good, flaws = labels == normal, np.delete(np.arange(parts.shape[1]), normal)
    made = parts[good]
    made[:, normal, -1] -= _UNSEEN_DEVIATIONS * (made[:, normal, -1].std() or 1)
    share = _UNSEEN_FLAWS / (_UNSEEN_FLAWS + seen)
    return (
        np.concatenate([parts, made]),
        np.concatenate([labels, np.resize(flaws, len(made))]),
        np.concatenate(
            [weights * np.where(good, 1, 1 - share), weights[good] * share * len(flaws)]
        ),
    )


def farthest_first(points: np.ndarray, count: int) -> np.ndarray:
    """Some of the points, each about the farthest from all that were chosen before it.

    They are chosen 64 a round, among the farthest thousand, which is many times as fast.
    """
    squares, gaps = np.square(points).sum(1), np.full(len(points), np.inf, "float32")
    chosen = new = [0]
    while len(chosen) < min(count, len(points)):
        gaps = np.minimum(gaps, (squares[new] - 2 * points @ points[new].T).min(1) + squares)
        best = np.argsort(-gaps, kind="stable")[:1000]
        apart = squares[best, None] + squares[best] - 2 * points[best] @ points[best].T
        left, new = gaps[best], []
        for _ in range(min(64, count - len(chosen))):
            new.append(best[pick := left.argmax()])
            left = np.minimum(left, apart[pick])
        chosen = chosen + new
    return points[chosen]
