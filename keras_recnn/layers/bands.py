"""Images of any depth and any number of bands, and the statistics of channels."""

from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
from keras import ops

from ..base import Layer, Shape, Tensor, register


@register
class BandScaling(Layer):
    """Brings each band of a deep image to about 0 to 255, and fills missing values.

    `low` maps to 0 and `high` to 255. Values beyond them keep their order for one more range on
    either side, so that a hot pixel cannot overflow the trunk. NaN and infinity become `fill`.
    Each argument has one number a band, in the image's own units.
    """

    def __init__(
        self, low: Sequence[float], high: Sequence[float], fill: Sequence[float], **kwargs: Any
    ) -> None:
        super().__init__(**{**kwargs, "dtype": "float32"})
        self.low, self.high, self.fill = ([float(v) for v in each] for each in (low, high, fill))
        if not np.all(np.less(self.low, self.high)):
            raise ValueError(f"`high` needs to exceed `low`, but got {high} and {low}.")

    def call(self, images: Tensor) -> Tensor:
        low, high, fill = np.array([self.low, self.high, self.fill], "float32")
        images = ops.where(ops.abs(images) < 3e38, images, fill)
        return ops.clip((images - low) * (255 / (high - low)), -255, 510)

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return input_shape


@register
class BandTriples(Layer):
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

        def joined(maps: Tensor) -> Tensor:
            _, rows, columns, channels = maps.shape
            maps = ops.swapaxes(ops.reshape(maps, (-1, triples, rows * columns, channels)), 1, 2)
            return ops.reshape(maps, (-1, rows, columns, triples * channels))

        return keras.tree.map_structure(joined, maps)

    def compute_output_shape(self, input_shape: Shape) -> Any:
        return keras.tree.map_shape_structure(
            lambda shape: (input_shape[0], *shape[1:3], shape[3] * -(-input_shape[-1] // 3)),
            self.trunk.output_shape,
        )


@register
class Standardise(Layer):
    """(x − mean) · gain for each channel, with statistics that are set once and never trained."""

    def build(self, input_shape: Shape) -> None:
        self.mean = self.add_weight(input_shape[-1:], "zeros", trainable=False, name="mean")
        self.gain = self.add_weight(input_shape[-1:], "ones", trainable=False, name="gain")

    def call(self, features: Tensor) -> Tensor:
        return (features - self.mean) * self.gain

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return input_shape
