"""From a feature map to logits: RE-CNN's head, and plain pooling to compare it with."""

from typing import Any

import keras
import numpy as np
from keras import ops

from ..base import Layer, Shape, Tensor, check_map, check_positive, child_policy, register
from ..layers import (
    KeyInstanceAggregation,
    KeyInstanceSelection,
    MultiAngleCCM,
    SemanticFusion,
    Standardise,
)


class Head(Layer):
    """A feature map, [batch, height, width, channels], to [batch, 2, classes].

    The two rows are the class logits and the rotation logits. Features first pass `standardise`,
    which changes nothing until its statistics are set.
    """

    confidence: MultiAngleCCM

    def __init__(self, num_classes: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.num_classes = check_positive("num_classes", num_classes)
        self.standardise = Standardise(name="standardise", **child_policy(self))

    def build(self, input_shape: Shape) -> None:
        check_map(self, input_shape)
        self.standardise.build(input_shape)
        self.confidence.build(input_shape)

    def resting_weights(self) -> np.ndarray:
        """How much each position counts in a logit while attention is even."""
        raise NotImplementedError

    def shares(self, features: Tensor) -> Tensor:
        """Each position's share of each class logit, [batch, height, width, classes].

        Summed over positions they give the logits.
        """
        raise NotImplementedError

    def embed(self, features: Tensor) -> Tensor:
        """[batch, channels]: the average of the map that an untrained head classifies."""
        weights = self.resting_weights()
        flat = ops.reshape(ops.cast(features, "float32"), (-1, len(weights), features.shape[-1]))
        return ops.sum(ops.multiply(flat, (weights / weights.sum())[:, None]), 1)

    def start_from(
        self,
        mean: np.ndarray,
        deviation: np.ndarray,
        kernel: np.ndarray,
        bias: np.ndarray,
        kernel_size: float = 1.0,
    ) -> None:
        """Makes the logits ((embedding − mean) / deviation) @ kernel + bias, at even attention.

        The stored kernel has the root mean square `kernel_size`, and the rest moves into the gain,
        so that a learning rate means the same on any data.
        """
        total = self.resting_weights().sum()
        size = float(np.sqrt(np.mean(np.square(kernel)))) / kernel_size or 1.0
        self.standardise.set_weights([mean, size / (total * deviation)])
        self.confidence.set_weights([kernel / size, bias / total])

    def compute_output_spec(self, features: Tensor) -> Tensor:
        return keras.KerasTensor((features.shape[0], 2, self.num_classes), self.variable_dtype)


@register
class RECNNHead(Head):
    """The paper's four layers in order (Eq. 5 to 14).

    With a step that divides 90°, a quarter turn of a square *feature map* only reorders the turned
    copies, except that the one counted twice changes; the class logits are then unchanged exactly
    at even attention, and closely otherwise. Turning the *image* is another matter, since no
    ordinary backbone is equivariant: `CanonicalPose` sees to that.

    Args:
        sharp: departs from the paper, so that a few cells can decide: attention is by class, and
            the sum of the copies has a learnt weight.
    """

    def __init__(
        self,
        num_classes: int,
        angle_step_degrees: float = 45,
        stddev: float = 1e-3,
        sharp: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(num_classes, **kwargs)
        self.angle_step_degrees, self.stddev, self.sharp = angle_step_degrees, stddev, sharp
        policy = child_policy(self)
        self.confidence = MultiAngleCCM(
            num_classes, angle_step_degrees, stddev, name="ccm", **policy
        )
        self.selection = KeyInstanceSelection(stddev, sharp, name="selection", **policy)
        self.aggregation = KeyInstanceAggregation(sharp, name="aggregation", **policy)
        self.fusion = SemanticFusion(name="fusion", **policy)

    def build(self, input_shape: Shape) -> None:
        super().build(input_shape)
        self.selection.build(copies := self.confidence.compute_output_shape(input_shape))
        self.aggregation.build([copies])

    def call(self, features: Tensor) -> Tensor:
        copies = self.confidence(self.standardise(features))
        return ops.stack(self.fusion(self.aggregation([copies, *self.selection(copies)])), 1)

    def resting_weights(self) -> np.ndarray:
        turns = self.confidence.turns
        return np.asarray((1 + turns.sum((0, 1))) / turns.shape[1], "float32")

    def shares(self, features: Tensor) -> Tensor:
        copies = self.confidence(self.standardise(features))
        copy_weights, sum_weights = self.selection(copies)
        # β weighs the sum of the turned copies, so it is carried back through every turn.
        all_turns = ops.cast(self.confidence.turns.sum(0), copies.dtype)
        betas = self.aggregation.gained(sum_weights)
        rows = ops.swapaxes(ops.reshape(betas, (-1, all_turns.shape[0], betas.shape[-1])), 1, 2)
        carried = ops.swapaxes(ops.matmul(rows, all_turns), 1, 2)
        weights = copy_weights[:, 0] + ops.reshape(carried, (-1, *betas.shape[1:]))
        if not self.sharp:
            return weights * copies[:, 0]
        # A map's level is no evidence for the place that attention happens to rest on.
        level = ops.mean(copies[:, 0], (1, 2), keepdims=True)
        return weights * (copies[:, 0] - level) + ops.mean(weights, (1, 2), keepdims=True) * level


@register
class PoolHead(Head):
    """Global average pooling and a linear layer. Its rotation logits are zero."""

    def __init__(self, num_classes: int, stddev: float = 1e-3, **kwargs: Any) -> None:
        super().__init__(num_classes, **kwargs)
        self.stddev = stddev
        self.confidence = MultiAngleCCM(num_classes, 360, stddev, name="ccm", **child_policy(self))

    def call(self, features: Tensor) -> Tensor:
        logits = ops.sum(ops.cast(self.shares(features), self.variable_dtype), (1, 2))
        return ops.stack([logits, ops.zeros_like(logits)], 1)

    def resting_weights(self) -> np.ndarray:
        positions = self.confidence.turns.shape[1]
        return np.full(positions, 1 / positions, "float32")

    def shares(self, features: Tensor) -> Tensor:
        return self.confidence(self.standardise(features))[:, 0] / self.confidence.turns.shape[1]
