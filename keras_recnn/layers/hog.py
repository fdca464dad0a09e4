import keras
import numpy as np
from keras import ops

from ..base import Shape, Tensor, register

_CELL, _BINS = 8, 9


@register
class HistogramOfGradients(keras.Layer):
    """HoG (Dalal and Triggs 2005): nine unsigned directions, 8-pixel cells, L2-Hys blocks of 2×2.

    Shapes: [batch, size, size, bands] to [batch, size / 8 − 1, size / 8 − 1, 36]. Compute it in
    float32.
    """

    def call(self, images: Tensor) -> Tensor:
        grey = ops.mean(images, -1, keepdims=True)
        grey = ops.pad(grey, ((0, 0), (1, 1), (1, 1), (0, 0)), "reflect")
        across, down = (
            grey[:, 1:-1, 2:] - grey[:, 1:-1, :-2],
            grey[:, 2:, 1:-1] - grey[:, :-2, 1:-1],
        )
        place = ops.arctan2(down, across) * (_BINS / np.pi)
        distance = ops.abs(
            ops.mod(place - np.arange(_BINS, dtype="float32") + _BINS / 2, _BINS) - _BINS / 2
        )
        votes = ops.relu(1 - distance) * ops.sqrt(across * across + down * down)
        cells = ops.average_pool(votes, _CELL, data_format="channels_last")
        corners = (slice(None, -1), slice(1, None))
        blocks = ops.concatenate([cells[:, y, x] for y in corners for x in corners], -1)
        return _unit(ops.minimum(_unit(blocks), 0.2))

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return (input_shape[0], *(side // _CELL - 1 for side in input_shape[1:3]), 4 * _BINS)


def _unit(blocks: Tensor) -> Tensor:
    return blocks * ops.rsqrt(ops.sum(blocks * blocks, -1, keepdims=True) + 1e-3)
