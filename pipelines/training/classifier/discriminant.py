"""Shrunken linear discriminants of embeddings, in closed form and in memory that does not grow.

They give the linear classifiers that training starts from, and the familiarity score.
"""

import functools
import itertools
import operator
from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np
from scipy.linalg import cho_solve, cholesky, solve_triangular
from scipy.linalg.blas import ssyrk

from ...data.dataset import ticks

# Wider embeddings, from many bands, are treated as independent blocks of at most this size.
_BLOCK = 4096
FORMS = 3
_FLUSH_ROWS = 512
# Up to this many rows a channel, the rows are quicker to solve by than their products. A narrow
# embedding is quick either way, and its products give an exact sketch.
_FEW_ROWS, _NARROW = 0.8, 512


class Rows(NamedTuple):
    embeddings: np.ndarray
    labels: np.ndarray  # In either form of `Dataset.labels`.
    folds: np.ndarray | int = 0
    # Which count towards their class's mean. The others only show how far a class can stray.
    typical: np.ndarray | bool = True


class Discriminant(NamedTuple):
    """In the space where the scatter within classes is white."""

    mean: np.ndarray  # [channels]
    kernel: np.ndarray  # [channels, classes]: gives the product with each class's mean there.
    products: np.ndarray  # [classes, classes]: of those means with each other.
    shares: np.ndarray  # [classes]: of the rows.
    sketch: np.ndarray  # [channels, any]: a random projection that keeps lengths there.
    deviation: np.ndarray  # [channels]

    @property
    def squares(self) -> np.ndarray:
        return np.diag(self.products)

    def logits(self, embeddings: np.ndarray) -> np.ndarray:
        """With all classes equally likely."""
        return np.asarray((embeddings - self.mean) @ self.kernel - self.squares / 2)

    def forms(self) -> tuple[np.ndarray, np.ndarray]:
        """`FORMS` ways to logits from embeddings less the mean: [channels, classes, FORMS], biases.

        The first is `logits`. The second takes only the direction of each class's mean, since a
        mean of few images seems much farther out than it is. The third takes only the line along
        which the means differ most, so that grades of one thing learn from each other's images.
        """
        lengths, roots = np.sqrt(self.squares + 1e-6), np.sqrt(self.shares)
        spreads, axes = np.linalg.eigh(roots[:, None] * self.products * roots)
        line = (roots * axes[:, -1] / np.sqrt(max(spreads[-1], 1e-6))).astype("float32")
        places = self.products @ line
        kernels = self.kernel, self.kernel / lengths, np.outer(self.kernel @ line, places)
        return np.stack(kernels, -1), np.stack(
            [-self.squares / 2, 0 * places, -(places**2) / 2], -1
        )


