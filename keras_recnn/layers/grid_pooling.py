from collections.abc import Sequence
from typing import Any

import keras
from keras import ops

from ..base import Shape, Tensor, check_positive, register


@register
class GridPooling(keras.Layer):
    """Brings several square feature maps onto one grid and joins their channels.

    Each cell keeps the largest value in it, so that a small defect is not averaged away. A map
    whose side is no multiple of the grid's is resized to one first.

    Shapes: a list of [batch, side, side, channels] to [batch, grid, grid, all channels].
    """

    def __init__(self, grid: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.grid = check_positive("grid", grid)

    def call(self, maps: Sequence[Tensor]) -> Tensor:
        return ops.concatenate([self._pool(each) for each in maps], -1)

    def _pool(self, features: Tensor) -> Tensor:
        cell = -(-features.shape[1] // self.grid)
        if features.shape[1] != cell * self.grid:
            resized = ops.image.resize(
                features, (cell * self.grid,) * 2, data_format="channels_last"
            )
            features = ops.cast(resized, features.dtype)
        return ops.max_pool(features, cell, data_format="channels_last") if cell > 1 else features

    def compute_output_shape(self, input_shape: Sequence[Shape]) -> Shape:
        return (input_shape[0][0], self.grid, self.grid, sum(shape[-1] for shape in input_shape))

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "grid": self.grid}
