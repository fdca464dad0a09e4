"""The paper's backbone for digits: four 3×3 convolutions.

The paper gives no widths. These train in a minute on a CPU and leave a map a quarter as wide as
the image.
"""

from collections.abc import Sequence

import keras
from keras import layers

from ..base import Tensor
from ..layers import ConvNorm


def build(size: int, bands: int, norm: str, taps: Sequence[str]) -> tuple[Tensor, list[Tensor]]:
    images = keras.Input((size, size, bands))
    x = layers.Rescaling(1 / 127.5, -1, name="preprocessing")(images)
    for index, width in enumerate((32, 64, 96, 128), 1):
        x = ConvNorm(width, 3, 1, "relu", norm, name=f"conv{index}")(x)
        if index <= 2:
            x = layers.MaxPooling2D(name=f"pool{index}")(x)
    return images, [x]
