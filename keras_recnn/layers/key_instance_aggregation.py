from collections.abc import Sequence

import keras
from keras import ops

from ..base import Shape, Tensor, register


@register
class KeyInstanceAggregation(keras.Layer):
    """For each angle, a · copy + β · (sum of all copies) (Eq. 10 to 12).

    It takes `[copies, a, beta]`, as `MultiAngleCCM` and `KeyInstanceSelection` give them, and
    returns the shape of `copies`: [batch, angles, height, width, classes].
    """

    def call(self, inputs: Sequence[Tensor]) -> Tensor:
        copies, copy_weights, sum_weights = inputs
        return copy_weights * copies + ops.expand_dims(sum_weights * ops.sum(copies, 1), 1)

    def compute_output_shape(self, input_shape: Sequence[Shape]) -> Shape:
        return input_shape[0]
