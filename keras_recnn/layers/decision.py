from collections.abc import Sequence
from typing import Any

import keras
from keras import ops

from ..base import Shape, Tensor, register


@register
class Decision(keras.Layer):
    """Turns logits into calibrated probabilities and a class, and holds the class names.

    Probabilities are softmax(logits / temperature + offsets). The class is the most probable one
    or, given a `threshold`, the `positive` of two classes whenever its probability reaches it.

    Shapes: [batch, classes] to probabilities, [batch, classes], and class indices, [batch].
    """

    def __init__(
        self,
        class_names: Sequence[str],
        positive: str | None = None,
        threshold: float | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**{**kwargs, "dtype": "float32"})
        if threshold is not None and (len(class_names) != 2 or positive not in class_names):
            raise ValueError(
                "`threshold` needs two classes, one of them `positive`, "
                f"but got {list(class_names)} and {positive!r}."
            )
        self.class_names = list(class_names)
        self.positive, self.threshold = positive, threshold

    def build(self, input_shape: Shape) -> None:
        self.temperature = self.add_weight((), "ones", trainable=False, name="temperature")
        self.offsets = self.add_weight(input_shape[-1:], "zeros", trainable=False, name="offsets")

    def call(self, logits: Tensor) -> tuple[Tensor, Tensor]:
        probabilities = ops.softmax(logits / self.temperature + self.offsets)
        if self.threshold is None:
            # Through integers, as Keras's argmax of floats uses a bitcast that ONNX lacks.
            top = probabilities >= ops.max(probabilities, -1, keepdims=True)
            return probabilities, ops.argmax(ops.cast(top, "int32"), -1)
        positive = self.class_names.index(str(self.positive))
        reached = probabilities[:, positive] >= self.threshold
        return probabilities, ops.cast(ops.where(reached, positive, 1 - positive), "int32")

    def get_config(self) -> dict[str, Any]:
        return {
            **super().get_config(),
            "class_names": list(self.class_names),
            "positive": self.positive,
            "threshold": self.threshold,
        }