def discriminants(
    read: Callable[[], Iterable[Rows]],
    classes: int,
    channels: int,
    ridge: float,
    folds: int = 1,
    sketch_size: int = 0,
) -> list[Discriminant]:
    """If there are several folds, one that leaves out each. Then one of all the rows.

    Args:
        ridge: is added to the scatter of the standardised channels.
        sketch_size: of the first discriminant's sketch.
    """
    is_whole = sketch_size == channels
    probes = np.eye(channels, dtype="float32") if is_whole else _signs(channels, sketch_size, 0)
    edges, blocks = np.linspace(0, channels, -(-channels // _BLOCK) + 1).astype(int), []
    for start, stop in itertools.pairwise(edges):
        moments = _Moments(classes, stop - start, folds)
        for rows in read():
            moments.add(rows._replace(embeddings=rows.embeddings[:, start:stop]))
        kept = [np.arange(folds) != fold for fold in range(folds + 1) if folds > 1 or fold]
        sizes = [sketch_size] + [0] * folds
        blocks.append(
            [
                moments.solve(k, ridge, probes[start:stop, :n])
                for k, n in zip(kept, sizes, strict=False)
            ]
        )
    return [_joined(parts) for parts in zip(*blocks, strict=True)]


def _joined(blocks: tuple[Discriminant, ...]) -> Discriminant:
    whole = Discriminant(*map(np.concatenate, zip(*blocks, strict=True)))
    products = np.sum([block.products for block in blocks], 0)
    return whole._replace(products=products, shares=blocks[0].shares)


class _Moments:
    """Each fold's products, and its counts and sums by class, of all rows and of the typical.

    While there are fewer rows than channels, the rows stand in for their products. One more class
    has the rows with several labels, which overlap, so that their scatter is about the one mean.
    """

    def __init__(self, classes: int, channels: int, folds: int) -> None:
        self.counts = np.zeros((folds, 2, classes + 1))
        self.sums = np.zeros((folds, 2, classes + 1, channels))
        self.grams: list[np.ndarray] = []
        self.waiting: list[list[Rows]] = [[] for _ in range(folds)]
        self.origin, self.homes = np.zeros(0), slice(-1)  # The classes that share out the rows.

    def add(self, rows: Rows) -> None:
        # Products are taken about a point near the mean, where float32 does not cancel.
        if not len(self.origin):
            self.origin = rows.embeddings.mean(0)
        shifted = (rows.embeddings - self.origin).astype("float32")
        classes, overlap = self.counts.shape[-1] - 1, rows.labels.ndim == 2
        by_class = np.vstack([ticks(rows.labels, classes).T, np.full(len(shifted), overlap)])
        self.homes = slice(-1, None) if overlap else slice(-1)
        homes = np.full(len(shifted), classes) if overlap else rows.labels
        for fold, waiting in enumerate(self.waiting):
            own = np.broadcast_to(rows.folds == fold, len(shifted))
            counted = np.stack([by_class, by_class & rows.typical])[..., own].astype("float32")
            waiting.append(Rows(shifted[own], homes[own]))
            self.counts[fold] += counted.sum(-1)
            self.sums[fold] += counted @ waiting[-1].embeddings
        channels = len(self.origin)
        if not self.grams and (
            channels <= _NARROW or self.counts[:, 0, self.homes].sum() > _FEW_ROWS * channels
        ):
            self.grams = [np.zeros((channels, channels), "float32", "F") for _ in self.waiting]
        self._flush(_FLUSH_ROWS)

    def _flush(self, least: int) -> None:
        for gram, waiting in zip(self.grams, self.waiting, strict=False):
            if sum(len(each.labels) for each in waiting) >= least:
                _add_products(gram, np.concatenate([each.embeddings for each in waiting]), 1)
                waiting.clear()

    def solve(self, kept: np.ndarray, ridge: float, probes: np.ndarray) -> Discriminant:
        """The scatter is taken about each class's typical mean."""
        self._flush(1)
        counts, sums = self.counts[kept].sum(0)[..., None], self.sums[kept].sum(0)
        (overall, typical), homes = sums / counts.clip(1), self.homes
        total = max(1, counts[0, homes].sum())
        mean, grams = sums[0, homes].sum(0) / total, list(itertools.compress(self.grams, kept))
        waiting = list(itertools.chain(*itertools.compress(self.waiting, kept)))
        squares = sum(map(np.diag, grams)) + sum(np.square(w.embeddings).sum(0) for w in waiting)
        deviation = np.sqrt(np.maximum(squares / total - mean**2, 0))
        deviation += 1e-2 * deviation.mean() + 1e-6  # A dead channel must not become a loud one.
        centred, floor = (typical[:-1] - mean).T.astype("float32"), ridge * total * deviation**2
        if grams:
            scatter = functools.reduce(operator.iadd, grams[1:], grams[0].copy("F"))
            _add_products(scatter, (overall * np.sqrt(counts[0]))[homes], -1)
            _add_products(scatter, ((overall - typical) * np.sqrt(counts[0]))[homes], 1)
            kernel, sketch = _solve_scatter(scatter, floor, centred, probes)
        else:
            strays = [each.embeddings - typical.astype("float32")[each.labels] for each in waiting]
            kernel, sketch = _solve_rows(np.concatenate(strays), floor, centred, probes)
        kernel, sketch = kernel * np.float32(total), sketch * np.float32(total**0.5)
        products, shares = centred.T @ kernel, counts[0, :-1, 0] / total
        return Discriminant(mean + self.origin, kernel, products, shares, sketch, deviation)


def _solve_scatter(
    scatter: np.ndarray, floor: np.ndarray, targets: np.ndarray, probes: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """With `floor` on its diagonal: its inverse times `targets`, and a sketch of that inverse."""
    scatter[np.diag_indices(len(scatter))] += floor
    factor = cholesky(scatter, lower=True, overwrite_a=True, check_finite=False)
    return (
        cho_solve((factor, True), targets, check_finite=False),
        solve_triangular(factor, probes, 1, True, check_finite=False),
    )


def _solve_rows(
    rows: np.ndarray, floor: np.ndarray, targets: np.ndarray, probes: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The same for the scatter of a few rows, by Woodbury's identity."""
    scale = (floor**-0.5).astype("float32")[:, None]
    rows *= scale.T
    # Probes whose covariance is the scatter come out with its inverse as theirs.
    probes = probes + rows.T @ _signs(len(rows), probes.shape[1], seed=1)
    both = np.concatenate([targets * scale, probes], 1)
    factor = cholesky(rows @ rows.T + np.eye(len(rows), dtype="f"), lower=True, check_finite=False)
    solved = scale * (both - rows.T @ cho_solve((factor, True), rows @ both, check_finite=False))
    return solved[:, : targets.shape[1]], solved[:, targets.shape[1] :]


def _signs(rows: int, columns: int, seed: int) -> np.ndarray:
    """A random projection that keeps lengths."""
    sizes = np.array([-1, 1], "float32") / max(1, columns) ** 0.5
    return np.random.default_rng(seed).choice(sizes, (rows, columns))


def _add_products(gram: np.ndarray, rows: np.ndarray, sign: float) -> None:
    ssyrk(sign, rows.astype("float32", copy=False).T, 1.0, gram, lower=True, overwrite_c=True)
