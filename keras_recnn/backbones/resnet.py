"""ResNet-18 and ResNet-50 as timm and torchvision lay them out, with their layer names.

`keras.applications.ResNet50` has the same shapes but strides in another convolution, so it loads
these checkpoints without complaint and computes something else.
"""

from collections.abc import Sequence

from keras import layers

from ..base import Tensor
from ..layers import ConvNorm
from .checkpoints import normalised_input


def build(
    size: int | tuple[int, int],
    bands: int,
    norm: str,
    taps: Sequence[str],
    blocks: Sequence[int],
    bottleneck: bool,
) -> tuple[Tensor, list[Tensor]]:
    """The input, and the maps named in `taps` or else the last one."""
    images, x = normalised_input(size)
    x = ConvNorm(64, 7, 2, "relu", norm, name="conv1")(x)
    x = layers.MaxPooling2D(3, 2, name="pool")(layers.ZeroPadding2D(1, name="pad")(x))
    maps = []
    for stage, count in enumerate(blocks):
        width = 64 * 2**stage
        for block in range(count):
            name = f"layer{stage + 1}.{block}"
            stride = 2 if stage and not block else 1
            if bottleneck:
                y = ConvNorm(width, 1, 1, "relu", norm, name=f"{name}.conv1")(x)
                y = ConvNorm(width, 3, stride, "relu", norm, name=f"{name}.conv2")(y)
                y = ConvNorm(4 * width, norm=norm, name=f"{name}.conv3")(y)
            else:
                y = ConvNorm(width, 3, stride, "relu", norm, name=f"{name}.conv1")(x)
                y = ConvNorm(width, 3, norm=norm, name=f"{name}.conv2")(y)
            if x.shape != y.shape:
                x = ConvNorm(y.shape[-1], 1, stride, norm=norm, name=f"{name}.downsample.0")(x)
            x = layers.Activation("relu", name=f"{name}.out")(
                layers.Add(name=f"{name}.add")([x, y])
            )
            if f"{name}.out" in taps:
                maps.append(x)
                if len(maps) == len(taps):
                    return images, maps
    return images, [x]
