"""RE-CNN's four layers (Eq. 5 to 14), in the order that a feature map passes them."""

from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
from keras import ops

from ..base import Layer, Shape, Tensor, check_map, check_positive, register
from ..geometry import turning_matrices

_SHARPNESS = 4.0  # Of attention by class, at the start.


@register
class MultiAngleCCM(Layer):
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


@register
class KeyInstanceSelection(Layer):
    """Attention over positions: weights a for each copy, and β for their sum (Eq. 7 to 9).

    One 1×1 convolution is shared by the copies and another serves the sum. Each softmax runs over
    height and width, in at least float32. A softmax ignores a constant, so the two biases of the
    equations are kept but not trained: their gradient would be rounding noise.

    Args:
        by_class: departs from the paper. Each class attends to its own map, and a kernel holds how
            sharply. The weights then have one channel a class, and a few cells can decide.

    Shapes: [batch, angles, height, width, classes] to the pair
    [batch, angles, height, width, 1] and [batch, height, width, 1].
    """

    def __init__(self, stddev: float = 1e-3, by_class: bool = False, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.stddev, self.by_class = stddev, by_class

    def build(self, input_shape: Shape) -> None:
        def kernel(name: str) -> keras.Variable:
            start = keras.initializers.RandomNormal(_SHARPNESS * self.by_class, self.stddev)
            return self.add_weight((input_shape[-1],), start, name=name)

        self.copy_kernel, self.sum_kernel = kernel("copy_kernel"), kernel("sum_kernel")
        self.copy_bias = self.add_fixed("copy_bias", 1)
        self.sum_bias = self.add_fixed("sum_bias", 1)

    def call(self, copies: Tensor) -> tuple[Tensor, Tensor]:
        return (
            self._attend(copies, self.copy_kernel, self.copy_bias),
            self._attend(ops.sum(copies, 1), self.sum_kernel, self.sum_bias),
        )

    def _attend(self, maps: Tensor, kernel: Tensor, bias: Tensor) -> Tensor:
        scores = maps * kernel if self.by_class else ops.sum(maps * kernel, -1, keepdims=True)
        scores = ops.cast(scores, self.variable_dtype) + ops.cast(bias, self.variable_dtype)
        rows = ops.reshape(scores, (-1, maps.shape[-3] * maps.shape[-2], scores.shape[-1]))
        weights = ops.swapaxes(ops.softmax(ops.swapaxes(rows, 1, 2)), 1, 2)
        return ops.cast(ops.reshape(weights, (-1, *scores.shape[1:])), maps.dtype)

    def compute_output_shape(self, input_shape: Shape) -> tuple[Shape, Shape]:
        channels = input_shape[-1] if self.by_class else 1
        return (*input_shape[:-1], channels), (input_shape[0], *input_shape[2:-1], channels)


@register
class KeyInstanceAggregation(Layer):
    """For each angle, a · copy + β · (sum of all copies) (Eq. 10 to 12).

    It takes `[copies, a, beta]`, as `MultiAngleCCM` and `KeyInstanceSelection` give them, and
    returns the shape of `copies`: [batch, angles, height, width, classes].

    Args:
        learn_sum: departs from the paper. The sum spreads one cell's evidence round a ring, so each
            class learns how much of it to take, starting from none.
    """

    def __init__(self, learn_sum: bool = False, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.learn_sum = learn_sum

    def build(self, input_shape: Sequence[Shape]) -> None:
        if self.learn_sum:
            self.sum_gain = self.add_weight(input_shape[0][-1:], "zeros", name="sum_gain")

    def gained(self, sum_weights: Tensor) -> Tensor:
        return (
            sum_weights * ops.cast(self.sum_gain, sum_weights.dtype)
            if self.learn_sum
            else sum_weights
        )

    def call(self, inputs: Sequence[Tensor]) -> Tensor:
        copies, copy_weights, sum_weights = inputs
        return copy_weights * copies + ops.expand_dims(
            self.gained(sum_weights) * ops.sum(copies, 1), 1
        )

    def compute_output_shape(self, input_shape: Sequence[Shape]) -> Shape:
        return input_shape[0]


@register
class SemanticFusion(Layer):
    """Class logits and rotation logits from the aggregated instances (Eq. 13, 14).

    Class logits sum the 0° result over positions. Rotation logits sum the absolute differences
    between every other angle and 0°. The softmax of the equations is left to the loss, and under
    mixed precision the sums and the results are float32.

    Shapes: [batch, angles, height, width, classes] to two of [batch, classes].
    """

    def call(self, instances: Tensor) -> tuple[Tensor, Tensor]:
        instances = ops.cast(instances, self.variable_dtype)
        differences = ops.abs(instances[:, 1:] - instances[:, :1])
        return ops.sum(instances[:, 0], (1, 2)), ops.sum(differences, (1, 2, 3))

    def compute_output_spec(self, instances: Tensor) -> tuple[Tensor, ...]:
        shapes = self.compute_output_shape(instances.shape)
        return tuple(keras.KerasTensor(shape, self.variable_dtype) for shape in shapes)

    def compute_output_shape(self, input_shape: Shape) -> tuple[Shape, Shape]:
        return (input_shape[0], input_shape[-1]), (input_shape[0], input_shape[-1])
