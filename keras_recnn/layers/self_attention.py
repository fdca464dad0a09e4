import math
from typing import Any

import keras
from keras import ops

from ..base import Shape, Tensor, child_policy, register
from .linear import Linear


@register
class SelfAttention(keras.Layer):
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

    def get_config(self) -> dict[str, Any]:
        names = ("width", "heads", "window", "value_skip", "scaled")
        return {**super().get_config(), **{name: getattr(self, name) for name in names}}
