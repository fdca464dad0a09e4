from typing import Any

import keras
import numpy as np
from keras import ops

from ..base import Shape, Tensor, child_policy, register
from .linear import Linear

_WIDTH = 24


@register
class EdgeVotes(keras.Layer):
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
