import keras
from keras import ops

from ..base import Shape, Tensor, register


@register
class SemanticFusion(keras.Layer):
    """Class logits and rotation logits from the aggregated instances (Eq. 13, 14).

    Class logits sum the 0° result over positions. Rotation logits sum the absolute differences
    between every other angle and 0°. The softmax of the equations is left to the loss, and under
    mixed precision the sums and the results are float32.

    Shapes: [batch, angles, height, width, classes] to two of [batch, classes].
    """

    def call(self, instances: Tensor) -> tuple[Tensor, Tensor]:
        instances = ops.cast(instances, self.variable_dtype)
        differences = ops.abs(instances[:, 1:] - instances[:, :1])
        return ops.sum(instances[:, 0], (1, 2)), ops.sum(differences, (1, 2, 3))

    def compute_output_spec(self, instances: Tensor) -> tuple[Tensor, ...]:
        shapes = self.compute_output_shape(instances.shape)
        return tuple(keras.KerasTensor(shape, self.variable_dtype) for shape in shapes)

    def compute_output_shape(self, input_shape: Shape) -> tuple[Shape, Shape]:
        return (input_shape[0], input_shape[-1]), (input_shape[0], input_shape[-1])
