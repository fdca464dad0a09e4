"""Class means and shared scatter of embeddings, gathered in memory that does not grow.

They give the closed-form classifier that `fast` starts from, and the familiarity score.
"""

import functools
import itertools

import numpy as np
import scipy.linalg

# Wider embeddings, from many bands, are treated as independent blocks of at most this size.
_BLOCK = 4096
_FLUSH_ROWS = 1024


class Moments:
    def __init__(self, classes: int, channels: int) -> None:
        self.counts, self.sums = np.zeros(classes), np.zeros((classes, channels))
        edges = np.linspace(0, channels, -(-channels // _BLOCK) + 1).astype(int)
        self.blocks = [slice(*pair) for pair in itertools.pairwise(edges)]
        self._grams = [np.zeros((b.stop - b.start,) * 2, "float32", "F") for b in self.blocks]
        self._waiting: list[np.ndarray] = []
        self._origin: np.ndarray | None = None

    def add(self, embeddings: np.ndarray, labels: np.ndarray) -> None:
        # Products are taken about a point near the mean, where float32 does not cancel.
        if self._origin is None:
            self._origin = embeddings.mean(0)
        shifted = (embeddings - self._origin).astype("float32")
        np.add.at(self.counts, labels, 1)
        for label in np.unique(labels):
            self.sums[label] += shifted[labels == label].sum(0)
        self._waiting.append(shifted)
        if sum(map(len, self._waiting)) >= _FLUSH_ROWS:
            self._flush()

    def _flush(self) -> None:
        if self._waiting:
            self._update(np.concatenate(self._waiting), 1.0)
            self._waiting.clear()

    def _update(self, rows: np.ndarray, sign: float) -> None:
        for block, gram in zip(self.blocks, self._grams, strict=True):
            scipy.linalg.blas.ssyrk(sign, rows[:, block].T, 1.0, gram, lower=True, overwrite_c=True)

    def solve(self, ridge: float) -> "Whitening":
        """Ends the gathering. `ridge` is added to the scatter of the standardised channels."""
        self._flush()
        total = self.counts.sum()
        mean = self.sums.sum(0) / total
        variance = np.concatenate([np.diag(gram) for gram in self._grams]) / total - mean**2
        deviation = np.sqrt(np.maximum(variance, 0))
        deviation += 1e-2 * deviation.mean() + 1e-6  # A dead channel must not become a loud one.
        self._update((self.sums / np.sqrt(self.counts)[:, None]).astype("float32"), -1.0)
        factors = []
        for block, scatter in zip(self.blocks, self._grams, strict=True):
            gain = (1 / (deviation[block] * np.sqrt(total))).astype("float32")
            scatter *= gain
            scatter *= gain[:, None]
            scatter[np.diag_indices(len(scatter))] += ridge
            factors.append(scipy.linalg.cholesky(scatter, True, True, check_finite=False))
        class_means = (self.sums / self.counts[:, None] - mean) / deviation
        return Whitening(mean + self._origin, deviation, class_means, self.blocks, factors)


class Whitening:
    """The map from standardised embeddings to a space where the scatter within classes is white."""

    def __init__(
        self,
        mean: np.ndarray,
        deviation: np.ndarray,
        class_means: np.ndarray,
        blocks: list[slice],
        factors: list[np.ndarray],
    ) -> None:
        self.mean, self.deviation, self.class_means = mean, deviation, class_means
        self._parts = list(zip(blocks, factors, strict=True))

    def _solve(self, columns: np.ndarray, transpose: bool) -> np.ndarray:
        solve = functools.partial(
            scipy.linalg.solve_triangular, trans=int(transpose), lower=True, check_finite=False
        )
        return np.concatenate(
            [solve(factor, columns[b].astype("float32")) for b, factor in self._parts]
        )

    def discriminant(self) -> tuple[np.ndarray, np.ndarray]:
        """The kernel and bias of linear discriminant analysis, with all classes equally likely."""
        kernel = self._solve(self._solve(self.class_means.T, False), True)
        bias = -0.5 * np.sum(kernel * self.class_means.T, 0)
        return kernel - kernel.mean(1, keepdims=True), bias - bias.mean()

    def geometry(self, sketch_size: int) -> list[np.ndarray]:
        """The centre, sketch, directions and class lengths of `keras_recnn.layers.Familiarity`."""
        white_means = self._solve(self.class_means.T, False)
        lengths = np.linalg.norm(white_means, axis=0) + 1e-6
        channels = len(self.mean)
        if sketch_size == channels:
            probes = np.eye(channels)
        else:
            probes = (
                np.random.default_rng(0).choice([-1, 1], (channels, sketch_size)) / sketch_size**0.5
            )
        sketch, directions = (
            self._solve(each, True) / self.deviation[:, None]
            for each in (probes, white_means / lengths)
        )
        return [self.mean, sketch, directions, lengths]
