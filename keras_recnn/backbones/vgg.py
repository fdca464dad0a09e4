"""The VGG-16 of Keras Applications, behind timm's preprocessing and for its checkpoint."""

from collections.abc import Sequence

import keras

from ..base import Tensor
from .checkpoints import Checkpoint, normalised_input


def build(size: int, bands: int, norm: str, taps: Sequence[str]) -> tuple[Tensor, list[Tensor]]:
    stock = keras.applications.VGG16(include_top=False, weights=None, input_shape=(size, size, 3))
    images, x = normalised_input(size)
    maps = []
    for layer in stock.layers[1:]:
        x = layer(x)
        if layer.name in taps:
            maps.append(x)
    return images, maps or [x]


def adapt(checkpoint: Checkpoint, model: keras.Model) -> Checkpoint:
    """timm numbers every layer in a row, with a ReLU after each convolution."""
    adapted, place = dict(checkpoint), 0
    for block, convolutions in enumerate((2, 2, 3, 3, 3), 1):
        for number in range(1, convolutions + 1):
            for part in ("weight", "bias"):
                adapted[f"block{block}_conv{number}.{part}"] = adapted.pop(
                    f"features.{place}.{part}"
                )
            place += 2
        place += 1
    return adapted
