from typing import Any

import keras
from keras import ops

from ..base import Shape, Tensor, register


@register
class KeyInstanceSelection(keras.Layer):
    """Attention over positions: weights a for each copy, and β for their sum (Eq. 7 to 9).

    One 1×1 convolution is shared by the copies and another serves the sum. Each softmax runs over
    height and width, in at least float32. A softmax ignores a constant, so the two biases of the
    equations are kept but not trained: their gradient would be rounding noise.

    Shapes: [batch, angles, height, width, classes] to the pair
    [batch, angles, height, width, 1] and [batch, height, width, 1].
    """

    def __init__(self, stddev: float = 1e-3, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.stddev = stddev

    def build(self, input_shape: Shape) -> None:
        def kernel(name: str) -> keras.Variable:
            initializer = keras.initializers.RandomNormal(0, self.stddev)
            return self.add_weight((input_shape[-1],), initializer, name=name)

        self.copy_kernel, self.sum_kernel = kernel("copy_kernel"), kernel("sum_kernel")
        self.copy_bias = self.add_weight((1,), "zeros", trainable=False, name="copy_bias")
        self.sum_bias = self.add_weight((1,), "zeros", trainable=False, name="sum_bias")

    def call(self, copies: Tensor) -> tuple[Tensor, Tensor]:
        return (
            self._attend(copies, self.copy_kernel, self.copy_bias),
            self._attend(ops.sum(copies, 1), self.sum_kernel, self.sum_bias),
        )

    def _attend(self, maps: Tensor, kernel: Tensor, bias: Tensor) -> Tensor:
        scores = ops.cast(ops.sum(maps * kernel, -1), self.variable_dtype)
        scores += ops.cast(bias, scores.dtype)
        weights = ops.softmax(ops.reshape(scores, (-1, maps.shape[-3] * maps.shape[-2])))
        return ops.cast(ops.reshape(weights, (-1, *maps.shape[1:-1], 1)), maps.dtype)

    def compute_output_shape(self, input_shape: Shape) -> tuple[Shape, Shape]:
        return (*input_shape[:-1], 1), (input_shape[0], *input_shape[2:-1], 1)

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "stddev": self.stddev}
