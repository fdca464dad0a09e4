"""How far a photo is turned, from the directions of its edges."""

from typing import Any

import numpy as np
from keras import ops

from .. import geometry
from ..base import Layer, Shape, Tensor, check_map, child_policy, register
from .transformer import Linear

_SAMPLES = 56  # A side of the grid on which edges are measured.
# Deviations, as shares of the side: of the gradient, and of the two windows that it is gathered in.
_GRADIENT, _WINDOWS = 1 / 126, (1.5 / 126, 4 / 126)
_WIDTH_DEGREES = 2.5
_WIDTH = 24  # Channels of `EdgeVotes`.
_CELL, _BINS = 8, 9  # Of HoG.


@register
class EdgeDirections(Layer):
    """For each direction, how much straight edge in the disc runs that way, and where it lies.

    Turning the image shifts the result round the circle. It tells a tilt to about a degree, but
    little of which side is up. It has no weights.

    Each of two window sizes and two demands on straightness gives five numbers: the amount, two
    second moments, and the mean position across and along the edge.

    Shapes: [batch, size, size, bands], 0 to 255, to [batch, bins, 20]. Always float32.
    """

    def __init__(self, bins: int = 180, **kwargs: Any) -> None:
        super().__init__(**{**kwargs, "dtype": "float32"})
        self.bins = bins

    def build(self, input_shape: Shape) -> None:
        check_map(self, input_shape)
        size = input_shape[1]
        pixels, samples = geometry.offsets(1, size)[0], geometry.offsets(1, _SAMPLES)[0]

        def gaussian(at: np.ndarray, share: float) -> np.ndarray:
            distance = (pixels - at[:, None]) / (share * size)
            weights = np.exp(-0.5 * distance**2) * (np.abs(distance) < 4)
            return (weights / weights.sum(1, keepdims=True)).astype("float32")

        self.blur = gaussian(pixels, _GRADIENT)
        self.slope = self.blur * (pixels - pixels[:, None]) / np.float32(_GRADIENT**2 * size * 126)
        self.windows = [gaussian(samples * size / _SAMPLES, share) for share in _WINDOWS]
        # Short of the rim, which is an edge itself.
        self.inside = (np.hypot(pixels, pixels[:, None]) < size * 0.46).astype("float32")
        x, y = (
            np.stack(geometry.offsets(_SAMPLES, _SAMPLES))
            * np.array([[2], [-2]], "float32")
            / _SAMPLES
        )
        self.kept = np.flatnonzero(x * x + y * y < 0.9)
        self.moments = np.stack([np.ones_like(x), x, y, x * x, x * y, y * y], -1)[self.kept]
        half = np.deg2rad(geometry.circle(self.bins)[: self.bins // 2])
        self.doubled = np.stack([np.cos(2 * half), -np.sin(2 * half)], -1)
        self.cos, self.sin = np.cos(half)[:, None], np.sin(half)[:, None]

    def call(self, images: Tensor) -> Tensor:
        grey = ops.mean(images, -1)
        across = _filtered(grey, self.blur, self.slope)
        down = _filtered(grey, self.slope, self.blur)
        # Between counting edges and weighing them by their squared contrast.
        weight = ops.multiply(self.inside, ops.rsqrt(across * across + down * down + 4))
        parts = (across * across - down * down, 2 * across * down, across * across + down * down)
        tensor = ops.stack([part * weight for part in parts], 1)
        half = ops.concatenate([self._gather(tensor, window) for window in self.windows], 2)
        # Half a turn on, the same edges lie on the opposite side.
        both = ops.concatenate([half, half * ops.array([1.0, 1, 1, -1, -1])], 1)
        return ops.reshape(both, (-1, self.bins, 20))

    def _gather(self, tensor: Tensor, window: np.ndarray) -> Tensor:
        local = ops.reshape(_filtered(tensor, window, window), (-1, 3, _SAMPLES**2))
        local = ops.take(local, self.kept, axis=2)
        length = ops.sqrt(ops.sum(ops.square(local[:, :2]), 1, keepdims=True) + 1e-8)
        energy, limit = local[:, 2], float(np.cos(np.deg2rad(2 * _WIDTH_DEGREES), dtype="float32"))
        moments, cos, sin = map(ops.convert_to_tensor, (self.moments, self.cos, self.sin))
        straight, strong = length[:, 0] / (energy + 1e-3), energy / (energy + 3)
        near = ops.relu(ops.matmul(self.doubled, local[:, :2] / length) - limit)
        values = [(strong * straight**power)[..., None] * moments for power in (4, 32)]
        sums = ops.matmul(near, ops.concatenate(values, -1)) / (1 - limit)
        amount, x, y, xx, xy, yy = ops.unstack(ops.reshape(sums, (-1, self.bins // 2, 2, 6)), 6, 3)
        share = 1 / (amount + 1)
        return ops.stack(
            [
                ops.log(amount + 1),
                3 * share * (xx * cos * cos + 2 * xy * cos * sin + yy * sin * sin),
                3 * share * (xx * sin * sin - 2 * xy * cos * sin + yy * cos * cos),
                2 * share * (x * cos + y * sin),
                2 * share * (y * cos - x * sin),
            ],
            -1,
        )

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return (input_shape[0], self.bins, 20)


def _filtered(planes: Tensor, down: np.ndarray, across: np.ndarray) -> Tensor:
    return ops.matmul(down, ops.matmul(planes, across.T))


@register
class EdgeVotes(Layer):
    """How far a photo is turned, from its `EdgeDirections`: three convolutions round the circle.

    The second also sees the edges at right angles.

    Shapes: [batch, bins, channels] to logits, [batch, bins].
    """

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.first = Linear(_WIDTH, name="first", **child_policy(self))
        self.second = Linear(_WIDTH, name="second", **child_policy(self))
        self.last = Linear(1, use_bias=False, name="last", **child_policy(self))

    def build(self, input_shape: Shape) -> None:
        _, bins, channels = input_shape
        wide = np.array([-3, 0, 3])
        self.steps = ([-2, -1, 0, 1, 2], [*wide, *(wide + bins // 4)], [-4, -2, -1, 0, 1, 2, 4])
        for layer, steps in zip((self.first, self.second, self.last), self.steps, strict=True):
            layer.build((None, len(steps) * (channels if layer is self.first else _WIDTH)))

    def call(self, x: Tensor) -> Tensor:
        for layer, steps in zip((self.first, self.second, self.last), self.steps, strict=True):
            _, bins, channels = x.shape
            near = ops.take(x, (np.arange(bins)[:, None] + steps).ravel() % bins, axis=1)
            x = layer(ops.reshape(near, (-1, bins, len(steps) * channels)))
            x = x if layer is self.last else ops.relu(x)
        return 2 * x[..., 0]

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return input_shape[:2]


@register
class HistogramOfGradients(Layer):
    """HoG (Dalal and Triggs 2005): nine unsigned directions, 8-pixel cells, L2-Hys blocks of 2×2.

    Shapes: [batch, size, size, bands] to [batch, size / 8 − 1, size / 8 − 1, 36]. Compute it in
    float32.
    """

    def call(self, images: Tensor) -> Tensor:
        grey = ops.mean(images, -1, keepdims=True)
        grey = ops.pad(grey, ((0, 0), (1, 1), (1, 1), (0, 0)), "reflect")
        across = grey[:, 1:-1, 2:] - grey[:, 1:-1, :-2]
        down = grey[:, 2:, 1:-1] - grey[:, :-2, 1:-1]
        # Where the image is flat there is no direction, and the gradient of one would be NaN.
        flat = ops.logical_and(across == 0, down == 0)
        across = ops.where(flat, 1.0, across)
        length = ops.where(flat, 0.0, ops.sqrt(across * across + down * down))
        place = ops.arctan2(down, across) * (_BINS / np.pi)
        distance = ops.abs(
            ops.mod(place - ops.arange(_BINS, dtype=place.dtype) + _BINS / 2, _BINS) - _BINS / 2
        )
        votes = ops.relu(1 - distance) * length
        cells = ops.average_pool(votes, _CELL, _CELL, data_format="channels_last")
        corners = (slice(None, -1), slice(1, None))
        blocks = ops.concatenate([cells[:, y, x] for y in corners for x in corners], -1)
        return _unit(ops.minimum(_unit(blocks), 0.2))

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return (input_shape[0], *(side // _CELL - 1 for side in input_shape[1:3]), 4 * _BINS)


def _unit(blocks: Tensor) -> Tensor:
    return blocks * ops.rsqrt(ops.sum(blocks * blocks, -1, keepdims=True) + 1e-3)
