"""EfficientNet-B0 and MobileNetV3, which have the same blocks, in timm's layout and names.

Keras's own pad strided convolutions on one side, which timm's checkpoints were not trained with.
"""

from collections.abc import Sequence

from keras import Model, layers

from ..base import Tensor
from ..layers import ConvNorm, SqueezeExcite
from .checkpoints import Checkpoint, normalised_input

# Each stage's kernel size, stride, output channels and activation, and for each of its blocks the
# inner channels and the units of the gate, if it has one.
_EFFICIENTNET = (
    (3, 1, 16, "swish", [(32, 8)]),
    (3, 2, 24, "swish", [(96, 4), (144, 6)]),
    (5, 2, 40, "swish", [(144, 6), (240, 10)]),
    (3, 2, 80, "swish", [(240, 10), (480, 20), (480, 20)]),
    (5, 1, 112, "swish", [(480, 20), (672, 28), (672, 28)]),
    (5, 2, 192, "swish", [(672, 28), (1152, 48), (1152, 48), (1152, 48)]),
    (3, 1, 320, "swish", [(1152, 48)]),
)
_MOBILENET = (
    (3, 1, 16, "relu", [(16, 0)]),
    (3, 2, 24, "relu", [(64, 0), (72, 0)]),
    (5, 2, 40, "relu", [(72, 24), (120, 32), (120, 32)]),
    (3, 2, 80, "hard_swish", [(240, 0), (200, 0), (184, 0), (184, 0)]),
    (3, 1, 112, "hard_swish", [(480, 120), (672, 168)]),
    (5, 2, 160, "hard_swish", [(672, 168), (960, 240), (960, 240)]),
)


def build(
    size: int | tuple[int, int], bands: int, norm: str, taps: Sequence[str], mobile: bool = False
) -> tuple[Tensor, list[Tensor]]:
    """The input, and the maps named in `taps` or else the last one."""
    images, x = normalised_input(size)
    outer, stages = ("hard_swish", _MOBILENET) if mobile else ("swish", _EFFICIENTNET)
    x = ConvNorm(stages[0][-1][0][0], 3, 2, outer, norm, name="conv_stem")(x)
    maps = {}
    for stage, (kernel_size, stride, filters, activation, blocks) in enumerate(stages):
        for block, (inner, gate) in enumerate(blocks):
            name, step = f"blocks.{stage}.{block}", 1 if block else stride
            y = ConvNorm(inner, 1, 1, activation, norm, name=f"{name}.conv_pw")(x) if stage else x
            y = ConvNorm(None, kernel_size, step, activation, norm, name=f"{name}.conv_dw")(y)
            maps[f"{name}.conv_dw"] = y
            y = SqueezeExcite(gate, mobile, name=f"{name}.se")(y) if gate else y
            y = ConvNorm(filters, norm=norm, name=f"{name}.{'conv_pwl' if stage else 'conv_pw'}")(y)
            x = maps[name] = layers.Add(name=f"{name}.add")([x, y]) if x.shape == y.shape else y
            if taps and maps.keys() >= set(taps):
                return images, [maps[tap] for tap in taps]
    width, name = (960, "blocks.6.0.conv") if mobile else (1280, "conv_head")
    return images, [ConvNorm(width, 1, 1, outer, norm, name=name)(x)]


def adapt(checkpoint: Checkpoint, model: Model) -> Checkpoint:
    """MobileNetV3's `conv_head`, the one with a bias, comes after the pooling."""
    pooled = {"conv_head.weight", "conv_head.bias"} if "conv_head.bias" in checkpoint else set()
    return {name: each for name, each in checkpoint.items() if name not in pooled}
