from typing import Any

import keras
import numpy as np
from keras import ops

from .. import geometry
from ..base import Shape, Tensor, check_positive, child_policy, register


@register
class GroupConv(keras.Layer):
    """A convolution with every filter at `turns` angles, batch normalisation and ReLU.

    With four turns it is the P4 convolution of Cohen and Welling (2016). With more, filters are
    sums of rings times circular harmonics, which turn without interpolation (Weiler et al. 2018).
    A quarter turn of the input turns the output and shifts its angles, exactly. For that, a stride
    of 2 needs an even kernel and an even side.

    Args:
        fields: how many filters there are at each angle.
        lift: whether the input is an ordinary image or map, without angles.
        pool: gives each field's largest response over the angles, which has none either.

    Shapes: [batch, side, side, turns · fields], with the angle as the slower index.
    """

    def __init__(
        self,
        fields: int,
        kernel_size: int,
        turns: int,
        stride: int = 1,
        lift: bool = False,
        pool: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        if check_positive("turns", turns) % 4:
            raise ValueError(f"`turns` needs a multiple of 4, but got {turns}.")
        self.fields, self.kernel_size, self.turns = fields, kernel_size, turns
        self.stride, self.lift, self.pool = stride, lift, pool
        self.batch_norm = keras.layers.BatchNormalization(
            momentum=0.9, epsilon=1e-5, name="batch_norm", **child_policy(self)
        )

    def build(self, input_shape: Shape) -> None:
        self.basis = _basis(self.kernel_size, self.turns)
        shape = (self.basis.shape[-1], input_shape[-1], self.fields)
        self.kernel = self.add_weight(shape, "he_normal", name="kernel")
        self.batch_norm.build((None, self.fields))

    def call(self, x: Tensor, training: bool = False) -> Tensor:
        channels, size = x.shape[-1], self.kernel_size
        flat = ops.reshape(self.kernel, (self.basis.shape[-1], -1))
        turned = ops.matmul(ops.cast(self.basis.reshape(-1, flat.shape[0]), flat.dtype), flat)
        each = ops.unstack(ops.reshape(turned, (self.turns, size * size, channels, self.fields)))
        if not self.lift:
            each = [ops.roll(k, turn * channels // self.turns, 1) for turn, k in enumerate(each)]
        kernel = ops.reshape(ops.concatenate(each, -1), (size, size, channels, -1))
        x = ops.conv(x, kernel, self.stride, "same", "channels_last")
        sides = x.shape[1:3]
        if self.pool:
            x = ops.max(ops.reshape(x, (-1, self.turns, self.fields)), 1)
        x = ops.relu(self.batch_norm(ops.reshape(x, (-1, self.fields)), training=training))
        return ops.reshape(x, (-1, *sides, self.fields * (1 if self.pool else self.turns)))

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        sides = (-(-side // self.stride) for side in input_shape[1:3])
        return (input_shape[0], *sides, self.fields * (1 if self.pool else self.turns))

    def get_config(self) -> dict[str, Any]:
        names = ("fields", "kernel_size", "turns", "stride", "lift", "pool")
        return {**super().get_config(), **{name: getattr(self, name) for name in names}}


def _basis(size: int, turns: int) -> np.ndarray:
    """[turns, pixels, filters]: the filters that kernels are made of, at each angle."""
    angles = np.arange(turns) * 360 / turns
    if turns == 4:
        return geometry.turning_matrices(size, size, angles)
    x, y = (geometry.rotation(angles) @ np.stack(geometry.offsets(size, size))).swapaxes(0, 1)
    radius, direction, filters = np.hypot(x, y), np.arctan2(y, x), []
    for ring in np.arange((size + 1) % 2 * 0.7, size / 2, 1):
        profile = np.exp(-((radius - ring) ** 2) / (2 * 0.6**2))
        filters.append(profile)
        for order in range(1, min(int(2 * ring), 3) + 1):  # Higher ones would alias on the grid.
            filters += [
                profile * (radius > 0) * wave(order * direction) for wave in (np.cos, np.sin)
            ]
    basis = np.stack(filters, -1)
    return (basis / np.sqrt(np.square(basis).sum(1).mean(0))).astype("float32")
