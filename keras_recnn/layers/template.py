import math

import keras
from keras import ops

from ..base import Shape, Tensor, check_map, child_policy, register
from .standardise import Standardise


@register
class TemplateLayer(keras.Layer):
    """One convolution as large as the whole feature map, on standardised channels.

    Shapes: [batch, height, width, channels] to one logit, [batch, 1]. Its sigmoid is the paper's
    score: 0 for upright, 1 for turned.
    """

    def build(self, input_shape: Shape) -> None:
        check_map(self, input_shape)
        self.standardise = Standardise(name="standardise", **child_policy(self))
        self.standardise.build(input_shape)
        self.kernel = self.add_weight((*input_shape[1:], 1), "zeros", name="kernel")
        self.bias = self.add_weight((1,), "zeros", name="bias")

    def call(self, features: Tensor) -> Tensor:
        # With one position to go to, the convolution is a product. The scale lets one learning rate
        # serve maps of any size.
        length = math.prod(features.shape[1:])
        flat = ops.reshape(self.standardise(features), (-1, length))
        return ops.matmul(flat, ops.reshape(self.kernel, (length, 1))) * length**-0.5 + self.bias

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return (input_shape[0], 1)
