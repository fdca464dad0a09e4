"""The blocks that vision transformers are made of."""

import math
from typing import Any

import keras
import numpy as np
from keras import ops

from .. import geometry
from ..base import Layer, Shape, Tensor, check_map, check_positive, child_policy, register


@register
class Linear(Layer):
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
            self.gain = self.add_fixed("gain", self.units, start="ones")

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


@register
class PatchTokens(Layer):
    """A vision transformer's input: a class token, then each patch's, row by row.

    With `disc`, patches whose middle lies outside the inscribed disc are left out.

    Shapes: [batch, size, size, bands] to [batch, 1 + patches, width].
    """

    def __init__(self, width: int, patch: int, disc: bool = False, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.width, self.patch, self.disc = width, patch, disc

    def build(self, input_shape: Shape) -> None:
        check_map(self, input_shape)
        self.grid = input_shape[1] // self.patch
        self.kept = self._kept(self.grid)
        start = keras.initializers.TruncatedNormal(0, 0.02)
        shape = (self.patch, self.patch, input_shape[-1], self.width)
        self.kernel = self.add_weight(shape, start, name="kernel")
        # The class token, and for each patch its position and the projection's bias.
        self.offsets = self.add_weight((1 + len(self.kept), self.width), start, name="offsets")

    def _kept(self, grid: int) -> np.ndarray:
        return geometry.cells_in_disc(grid) if self.disc else np.arange(grid * grid)

    def call(self, images: Tensor) -> Tensor:
        # Not a convolution, which tf2onnx cannot convert inside a condition.
        side, row = self.grid * self.patch, self.patch * self.kernel.shape[2]
        strips = ops.reshape(images[:, :side, :side], (-1, self.patch, self.grid, row))
        patches = ops.reshape(ops.swapaxes(strips, 1, 2), (-1, self.grid**2, self.patch * row))
        if self.disc:
            patches = ops.take(patches, self.kept, axis=1)
        tokens = ops.matmul(patches, ops.reshape(self.kernel, (-1, self.width)))
        return ops.pad(tokens, ((0, 0), (1, 0), (0, 0))) + self.offsets

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return (input_shape[0], 1 + len(self._kept(input_shape[1] // self.patch)), self.width)


@register
class SelfAttention(Layer):
    """Multi-head attention over tokens, [batch, tokens, channels], or over a square map.

    Args:
        window: attends within squares of this side of a map. A map that they do not tile is padded
            with zeros, evenly, and no mask is applied.
        value_skip: has no bias on queries, keys and values, and adds the values to the result.
        scaled: as for `Linear`, on the output.
    """

    def __init__(
        self,
        width: int,
        heads: int,
        window: int | None = None,
        value_skip: bool = False,
        scaled: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.width, self.heads, self.window = width, heads, window
        self.value_skip, self.scaled = value_skip, scaled
        self.qkv = Linear(3 * width, use_bias=not value_skip, name="qkv", **child_policy(self))
        self.proj = Linear(width, scaled=scaled, name="proj", **child_policy(self))

    def build(self, input_shape: Shape) -> None:
        self.qkv.build(input_shape)
        self.proj.build(self.compute_output_shape(input_shape))

    def call(self, x: Tensor) -> Tensor:
        if self.window is None:
            return self._attend(x)
        side, window = x.shape[1], self.window
        count, before = -(-side // window), -side % window // 2
        margin = (before, count * window - side - before)
        x = ops.pad(x, ((0, 0), margin, margin, (0, 0)))
        x = ops.transpose(ops.reshape(x, (-1, window, count, window * x.shape[-1])), (0, 2, 1, 3))
        x = self._attend(ops.reshape(x, (-1, window * window, x.shape[-1] // window)))
        x = ops.transpose(ops.reshape(x, (-1, count, window, window * self.width)), (0, 2, 1, 3))
        x = ops.reshape(x, (-1, count * window, count * window, self.width))
        return x[:, before : before + side, before : before + side]

    def _attend(self, x: Tensor) -> Tensor:
        tokens, each = math.prod(x.shape[1:-1]), self.width // self.heads
        packed = self.qkv(x)
        split = ops.transpose(ops.reshape(packed, (-1, tokens, 3 * self.heads, each)), (0, 2, 1, 3))
        queries, keys, values = ops.split(split, 3, 1)
        weights = ops.softmax(ops.matmul(queries, ops.transpose(keys, (0, 1, 3, 2))) * each**-0.5)
        mixed = ops.transpose(ops.matmul(weights, values), (0, 2, 1, 3))
        result = self.proj(ops.reshape(mixed, (-1, *x.shape[1:-1], self.width)))
        return result + packed[..., 2 * self.width :] if self.value_skip else result

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return (*input_shape[:-1], self.width)
