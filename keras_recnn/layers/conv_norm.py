from typing import Any

import keras
from keras import ops

from ..base import Shape, Tensor, check_choice, child_policy, register


def swish(x: Tensor) -> Tensor:
    # Spelled out, since TensorFlow fuses this form into the convolution and its own silu not.
    return x * ops.sigmoid(x)


_ACTIVATIONS = {"linear": lambda x: x, "relu": ops.relu, "swish": swish}


@register
class ConvNorm(keras.Layer):
    """A convolution padded as in PyTorch, its normalisation and an activation.

    Args:
        filters: output channels, or None for a depthwise convolution.
        norm: "batch" is batch normalisation. "fixed" is batch normalisation whose statistics no
            longer move: a constant `gain` scales the kernel instead of the much larger output,
            which leaves one fused convolution to run and to differentiate.
    """

    def __init__(
        self,
        filters: int | None,
        kernel_size: int = 1,
        stride: int = 1,
        activation: str = "linear",
        norm: str = "batch",
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.filters, self.kernel_size, self.stride = filters, kernel_size, stride
        self.activation = check_choice("activation", activation, _ACTIVATIONS)
        self.norm = check_choice("norm", norm, ("batch", "fixed"))

    def build(self, input_shape: Shape) -> None:
        output_shape = self.compute_output_shape(input_shape)
        shape = (self.kernel_size, self.kernel_size, input_shape[-1], self.filters or 1)
        if self.norm == "fixed":
            # Fixed statistics only make sense with loaded weights, so nothing random is drawn.
            self.kernel = self.add_weight(shape, "zeros", name="kernel")
            self.gain = self.add_weight(output_shape[-1:], "ones", trainable=False, name="gain")
            self.bias = self.add_weight(output_shape[-1:], "zeros", name="bias")
        else:
            self.kernel = self.add_weight(shape, "he_normal", name="kernel")
            self.batch_norm = keras.layers.BatchNormalization(
                momentum=0.9, epsilon=1e-5, name="batch_norm", **child_policy(self)
            )
            self.batch_norm.build(output_shape)

    def call(self, x: Tensor, training: bool = False) -> Tensor:
        kernel = self.kernel
        if self.norm == "fixed":
            kernel = kernel * (self.gain if self.filters else ops.expand_dims(self.gain, -1))
        padding = "same"
        if self.stride > 1:  # With a stride, "same" would pad one side more than the other.
            margin = (self.kernel_size // 2,) * 2
            x, padding = ops.pad(x, ((0, 0), margin, margin, (0, 0))), "valid"
        convolve = ops.conv if self.filters else ops.depthwise_conv
        x = convolve(x, kernel, self.stride, padding, "channels_last")
        x = ops.add(x, self.bias) if self.norm == "fixed" else self.batch_norm(x, training=training)
        return _ACTIVATIONS[self.activation](x)

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        batch, *sides, channels = input_shape
        return (batch, *(-(-side // self.stride) for side in sides), self.filters or channels)

    def get_config(self) -> dict[str, Any]:
        names = ("filters", "kernel_size", "stride", "activation", "norm")
        return {**super().get_config(), **{name: getattr(self, name) for name in names}}
