"""The blocks that convolutional backbones are made of."""

from typing import Any

import keras
import numpy as np
from keras import ops

from .. import geometry
from ..base import Layer, Shape, Tensor, check_choice, check_positive, child_policy, register


def swish(x: Tensor) -> Tensor:
    # Spelled out, since TensorFlow fuses this form into the convolution and its own silu not.
    return x * ops.sigmoid(x)


def hard_swish(x: Tensor) -> Tensor:
    return x * ops.relu6(x + 3) * (1 / 6)  # Likewise, and only in this order.


_ACTIVATIONS = {"linear": lambda x: x, "relu": ops.relu, "swish": swish, "hard_swish": hard_swish}


@register
class ConvNorm(Layer):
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
            self.gain = self.add_fixed("gain", output_shape[-1], start="ones")
            self.bias = self.add_weight(output_shape[-1:], "zeros", name="bias")
        else:
            self.kernel = self.add_weight(shape, "he_normal", name="kernel")
            self.batch_norm = keras.layers.BatchNormalization(
                momentum=0.9, epsilon=1e-5, name="batch_norm", **child_policy(self)
            )
            self.batch_norm.build(output_shape)

    @staticmethod
    def folded(*weights: np.ndarray) -> list[np.ndarray]:
        """From the weights of one with "batch" normalisation to those of a "fixed" one."""
        kernel, gamma, beta, mean, variance = weights
        gain = gamma / np.sqrt(variance + 1e-5)
        return [kernel, beta - mean * gain, gain]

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


