"""Small networks of group convolutions, whose last map turns with the image."""

from collections.abc import Sequence

import keras
from keras import layers

from ..base import Tensor
from ..layers import GroupConv


def build(
    size: int, bands: int, norm: str, taps: Sequence[str], turns: int, plan: list[list[int]]
) -> tuple[Tensor, list[Tensor]]:
    """Each row of `plan` is a layer: fields, kernel size, stride, and the pooling after it."""
    images = keras.Input((size, size, bands))
    x = layers.Rescaling(1 / 127.5, -1, name="preprocessing")(images)
    for index, (fields, kernel_size, stride, pooling) in enumerate(plan, 1):
        ends = {"lift": index == 1, "pool": index == len(plan)}
        x = GroupConv(fields, kernel_size, turns, stride, name=f"conv{index}", **ends)(x)
        if pooling > 1:
            x = layers.MaxPooling2D(pooling, name=f"pool{index}")(x)
    return images, [x]
