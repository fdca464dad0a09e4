"""BN-Inception (Ioffe and Szegedy 2015) in its Caffe lineage, with that checkpoint's names."""

from collections.abc import Sequence

import keras
from keras import layers

from ..base import Tensor
from .checkpoints import Checkpoint, batch_norm

# A module's 1×1 width, its two branches of 3×3s after their reductions, and its pool's projection.
# Those with no 1×1 halve the map.
_MODULES = {
    "3a": (64, (64, 64), (64, 96, 96), 32),
    "3b": (64, (64, 96), (64, 96, 96), 64),
    "3c": (0, (128, 160), (64, 96, 96), 0),
    "4a": (224, (64, 96), (96, 128, 128), 128),
    "4b": (192, (96, 128), (96, 128, 128), 128),
    "4c": (160, (128, 160), (128, 160, 160), 128),
    "4d": (96, (128, 192), (160, 192, 192), 128),
    "4e": (0, (128, 192), (192, 256, 256), 0),
    "5a": (352, (192, 320), (160, 224, 224), 128),
    "5b": (352, (192, 320), (192, 224, 224), 128),
}


def build(size: int, bands: int, norm: str, taps: Sequence[str]) -> tuple[Tensor, list[Tensor]]:
    def conv(x: Tensor, name: str, filters: int, kernel_size: int = 1, stride: int = 1) -> Tensor:
        if stride > 1:
            x = layers.ZeroPadding2D(kernel_size // 2, name=f"{name}_pad")(x)
        x = layers.Conv2D(
            filters, kernel_size, stride, "valid" if stride > 1 else "same", name=name
        )(x)
        x = batch_norm(norm, f"{name}_bn")(x)
        return layers.Activation("relu", name=f"{name}_relu")(x)

    def halve(x: Tensor, name: str) -> Tensor:
        # On an even side this pads below and to the right only, as Caffe's rounding up does.
        return layers.MaxPooling2D(3, 2, "same", name=name)(x)

    images = keras.Input((size, size, 3))
    x = layers.Rescaling(1, [-128, -117, -104], name="preprocessing")(images)
    x = halve(conv(x, "conv1_7x7_s2", 64, 7, 2), "pool1")
    x = halve(conv(conv(x, "conv2_3x3_reduce", 64), "conv2_3x3", 192, 3), "pool2")
    maps = []
    for module, (direct, single, double, projected) in _MODULES.items():
        name, stride = f"inception_{module}", 1 if direct else 2
        branches = [conv(x, f"{name}_1x1", direct)] if direct else []
        y = conv(x, f"{name}_3x3_reduce", single[0])
        branches.append(conv(y, f"{name}_3x3", single[1], 3, stride))
        y = conv(x, f"{name}_double_3x3_reduce", double[0])
        y = conv(y, f"{name}_double_3x3_1", double[1], 3)
        branches.append(conv(y, f"{name}_double_3x3_2", double[2], 3, stride))
        if direct:
            pool = layers.MaxPooling2D if module == "5b" else layers.AveragePooling2D
            # Caffe's average counts the padding.
            y = pool(3, 1, name=f"{name}_pool")(layers.ZeroPadding2D(1, name=f"{name}_pad")(x))
            branches.append(conv(y, f"{name}_pool_proj", projected))
        else:
            branches.append(halve(x, f"{name}_pool"))
        x = layers.Concatenate(name=name)(branches)
        if name in taps:
            maps.append(x)
    return images, maps or [x]


def adapt(checkpoint: Checkpoint, model: keras.Model) -> Checkpoint:
    """The checkpoint reads blue, green and red."""
    return {**checkpoint, "conv1_7x7_s2.weight": checkpoint["conv1_7x7_s2.weight"][:, ::-1]}
