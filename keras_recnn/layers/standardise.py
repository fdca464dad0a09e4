import keras

from ..base import Shape, Tensor, register


@register
class Standardise(keras.Layer):
    """(x − mean) · gain for each channel, with statistics that are set once and never trained."""

    def build(self, input_shape: Shape) -> None:
        self.mean = self.add_weight(input_shape[-1:], "zeros", trainable=False, name="mean")
        self.gain = self.add_weight(input_shape[-1:], "ones", trainable=False, name="gain")

    def call(self, features: Tensor) -> Tensor:
        return (features - self.mean) * self.gain

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return input_shape
