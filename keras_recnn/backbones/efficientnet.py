"""EfficientNet-B0 as timm lays it out, with its layer names.

Keras's own pads strided convolutions on one side, which timm's checkpoint was not trained with.
"""

from collections.abc import Sequence

from keras import layers

from ..base import Tensor
from ..layers import ConvNorm, SqueezeExcite
from .checkpoints import normalised_input

# Kernel size, stride, output channels and number of blocks of each stage.
_STAGES = (
    (3, 1, 16, 1),
    (3, 2, 24, 2),
    (5, 2, 40, 2),
    (3, 2, 80, 3),
    (5, 1, 112, 3),
    (5, 2, 192, 4),
    (3, 1, 320, 1),
)


def build(size: int, bands: int, norm: str, taps: Sequence[str]) -> tuple[Tensor, list[Tensor]]:
    """The input, and the maps named in `taps` or else the last one."""
    images, x = normalised_input(size)
    x = ConvNorm(32, 3, 2, "swish", norm, name="conv_stem")(x)
    maps = []
    for stage, (kernel_size, stride, filters, blocks) in enumerate(_STAGES):
        for block in range(blocks):
            name, channels = f"blocks.{stage}.{block}", x.shape[-1]
            y = (
                ConvNorm(6 * channels, 1, 1, "swish", norm, name=f"{name}.conv_pw")(x)
                if stage
                else x
            )
            y = ConvNorm(
                None, kernel_size, 1 if block else stride, "swish", norm, name=f"{name}.conv_dw"
            )(y)
            if f"{name}.conv_dw" in taps:
                maps.append(y)
                if len(maps) == len(taps):
                    return images, maps
            y = SqueezeExcite(channels // 4, name=f"{name}.se")(y)
            y = ConvNorm(filters, norm=norm, name=f"{name}.{'conv_pwl' if stage else 'conv_pw'}")(y)
            x = layers.Add(name=f"{name}.add")([x, y]) if block else y
    return images, [ConvNorm(1280, 1, 1, "swish", norm, name="conv_head")(x)]
