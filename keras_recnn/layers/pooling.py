"""Other ways than the mean to gather a map: onto a grid, over turns, by a soft maximum."""

from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
from keras import ops

from .. import geometry
from ..base import Layer, Shape, Tensor, check_map, check_positive, child_policy, register
from .bands import Standardise


@register
class GridPooling(Layer):
    """Brings several feature maps onto one grid and joins their channels.

    Each cell keeps the largest value in it, so that a small defect is not averaged away, or else
    their `average`. A map that is no multiple of the grid is resized to one first.

    Args:
        grid, columns: the grid's rows, and its columns if it is not square.

    Shapes: a list of [batch, height, width, channels] to [batch, grid, columns, all channels].
    """

    def __init__(
        self, grid: int, average: bool = False, columns: int | None = None, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        self.grid, self.average = check_positive("grid", grid), average
        self.columns = columns or grid

    def call(self, maps: Sequence[Tensor]) -> Tensor:
        return ops.concatenate([self._pool(each) for each in maps], -1)

    def _pool(self, features: Tensor) -> Tensor:
        cell = -(-features.shape[1] // self.grid)
        if tuple(features.shape[1:3]) != (whole := (cell * self.grid, cell * self.columns)):
            resized = ops.image.resize(features, whole, data_format="channels_last")
            features = ops.cast(resized, features.dtype)
        pool = ops.average_pool if self.average else ops.max_pool
        return pool(features, cell, cell, data_format="channels_last") if cell > 1 else features

    def compute_output_shape(self, input_shape: Sequence[Shape]) -> Shape:
        return (input_shape[0][0], self.grid, self.columns, sum(each[-1] for each in input_shape))


@register
class TurnPooling(Layer):
    """TI-pooling (Laptev et al. 2016): one trunk on several turns, and each feature's maximum.

    Shapes: [batch, size, size, bands] to [batch, 1, 1, channels].
    """

    def __init__(self, trunk: keras.Model, turns: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.trunk, self.turns = trunk, check_positive("turns", turns)
        self.built = True

    def call(self, images: Tensor, training: bool = False) -> Tensor:
        turns = geometry.rotation(np.arange(self.turns) * 360 / self.turns)
        warps = ops.tile(turns, (ops.shape(images)[0], 1, 1))
        images = geometry.repeat(ops.cast(images, "float32"), self.turns)
        turned = (geometry.warp if 4 % self.turns else geometry.permute)(images, warps)
        features = ops.mean(self.trunk(turned, training=training), (1, 2))
        return ops.max(ops.reshape(features, (-1, self.turns, 1, features.shape[-1])), 1, True)

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return (input_shape[0], 1, 1, self.trunk.output_shape[-1])


@register
class Spotter(Layer):
    """A part of the models that keras-recnn 0.2 and earlier stored. No recipe trains one.

    A small network scores each cell, and a class's logit is the soft maximum (log-mean-exp) of its
    scores. `mix` holds the weights of the head's logits and of these in a classifier's answer.

    Shapes: [batch, height, width, channels] to each position's share of each logit,
    [batch, height, width, classes]. Summed over positions they give the logits.
    """

    def __init__(self, num_classes: int, units: int = 32, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.num_classes = check_positive("num_classes", num_classes)
        self.units = check_positive("units", units)
        self.standardise = Standardise(name="standardise", **child_policy(self))

    def build(self, input_shape: Shape) -> None:
        check_map(self, input_shape)
        self.standardise.build(input_shape)
        small = keras.initializers.VarianceScaling(0.3)
        self.hidden_kernel = self.add_weight(
            (input_shape[-1], self.units), small, name="hidden_kernel"
        )
        self.hidden_bias = self.add_weight((self.units,), "zeros", name="hidden_bias")
        start = keras.initializers.RandomNormal(0, 0.1)
        self.kernel = self.add_weight((self.units, self.num_classes), start, name="kernel")
        self.bias = self.add_weight((self.num_classes,), "zeros", name="bias")
        self.mix = self.add_fixed("mix", 2, start=keras.initializers.Constant([1, 0]))

    def call(self, features: Tensor) -> Tensor:
        _, height, width, channels = features.shape
        cells = ops.reshape(self.standardise(features), (-1, channels))
        hidden = ops.relu(ops.matmul(cells, self.hidden_kernel) + self.hidden_bias)
        scores = ops.matmul(hidden, self.kernel) + self.bias
        scores = ops.reshape(scores, (-1, height * width, self.num_classes))
        peak = ops.stop_gradient(ops.max(scores, 1, keepdims=True))
        odds = ops.exp(scores - peak)
        logits = peak + ops.log(ops.mean(odds, 1, keepdims=True))
        shares = odds / ops.sum(odds, 1, keepdims=True) * logits
        return ops.reshape(shares, (-1, height, width, self.num_classes))

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return (*input_shape[:-1], self.num_classes)
