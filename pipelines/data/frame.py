"""Which part of a picture a model reads, and in what shape: black bars go, and strips stay strips.

Both rules commute with quarter turns. `exports.graph_decode` has them in TensorFlow's operations.
"""

import functools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

BLACK = 20  # Of 255. A camera's black, with its noise, stays below this.
_LEAST_STRIP, _MOST_STRIP = 1.7, 16  # Long side over short. A squarer frame is squashed.
_STEP = 32  # The coarsest stride of a backbone.


class Frame(NamedTuple):
    rows: slice
    columns: slice
    turned: bool  # By a quarter, counter-clockwise, to lie on its long side.

    def of(self, pixels: np.ndarray) -> np.ndarray:
        return np.rot90(pixels[self.rows, self.columns], int(self.turned))


def find_frame(pixels: np.ndarray, trim: bool, oblong: bool) -> Frame:
    box = [slice(0, length) for length in pixels.shape[:2]]
    if trim:
        black = BLACK * (257 if pixels.dtype == np.uint16 else 1)
        peaks = np.fmax.reduce(pixels, (1, 2)), np.fmax.reduce(np.fmax.reduce(pixels, 0), 1)
        if len((lit := [np.flatnonzero(each > black) for each in peaks])[0]):
            box = [slice(int(each[0]), int(each[-1]) + 1) for each in lit]
    return Frame(box[0], box[1], oblong and _stands(pixels[box[0], box[1]]))


def _stands(pixels: np.ndarray) -> bool:
    """A square has no long side, so there the content decides: whether its rows differ the more."""
    height, width, _ = pixels.shape
    if height != width:
        return bool(height > width)
    levels = np.where(np.isfinite(pixels), pixels, 0).sum(-1, "float64")
    return bool(np.square(levels.sum(1)).sum() > np.square(levels.sum(0)).sum())


def has_bars(pictures: Sequence[np.ndarray]) -> bool:
    """Whether most have black margins round a field that they fill, as fundus photos do.

    A small thing on a black ground is not that: its size may be what tells the classes apart.
    """

    def barred(pixels: np.ndarray) -> bool:
        kept = find_frame(pixels, True, False).of(pixels)
        if pixels.dtype != np.uint8 or not 0.4 <= kept.size / pixels.size <= 0.9:
            return False
        spans = np.divide(kept.shape, pixels.shape)[:2].max() >= 0.85
        return bool(spans and (kept[::4, ::4].max(-1) > BLACK).mean() >= 0.7)

    return 2 * sum(map(barred, pictures)) > len(pictures)


def usual_aspect(shapes: Sequence[Sequence[int]]) -> float:
    """Long side over short if three in four are strips, or else 1."""
    aspects = [max(shape[:2]) / min(shape[:2]) for shape in shapes] or [1]
    low, middle = np.quantile(aspects, [0.25, 0.5])
    return round(min(float(middle), _MOST_STRIP), 2) if low >= _LEAST_STRIP else 1.0


@functools.cache
def input_shape(size: int, aspect: float) -> tuple[int, int]:
    """The height and width that have about `size` squared pixels."""
    if aspect == 1:
        return size, size
    steps = range(1, 4 * size // _STEP + 2)

    def misfit(shape: tuple[int, int]) -> float:
        height, width = shape
        return math.hypot(math.log(height * width / size**2), math.log(width / height / aspect))

    return min(((_STEP * h, _STEP * w) for h in steps for w in steps if h < w), key=misfit)
