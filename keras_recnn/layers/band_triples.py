from typing import Any

import keras
import numpy as np
from keras import ops

from ..base import Shape, Tensor, register


@register
class BandTriples(keras.Layer):
    """Runs an RGB trunk over any number of bands, three at a time, and joins the feature maps.

    The last band is repeated to complete the last triple, so a lone one is seen as a grey image.
    """

    def __init__(self, trunk: keras.Model, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.trunk = trunk

    def call(self, images: Tensor, training: bool = False) -> Tensor:
        _, height, width, bands = images.shape
        triples = -(-bands // 3)
        images = ops.take(images, np.minimum(np.arange(3 * triples), bands - 1), axis=-1)
        images = ops.transpose(ops.reshape(images, (-1, height * width, triples, 3)), (0, 2, 1, 3))
        maps = self.trunk(ops.reshape(images, (-1, height, width, 3)), training=training)
        _, rows, columns, channels = maps.shape
        maps = ops.transpose(
            ops.reshape(maps, (-1, triples, rows * columns, channels)), (0, 2, 1, 3)
        )
        return ops.reshape(maps, (-1, rows, columns, triples * channels))

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        _, rows, columns, channels = self.trunk.output_shape
        return (input_shape[0], rows, columns, channels * -(-input_shape[-1] // 3))

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "trunk": keras.saving.serialize_keras_object(self.trunk)}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> "BandTriples":
        return cls(**{**config, "trunk": keras.saving.deserialize_keras_object(config["trunk"])})
