from typing import Any

import keras
from keras import ops

from ..base import Shape, Tensor, check_map, check_positive, child_policy, register
from .standardise import Standardise


@register
class Spotter(keras.Layer):
    """A second opinion for evidence that fills one cell of the map, such as a small defect.

    It is not in the paper. Nine tenths of RE-CNN's logit comes from the sum of the turned copies,
    which spreads one cell's evidence round a ring. Here a small network scores each cell, and a
    class's logit is the soft maximum (log-mean-exp) of its scores, which one cell can decide.

    `mix` holds the weights of the head's logits and of these in a classifier's answer. It starts as
    (1, 0), which leaves this layer out.

    Shapes: [batch, height, width, channels] to each position's share of each logit,
    [batch, height, width, classes]. Summed over positions they give the logits.
    """

    def __init__(self, num_classes: int, units: int = 32, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.num_classes = check_positive("num_classes", num_classes)
        self.units = check_positive("units", units)
        self.standardise = Standardise(name="standardise", **child_policy(self))

    def build(self, input_shape: Shape) -> None:
        check_map(self, input_shape)
        self.standardise.build(input_shape)
        small = keras.initializers.VarianceScaling(0.3)
        self.hidden_kernel = self.add_weight(
            (input_shape[-1], self.units), small, name="hidden_kernel"
        )
        self.hidden_bias = self.add_weight((self.units,), "zeros", name="hidden_bias")
        start = keras.initializers.RandomNormal(0, 0.1)
        self.kernel = self.add_weight((self.units, self.num_classes), start, name="kernel")
        self.bias = self.add_weight((self.num_classes,), "zeros", name="bias")
        self.mix = self.add_weight(
            (2,), keras.initializers.Constant([1, 0]), trainable=False, name="mix"
        )

    def call(self, features: Tensor) -> Tensor:
        _, height, width, channels = features.shape
        cells = ops.reshape(self.standardise(features), (-1, channels))
        hidden = ops.relu(ops.matmul(cells, self.hidden_kernel) + self.hidden_bias)
        scores = ops.matmul(hidden, self.kernel) + self.bias
        scores = ops.reshape(scores, (-1, height * width, self.num_classes))
        peak = ops.stop_gradient(ops.max(scores, 1, keepdims=True))
        odds = ops.exp(scores - peak)
        logits = peak + ops.log(ops.mean(odds, 1, keepdims=True))
        shares = odds / ops.sum(odds, 1, keepdims=True) * logits
        return ops.reshape(shares, (-1, height, width, self.num_classes))

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return (*input_shape[:-1], self.num_classes)

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "num_classes": self.num_classes, "units": self.units}
