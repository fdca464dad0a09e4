"""Small networks that train from scratch, with plain convolutions or group convolutions."""

from collections.abc import Sequence

import keras
from keras import layers

from ..base import Tensor
from ..layers import ConvNorm, GroupConv


def build(
    size: int, bands: int, norm: str, taps: Sequence[str], plan: list[list[int]], turns: int = 1
) -> tuple[Tensor, list[Tensor]]:
    """Each row of `plan` is a layer: filters, kernel size, stride, and the pooling after it.

    With several `turns` every filter is used at that many angles, and the last map turns with the
    image.
    """
    images = keras.Input((size, size, bands))
    x = layers.Rescaling(1 / 127.5, -1, name="preprocessing")(images)
    for index, (filters, kernel_size, stride, pooling) in enumerate(plan, 1):
        if turns == 1:
            x = ConvNorm(filters, kernel_size, stride, "relu", norm, name=f"conv{index}")(x)
        else:
            ends = {"lift": index == 1, "pool": index == len(plan)}
            x = GroupConv(filters, kernel_size, turns, stride, name=f"conv{index}", **ends)(x)
        if pooling > 1:
            x = layers.MaxPooling2D(pooling, name=f"pool{index}")(x)
    return images, [x]
