from typing import Any

import keras
import numpy as np
from keras import ops

from .. import geometry
from ..base import Shape, Tensor, check_positive, register


@register
class TurnPooling(keras.Layer):
    """TI-pooling (Laptev et al. 2016): one trunk on several turns, and each feature's maximum.

    Shapes: [batch, size, size, bands] to [batch, 1, 1, channels].
    """

    def __init__(self, trunk: keras.Model, turns: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.trunk, self.turns = trunk, check_positive("turns", turns)
        self.built = True

    def call(self, images: Tensor, training: bool = False) -> Tensor:
        turns = geometry.rotation(np.arange(self.turns) * 360 / self.turns)
        warps = ops.tile(turns, (ops.shape(images)[0], 1, 1))
        images = geometry.repeat(ops.cast(images, "float32"), self.turns)
        turned = (geometry.warp if 4 % self.turns else geometry.permute)(images, warps)
        features = ops.mean(self.trunk(turned, training=training), (1, 2))
        return ops.max(ops.reshape(features, (-1, self.turns, 1, features.shape[-1])), 1, True)

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return (input_shape[0], 1, 1, self.trunk.output_shape[-1])

    def get_config(self) -> dict[str, Any]:
        trunk = keras.saving.serialize_keras_object(self.trunk)
        return {**super().get_config(), "trunk": trunk, "turns": self.turns}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> "TurnPooling":
        return cls(**{**config, "trunk": keras.saving.deserialize_keras_object(config["trunk"])})
