from typing import Any

import keras
import numpy as np
from keras import ops

from ..base import Shape, Tensor, check_map, check_positive, register
from ..geometry import turning_matrices


@register
class MultiAngleCCM(keras.Layer):
    """Class confidence maps, and copies of them turned by every multiple of a step (Eq. 5, 6).

    The copies run from 0° to 360° inclusive, so with the paper's 45° step there are nine and the
    upright map appears twice. Turning is bilinear at the same size: exact for quarter turns of a
    square map, approximate otherwise. It is one constant matrix, whose size grows with the square
    of the number of positions; the layer is meant for maps of up to about 32×32.

    Args:
        num_classes: channels of each confidence map.
        angle_step_degrees: the paper tries 15, 30, 45, 60 and 75.
        stddev: deviation of the initial 1×1 kernel.

    Shapes: [batch, height, width, channels] to [batch, angles, height, width, classes].

    >>> MultiAngleCCM(3)(np.zeros((2, 8, 8, 16))).shape[1]
    9
    """

    def __init__(
        self, num_classes: int, angle_step_degrees: float = 45, stddev: float = 1e-3, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        if not 0 < angle_step_degrees <= 360:
            raise ValueError(
                "`angle_step_degrees` needs a number above 0 and at most 360, "
                f"but got {angle_step_degrees!r}."
            )
        self.num_classes = check_positive("num_classes", num_classes)
        self.angle_step_degrees = angle_step_degrees
        self.stddev = stddev

    def build(self, input_shape: Shape) -> None:
        check_map(self, input_shape)
        _, height, width, channels = input_shape
        self.kernel = self.add_weight(
            (channels, self.num_classes),
            keras.initializers.RandomNormal(0, self.stddev),
            name="kernel",
        )
        self.bias = self.add_weight((self.num_classes,), "zeros", name="bias")
        angles = np.arange(0, 360 + 1e-6, self.angle_step_degrees)
        self.turns = turning_matrices(height, width, angles)

    def call(self, features: Tensor) -> Tensor:
        _, height, width, channels = features.shape
        angles, positions, _ = self.turns.shape
        maps = ops.matmul(ops.reshape(features, (-1, channels)), self.kernel) + self.bias
        rows = ops.transpose(ops.reshape(maps, (-1, positions, self.num_classes)), (0, 2, 1))
        turns = ops.cast(self.turns.reshape(-1, positions).T, maps.dtype)
        copies = ops.matmul(ops.reshape(rows, (-1, positions)), turns)
        copies = ops.reshape(copies, (-1, self.num_classes, angles * positions))
        return ops.reshape(
            ops.transpose(copies, (0, 2, 1)), (-1, angles, height, width, self.num_classes)
        )

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return (input_shape[0], len(self.turns), *input_shape[1:3], self.num_classes)

    def get_config(self) -> dict[str, Any]:
        return {
            **super().get_config(),
            "num_classes": self.num_classes,
            "angle_step_degrees": self.angle_step_degrees,
            "stddev": self.stddev,
        }
