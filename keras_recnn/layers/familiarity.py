from typing import Any

import keras
from keras import ops

from ..base import Shape, Tensor, register


@register
class Familiarity(keras.Layer):
    """How unlike the training images an embedding is, in deviations above the usual.

    Embeddings are compared in the space where the scatter within classes is white. There are two
    measures, and the score is the larger once each is standardised:

    - the log distance to the nearest class mean, which finds images of another kind;
    - the angle to the nearest class mean, which finds unknown classes of the same kind.

    Whitening thousands of channels would take a matrix larger than the backbone, so the one thing
    that needs all of it, an embedding's length, comes from a random `sketch` of that matrix.

    Shapes: [batch, channels] to scores, [batch], and whether each is above `limit`.
    """

    def __init__(self, num_classes: int, sketch_size: int = 384, **kwargs: Any) -> None:
        super().__init__(**{**kwargs, "dtype": "float32"})
        self.num_classes, self.sketch_size = num_classes, sketch_size

    def build(self, input_shape: Shape) -> None:
        def fixed(name: str, *shape: int, start: str = "zeros") -> keras.Variable:
            return self.add_weight(shape, start, trainable=False, name=name)

        channels = input_shape[-1]
        self.centre = fixed("centre", channels)
        self.sketch = fixed("sketch", channels, self.sketch_size)
        # Gives the whitened embedding's component along each class mean.
        self.directions = fixed("directions", channels, self.num_classes)
        self.class_lengths = fixed("class_lengths", self.num_classes)
        self.usual, self.gain, self.limit = fixed("usual", 2), fixed("gain", 2), fixed("limit")

    def measures(self, embeddings: Tensor) -> Tensor:
        """The two measures, [batch, 2], before they are standardised."""
        centred = embeddings - self.centre
        square = ops.sum(ops.square(ops.matmul(centred, self.sketch)), -1, keepdims=True) + 1e-6
        along = ops.matmul(centred, self.directions)
        gaps = ops.maximum(square - ops.square(along), 1e-6) + ops.square(
            along - self.class_lengths
        )
        return ops.stack([ops.log(ops.min(gaps, -1)), -ops.max(along / ops.sqrt(square), -1)], -1)

    def call(self, embeddings: Tensor) -> tuple[Tensor, Tensor]:
        scores = ops.max((self.measures(embeddings) - self.usual) * self.gain, -1)
        return scores, scores > self.limit

    def get_config(self) -> dict[str, Any]:
        own = {"num_classes": self.num_classes, "sketch_size": self.sketch_size}
        return {**super().get_config(), **own}
