from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
from keras import ops

from ..base import Shape, Tensor, register


@register
class BandScaling(keras.Layer):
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

    def get_config(self) -> dict[str, Any]:
        own = {"low": list(self.low), "high": list(self.high), "fill": list(self.fill)}
        return {**super().get_config(), **own}
