"""Images of any depth and any number of bands, and the statistics of channels."""

from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
from keras import ops

from ..base import Layer, Shape, Tensor, register

# An image's largest value is not above the first once it is normalised, nor in bytes the second.
_SMALL, _LARGE = 4, 510


def _peaks(images: Tensor) -> tuple[Tensor, Tensor]:
    """The size of each value, with 0 for a missing one, and each image's largest."""
    sizes = ops.abs(ops.cast(images, "float32"))
    sizes = ops.where(sizes < 3e38, sizes, 0.0)
    return sizes, ops.max(sizes, (1, 2, 3))


def off_scale(images: Tensor, levels: Sequence[float] | None = None) -> Tensor:
    """Whether each image is plainly not from 0 to 255, as one from 0 to 1 is.

    For deep images, `levels` are the least that the largest value can be, and the most that the
    mean can be.
    """
    sizes, peak = _peaks(images)
    if levels is not None:
        small, large = (peak > 0) & (peak < levels[0]), ops.mean(sizes, (1, 2, 3)) > levels[1]
        return ops.logical_or(small, large)
    has_fractions = ops.max(sizes - ops.floor(sizes), (1, 2, 3)) > 0
    return ops.logical_or(ops.logical_and(peak <= _SMALL, has_fractions), peak > _LARGE)


def gain_to_bytes(images: Tensor) -> Tensor:
    """For each image, [batch, 1, 1, 1]: what brings it to about 0 to 255, if it is far from that.

    It is a power of two, so dividing by it gives back the same values.
    """
    peak = ops.stop_gradient(_peaks(images)[1])
    exponent = ops.cast(ops.ceil(ops.log2(ops.clip(peak, 2.0**-40, 2.0**40))), "int32")
    gains = ops.take(np.float32(2) ** np.arange(49, -34, -1, dtype="float32"), exponent + 41)
    is_far = ops.logical_or(ops.logical_and(peak > 0, peak <= _SMALL), peak > _LARGE)
    return ops.reshape(ops.where(is_far, gains, 1.0), (-1, 1, 1, 1))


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
        return ops.clip(ops.multiply(ops.subtract(images, low), 255 / (high - low)), -255, 510)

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
        self.mean = self.add_fixed("mean", input_shape[-1])
        self.gain = self.add_fixed("gain", input_shape[-1], start="ones")

    def call(self, features: Tensor) -> Tensor:
        return (features - self.mean) * self.gain

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return input_shape