@register
class SqueezeExcite(Layer):
    """A channel gate through a bottleneck of `width` units. MobileNetV3's is `hard`."""

    def __init__(self, width: int, hard: bool = False, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.width, self.hard = width, hard

    def build(self, input_shape: Shape) -> None:
        channels = input_shape[-1]
        self.reduce_kernel = self.add_weight((channels, self.width), name="reduce_kernel")
        self.reduce_bias = self.add_weight((self.width,), "zeros", name="reduce_bias")
        self.expand_kernel = self.add_weight((self.width, channels), name="expand_kernel")
        self.expand_bias = self.add_weight((channels,), "zeros", name="expand_bias")

    def call(self, x: Tensor) -> Tensor:
        inner, outer = (ops.relu, ops.hard_sigmoid) if self.hard else (swish, ops.sigmoid)
        hidden = inner(ops.matmul(ops.mean(x, (1, 2)), self.reduce_kernel) + self.reduce_bias)
        gate = outer(ops.matmul(hidden, self.expand_kernel) + self.expand_bias)
        return x * ops.reshape(gate, (-1, 1, 1, x.shape[-1]))

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return input_shape


@register
class PatchConv(Layer):
    """A convolution as slices and one product, for the cases that Keras's own does not serve.

    `Conv2D` refuses a stride with a dilation, and sends groups through XLA, which TF Serving lacks.
    The zero padding is what keeps the side at side / stride, rounded up.
    """

    def __init__(
        self,
        filters: int,
        kernel_size: int = 3,
        stride: int = 1,
        dilation: int = 1,
        groups: int = 1,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.filters, self.kernel_size, self.stride = filters, kernel_size, stride
        self.dilation, self.groups = dilation, groups
        self._reach = (kernel_size - 1) * dilation + 1
        self._margin = -((stride - self._reach) // 2)

    def build(self, input_shape: Shape) -> None:
        shape = (self.kernel_size, self.kernel_size, input_shape[-1] // self.groups, self.filters)
        self.kernel = self.add_weight(shape, "lecun_normal", name="kernel")
        self.bias = self.add_weight((self.filters,), "zeros", name="bias")

    def call(self, x: Tensor) -> Tensor:
        _, rows, columns, _ = self.compute_output_shape(x.shape)
        groups, margin = self.groups, (self._margin,) * 2

        def taps(count: int) -> list[slice]:
            starts = range(0, self._reach, self.dilation)
            return [slice(at, at + (count - 1) * self.stride + 1, self.stride) for at in starts]

        x = ops.pad(x, ((0, 0), margin, margin, (0, 0)))
        x = ops.concatenate([x[:, :, tap] for tap in taps(columns)], -1)
        x = ops.concatenate([x[:, tap] for tap in taps(rows)], -1)
        length = self.kernel_size**2 * self.kernel.shape[2]
        x = ops.reshape(x, (-1, self.kernel_size**2, groups, self.kernel.shape[2]))
        x = ops.reshape(ops.transpose(x, (2, 0, 1, 3)), (groups, -1, length))
        kernel = ops.transpose(ops.reshape(self.kernel, (length, groups, -1)), (1, 0, 2))
        x = ops.transpose(ops.matmul(x, kernel), (1, 0, 2))
        return ops.reshape(x, (-1, rows, columns, self.filters)) + self.bias

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        sides = ((n + 2 * self._margin - self._reach) // self.stride + 1 for n in input_shape[1:3])
        return (input_shape[0], *sides, self.filters)


@register
class GroupConv(Layer):
    """A convolution with every filter at `turns` angles, batch normalisation and ReLU.

    With four turns it is the P4 convolution of Cohen and Welling (2016). With more, filters are
    sums of rings times circular harmonics, which turn without interpolation (Weiler et al. 2018).
    A quarter turn of the input turns the output and shifts its angles, exactly. For that, a stride
    of 2 needs an even kernel and an even side.

    Args:
        fields: how many filters there are at each angle.
        lift: whether the input is an ordinary image or map, without angles.
        pool: gives each field's largest response over the angles, which has none either.

    Shapes: [batch, side, side, turns · fields], with the angle as the slower index.
    """

    def __init__(
        self,
        fields: int,
        kernel_size: int,
        turns: int,
        stride: int = 1,
        lift: bool = False,
        pool: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        if check_positive("turns", turns) % 4:
            raise ValueError(f"`turns` needs a multiple of 4, but got {turns}.")
        self.fields, self.kernel_size, self.turns = fields, kernel_size, turns
        self.stride, self.lift, self.pool = stride, lift, pool
        self.batch_norm = keras.layers.BatchNormalization(
            momentum=0.9, epsilon=1e-5, name="batch_norm", **child_policy(self)
        )

    def build(self, input_shape: Shape) -> None:
        self.basis = _basis(self.kernel_size, self.turns)
        shape = (self.basis.shape[-1], input_shape[-1], self.fields)
        self.kernel = self.add_weight(shape, "he_normal", name="kernel")
        self.batch_norm.build((None, self.fields))

    def call(self, x: Tensor, training: bool = False) -> Tensor:
        channels, size = x.shape[-1], self.kernel_size
        flat = ops.reshape(self.kernel, (self.basis.shape[-1], -1))
        turned = ops.matmul(ops.cast(self.basis.reshape(-1, flat.shape[0]), flat.dtype), flat)
        each = ops.unstack(ops.reshape(turned, (self.turns, size * size, channels, self.fields)))
        if not self.lift:
            each = [ops.roll(k, turn * channels // self.turns, 1) for turn, k in enumerate(each)]
        kernel = ops.reshape(ops.concatenate(each, -1), (size, size, channels, -1))
        x = ops.conv(x, kernel, self.stride, "same", "channels_last")
        sides = x.shape[1:3]
        if self.pool:
            x = ops.max(ops.reshape(x, (-1, self.turns, self.fields)), 1)
        x = ops.relu(self.batch_norm(ops.reshape(x, (-1, self.fields)), training=training))
        return ops.reshape(x, (-1, *sides, self.fields * (1 if self.pool else self.turns)))

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        sides = (-(-side // self.stride) for side in input_shape[1:3])
        return (input_shape[0], *sides, self.fields * (1 if self.pool else self.turns))


def _basis(size: int, turns: int) -> np.ndarray:
    """[turns, pixels, filters]: the filters that kernels are made of, at each angle."""
    angles = np.arange(turns) * 360 / turns
    if turns == 4:
        return geometry.turning_matrices(size, size, angles)
    x, y = (geometry.rotation(angles) @ np.stack(geometry.offsets(size, size))).swapaxes(0, 1)
    radius, direction, filters = np.hypot(x, y), np.arctan2(y, x), []
    for ring in np.arange((size + 1) % 2 * 0.7, size / 2, 1):
        profile = np.exp(-((radius - ring) ** 2) / (2 * 0.6**2))
        filters.append(profile)
        for order in range(1, min(int(2 * ring), 3) + 1):  # Higher ones would alias on the grid.
            filters += [
                profile * (radius > 0) * wave(order * direction) for wave in (np.cos, np.sin)
            ]
    basis = np.stack(filters, -1)
    return (basis / np.sqrt(np.square(basis).sum(1).mean(0))).astype("float32")
