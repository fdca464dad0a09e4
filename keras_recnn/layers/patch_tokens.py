from typing import Any

import keras
import numpy as np
from keras import ops

from .. import geometry
from ..base import Shape, Tensor, check_map, register


@register
class PatchTokens(keras.Layer):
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

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "width": self.width, "patch": self.patch, "disc": self.disc}
