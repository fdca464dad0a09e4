from typing import Any

import keras
from keras import ops

from ..base import Shape, Tensor, register


@register
class PatchConv(keras.Layer):
    """A convolution as slices and one product, for the cases that Keras's own does not serve.

    `Conv2D` refuses a stride with a dilation, and sends groups through XLA, which TF Serving lacks.
    The zero padding is what keeps the side at side / stride, rounded up.
    """

    def __init__(
        self,
        filters: int,
        kernel_size: int = 3,
        stride: int = 1,
        dilation: int = 1,
        groups: int = 1,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.filters, self.kernel_size, self.stride = filters, kernel_size, stride
        self.dilation, self.groups = dilation, groups
        self._reach = (kernel_size - 1) * dilation + 1
        self._margin = -((stride - self._reach) // 2)

    def build(self, input_shape: Shape) -> None:
        shape = (self.kernel_size, self.kernel_size, input_shape[-1] // self.groups, self.filters)
        self.kernel = self.add_weight(shape, "lecun_normal", name="kernel")
        self.bias = self.add_weight((self.filters,), "zeros", name="bias")

    def call(self, x: Tensor) -> Tensor:
        _, rows, columns, _ = self.compute_output_shape(x.shape)
        groups, margin = self.groups, (self._margin,) * 2

        def taps(count: int) -> list[slice]:
            starts = range(0, self._reach, self.dilation)
            return [slice(at, at + (count - 1) * self.stride + 1, self.stride) for at in starts]

        x = ops.pad(x, ((0, 0), margin, margin, (0, 0)))
        x = ops.concatenate([x[:, :, tap] for tap in taps(columns)], -1)
        x = ops.concatenate([x[:, tap] for tap in taps(rows)], -1)
        length = self.kernel_size**2 * self.kernel.shape[2]
        x = ops.reshape(x, (-1, self.kernel_size**2, groups, self.kernel.shape[2]))
        x = ops.reshape(ops.transpose(x, (2, 0, 1, 3)), (groups, -1, length))
        kernel = ops.transpose(ops.reshape(self.kernel, (length, groups, -1)), (1, 0, 2))
        x = ops.transpose(ops.matmul(x, kernel), (1, 0, 2))
        return ops.reshape(x, (-1, rows, columns, self.filters)) + self.bias

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        sides = ((n + 2 * self._margin - self._reach) // self.stride + 1 for n in input_shape[1:3])
        return (input_shape[0], *sides, self.filters)

    def get_config(self) -> dict[str, Any]:
        names = ("filters", "kernel_size", "stride", "dilation", "groups")
        return {**super().get_config(), **{name: getattr(self, name) for name in names}}
