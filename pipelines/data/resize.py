"""A resize that commutes exactly with quarter turns and mirrors.

It is a separable, antialiased triangle filter, like Pillow's bilinear one. Its weights are integers
computed from integer positions, so they are exactly mirror-symmetric, and the sums over integer
pixels are exact in float64 in any order. One division and one rounding end it.
"""

import functools
from typing import Any

import numpy as np

_BLOCK = 16  # Output rows a product. The weights are a narrow band, so small blocks skip the zeros.
_BAND_VALUES = 300_000  # Between the two passes, so that they stay in the processor's cache.


def filter_weights(outputs: Any, inputs: Any, size: Any, length: Any, span: Any) -> Any:
    """Integer weights, [outputs, inputs], that fit the middle `span` of `length` pixels to `size`.

    `outputs` and `inputs` are int64 pixel indices. Only operators are used, so that NumPy and the
    served TensorFlow graph run this same code.
    """
    distance = abs(
        (2 * inputs[None, :] + 1 - length) * size - (2 * outputs[:, None] + 1 - size) * span
    )
    reach = span + size + abs(span - size)  # Twice the larger: a pixel of the coarser grid.
    height = reach - distance
    return (height + abs(height)) * 128 // reach


@functools.lru_cache(maxsize=256)
def _plan(size: int, length: int, span: int) -> tuple[list[tuple[slice, np.ndarray]], np.ndarray]:
    step = span / size
    blocks = []
    for start in range(0, size, _BLOCK):
        outputs = np.arange(start, min(start + _BLOCK, size), dtype="int64")
        centres = (outputs[[0, -1]] + 0.5 - size / 2) * step + length / 2
        margin = max(step, 1) + 1
        window = slice(max(0, int(centres[0] - margin)), min(length, int(centres[1] + margin) + 1))
        inputs = np.arange(window.start, window.stop, dtype="int64")
        blocks.append(
            (window, filter_weights(outputs, inputs, size, length, span).astype("float64"))
        )
    return blocks, np.concatenate([weights.sum(1) for _, weights in blocks])


def _weighted_sums(
    pixels: np.ndarray, shape: tuple[int, int], disc: bool
) -> tuple[np.ndarray, np.ndarray]:
    """Sums, [rows, bands, columns], and the total weight of each."""
    height, width, bands = pixels.shape
    down, down_totals = _plan(shape[0], height, min(height, width) if disc else height)
    across, across_totals = _plan(shape[1], width, min(height, width) if disc else width)
    # Sums of bytes are exact in float32 too while they stay below 2**24, and twice as fast.
    first = "float32" if pixels.itemsize == 1 and 255 * down_totals.max() < 2**24 else "float64"
    sums = np.empty((shape[0], bands, shape[1]))
    step = max(1, _BAND_VALUES // (_BLOCK * width * bands))
    for block in range(0, len(down), step):
        parts = [
            weights.astype(first) @ pixels[window].astype(first, "C").reshape(-1, width * bands)
            for window, weights in down[block : block + step]
        ]
        rows = np.concatenate(parts).reshape(-1, width, bands).swapaxes(1, 2)
        flat = rows.astype("float64", "C").reshape(-1, width)
        out = sums[block * _BLOCK : (block + step) * _BLOCK].reshape(-1, shape[1])
        for start, (window, weights) in zip(range(0, shape[1], _BLOCK), across, strict=True):
            np.matmul(flat[:, window], weights.T, out=out[:, start : start + _BLOCK])
    return sums, down_totals[:, None, None] * across_totals


def resize(
    pixels: np.ndarray,
    size: int | tuple[int, int],
    disc: bool = False,
    valid: np.ndarray | None = None,
) -> np.ndarray:
    """[height, width, bands] to a square, or to (rows, columns): uint8 from uint8, else float32.

    The whole frame is squashed to fit. For a `disc` it is the middle square instead, so that a
    circle stays a circle. Values that are not `valid` are left out of each average, and an output
    that has none is NaN.
    """
    shape = size if isinstance(size, tuple) else (size, size)
    if valid is None:
        sums, totals = _weighted_sums(pixels, shape, disc)
    else:
        sums = _weighted_sums(np.where(valid, pixels, 0), shape, disc)[0]
        totals = _weighted_sums(valid, shape, disc)[0]
    with np.errstate(invalid="ignore"):
        sums /= totals
    if pixels.dtype == np.uint8 and not (valid is not None and np.isnan(sums).any()):
        return np.rint(sums, out=sums).astype("uint8").swapaxes(1, 2).copy()
    if pixels.dtype == np.uint8:
        np.rint(sums, out=sums)
    return sums.astype("float32").swapaxes(1, 2).copy()
