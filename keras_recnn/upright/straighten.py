"""The estimator as a layer: before any model, or as a classifier's pose step."""

from typing import Any

import keras
from keras import ops

from .. import geometry
from ..base import Layer, Shape, Tensor, register
from ..layers import CanonicalPose
from ..layers.bands import gain_to_bytes
from .estimator import UprightEstimator, pretrained_estimator


def undo_estimates(images: Tensor, found: dict[str, Tensor], min_confidence: float) -> Tensor:
    angles = ops.where(found["confidence"] >= min_confidence, found["angle"], 0.0)
    return geometry.warp_frames(ops.cast(images, "float32"), geometry.turns_by(-angles))


class _WithEstimator(Layer):
    def __init__(self, estimator: UprightEstimator | None = None, **kwargs: Any) -> None:
        super().__init__(**{**kwargs, "dtype": "float32"})
        self.estimator = pretrained_estimator() if estimator is None else estimator
        self.estimator.trainable = False
        # Keras compiles for a GPU with XLA, which lacks TensorFlow's warp and its soft resize.
        self.supports_jit = keras.backend.backend() != "tensorflow"

    def estimate(self, images: Tensor) -> dict[str, Tensor]:
        """The estimator's outputs, for the middle squares of photos of any size."""
        _, height, width, _ = ops.shape(images)
        known, size = None not in images.shape[1:3], self.estimator.input_shape[1]
        side = min(height, width) if known else ops.minimum(height, width)
        top, left = (height - side) // 2, (width - side) // 2
        square = ops.cast(images[:, top : top + side, left : left + side], "float32")
        shrinks = not known or side > size
        small = ops.image.resize(
            square, (size, size), antialias=shrinks, data_format="channels_last"
        )
        return self.estimator(ops.stop_gradient(ops.tile(small, (1, 1, 1, 3 // small.shape[-1]))))


@register
class Straighten(_WithEstimator):
    """Turns each photo upright within its frame, and fills the corners by reflection.

    Args:
        estimator: by default `pretrained_estimator()`. It is frozen.
        min_confidence: a photo that the estimator is less sure of stays as it is.

    Shapes: [batch, height, width, 3 or 1], in and out, from 0 to 255 or to 1. Always float32.
    """

    def __init__(
        self, estimator: UprightEstimator | None = None, min_confidence: float = 0.5, **kwargs: Any
    ) -> None:
        super().__init__(estimator, **kwargs)
        self.min_confidence = min_confidence

    def build(self, input_shape: Shape) -> None:
        if len(input_shape) != 4 or input_shape[-1] not in (1, 3):
            raise ValueError(
                f"Straighten needs [batch, height, width, 3 or 1] photos, but got {input_shape}."
            )

    def call(self, images: Tensor) -> Tensor:
        found = self.estimate(images * gain_to_bytes(images))
        return undo_estimates(images, found, self.min_confidence)

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return input_shape


@register
class UprightPose(_WithEstimator, CanonicalPose):
    """A `CanonicalPose` that goes on to turn each photo upright. Quarter turns stay exact."""

    @property
    def _turns_freely(self) -> bool:
        return True

    def _remaining_turn(self, images: Tensor, centroid: Tensor) -> Tensor:
        return geometry.turns_by(-self.estimate(images)["angle"])
