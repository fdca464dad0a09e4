from typing import Any

import keras
from keras import ops

from ..base import Shape, Tensor, check_positive, register


@register
class Linear(keras.Layer):
    """A dense layer on the last axis, as one 2-D product, which TensorFlow fuses with its GELU.

    Args:
        gelu: applies the exact GELU.
        scaled: multiplies each output by a constant `gain`, such as a checkpoint's LayerScale.
    """

    def __init__(
        self,
        units: int,
        gelu: bool = False,
        use_bias: bool = True,
        scaled: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.units = check_positive("units", units)
        self.gelu, self.use_bias, self.scaled = gelu, use_bias, scaled

    def build(self, input_shape: Shape) -> None:
        start = keras.initializers.TruncatedNormal(0, 0.02)
        self.kernel = self.add_weight((input_shape[-1], self.units), start, name="kernel")
        if self.use_bias:
            self.bias = self.add_weight((self.units,), "zeros", name="bias")
        if self.scaled:
            self.gain = self.add_weight((self.units,), "ones", trainable=False, name="gain")

    def call(self, x: Tensor) -> Tensor:
        def gained(weight: Tensor) -> Tensor:
            return weight * self.gain if self.scaled else weight

        y = ops.matmul(ops.reshape(x, (-1, x.shape[-1])), gained(self.kernel))
        if self.use_bias:
            y = ops.add(y, gained(self.bias))
        if self.gelu:
            y = ops.gelu(y, approximate=False)
        return ops.reshape(y, (-1, *x.shape[1:-1], self.units))

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return (*input_shape[:-1], self.units)

    def get_config(self) -> dict[str, Any]:
        names = ("units", "gelu", "use_bias", "scaled")
        return {**super().get_config(), **{name: getattr(self, name) for name in names}}
