from typing import Any

import keras
from keras import ops

from ..base import Shape, Tensor, register
from .conv_norm import swish


@register
class SqueezeExcite(keras.Layer):
    """EfficientNet's channel gate, through a bottleneck of `width` units."""

    def __init__(self, width: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.width = width

    def build(self, input_shape: Shape) -> None:
        channels = input_shape[-1]
        self.reduce_kernel = self.add_weight((channels, self.width), name="reduce_kernel")
        self.reduce_bias = self.add_weight((self.width,), "zeros", name="reduce_bias")
        self.expand_kernel = self.add_weight((self.width, channels), name="expand_kernel")
        self.expand_bias = self.add_weight((channels,), "zeros", name="expand_bias")

    def call(self, x: Tensor) -> Tensor:
        hidden = swish(ops.matmul(ops.mean(x, (1, 2)), self.reduce_kernel) + self.reduce_bias)
        gate = ops.sigmoid(ops.matmul(hidden, self.expand_kernel) + self.expand_bias)
        return x * ops.reshape(gate, (-1, 1, 1, x.shape[-1]))

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return input_shape

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "width": self.width}
