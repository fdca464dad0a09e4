"""What is said of an image once it has logits: its class, and whether it is unfamiliar."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from keras import ops

from ..base import Layer, Shape, Tensor, register

_DISTANCE_SHARE = 0.4


@register
class Decision(Layer):
    """Turns logits into calibrated probabilities and a class, and holds the class names.

    Probabilities are softmax(logits / temperature + offsets). The offsets undo the class weights
    of training, so that probabilities assume the true shares of the classes.

    The class is the most probable one or, if `weighted`, the most probable before the offsets,
    which does not give up a rare class. Given a `threshold`, it is instead the best of the
    `positive` classes whenever their probabilities together reach that, and else the best of the
    others. If one class is `normal`, all the others count as positive.

    Shapes: [batch, classes] to probabilities, [batch, classes], and class indices, [batch].
    """

    def __init__(
        self,
        class_names: Sequence[str],
        positive: str | Sequence[str] | None = None,
        threshold: float | None = None,
        weighted: bool = False,
        normal: str | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**{**kwargs, "dtype": "float32"})
        self.class_names, self.normal = list(class_names), normal
        self.positive, self.threshold, self.weighted = positive, threshold, weighted
        if threshold is not None and not 0 < self.flagged.sum() < len(class_names):
            raise ValueError(
                "`threshold` needs a `normal` class, or some of the classes as `positive`, "
                f"but got {list(class_names)} and {positive!r}."
            )

    @property
    def flagged(self) -> np.ndarray:
        """Whether each class is one that the threshold looks for."""
        if self.normal is not None:
            return np.asarray(np.array(self.class_names) != self.normal)
        named = [self.positive] if isinstance(self.positive, str) else list(self.positive or ())
        return np.array([name in named for name in self.class_names])

    def build(self, input_shape: Shape) -> None:
        self.temperature = self.add_fixed("temperature", start="ones")
        self.offsets = self.add_fixed("offsets", input_shape[-1])

    def call(self, logits: Tensor) -> tuple[Tensor, Tensor]:
        probabilities = ops.softmax(logits / self.temperature + self.offsets)
        scores = logits if self.weighted else probabilities
        if self.threshold is None:
            return probabilities, _first_best(scores)
        together = ops.sum(ops.multiply(probabilities, self.flagged.astype("float32")), -1)
        best = [_first_best(ops.where(own, scores, -3e38)) for own in (self.flagged, ~self.flagged)]
        return probabilities, ops.cast(ops.where(together >= self.threshold, *best), "int32")


@register
class MultiLabelDecision(Decision):
    """For images that may have any number of the classes. Each has a sigmoid and a threshold.

    The index is of the class that is farthest above its threshold, or least far below it.
    """

    def build(self, input_shape: Shape) -> None:
        super().build(input_shape)
        self.thresholds = self.add_fixed("thresholds", input_shape[-1])

    def call(self, logits: Tensor) -> tuple[Tensor, Tensor]:
        probabilities = ops.sigmoid(logits / self.temperature + self.offsets)
        return probabilities, _first_best(probabilities - self.thresholds)

    def present(self, probabilities: Tensor) -> Tensor:
        return probabilities >= self.thresholds


def _first_best(scores: Tensor) -> Tensor:
    # Through integers, as Keras's argmax of floats uses a bitcast that ONNX lacks.
    return ops.argmax(ops.cast(scores >= ops.max(scores, -1, keepdims=True), "int32"), -1)


@register
class Familiarity(Layer):
    """How unlike the training images an embedding is, in deviations above the usual.

    Embeddings are compared in the space where the scatter within classes is white. There are two
    measures, and the score is the larger once each is standardised:

    - the log distance to the nearest class mean, which finds images of another kind;
    - the angle to the nearest class mean, which finds unknown classes of the same kind.

    Whitening thousands of channels would take a matrix larger than the backbone, so the one thing
    that needs all of it, an embedding's length, comes from a random `sketch` of that matrix.

    Args:
        joint: the second measure also counts how near the runner-up is, and adds some of the first.

    Shapes: [batch, channels] to scores, [batch], and whether each is above `limit`.
    """

    def __init__(
        self, num_classes: int, sketch_size: int = 384, joint: bool = False, **kwargs: Any
    ) -> None:
        super().__init__(**{**kwargs, "dtype": "float32"})
        self.num_classes, self.sketch_size, self.joint = num_classes, sketch_size, joint

    def build(self, input_shape: Shape) -> None:
        channels = input_shape[-1]
        self.centre = self.add_fixed("centre", channels)
        self.sketch = self.add_fixed("sketch", channels, self.sketch_size)
        # Gives the whitened embedding's component along each class mean.
        self.directions = self.add_fixed("directions", channels, self.num_classes)
        self.class_lengths = self.add_fixed("class_lengths", self.num_classes)
        self.usual = self.add_fixed("usual", 2)
        self.gain = self.add_fixed("gain", 2)
        self.limit = self.add_fixed("limit")

    def measures(self, embeddings: Tensor) -> Tensor:
        """The two measures, [batch, 2], before they are standardised."""
        centred = embeddings - self.centre
        square = ops.sum(ops.square(ops.matmul(centred, self.sketch)), -1, keepdims=True) + 1e-6
        along = ops.matmul(centred, self.directions)
        gaps = ops.maximum(square - ops.square(along), 1e-6) + ops.square(
            along - self.class_lengths
        )
        cosines = along / ops.sqrt(square)
        nearest = ops.max(cosines, -1)
        if self.joint:
            nearest -= ops.top_k(cosines, 2)[0][:, 1] / 2
        return ops.stack([ops.log(ops.min(gaps, -1)), -nearest], -1)

    def call(self, embeddings: Tensor) -> tuple[Tensor, Tensor]:
        distance, angle = ops.unstack((self.measures(embeddings) - self.usual) * self.gain, 2, -1)
        scores = ops.maximum(distance, angle + _DISTANCE_SHARE * self.joint * distance)
        return scores, scores > self.limit
