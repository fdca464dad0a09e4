"""RE-CNN's head with some of its modules left out (Table 6)."""

from typing import Any

import numpy as np
from keras import ops

from ..base import Tensor, check_choice, register
from .heads import RECNNHead

MODULES = ("tl", "tl+kis", "tl+kis+kia", "tl+sf", "tl+kis+sf", "tl+gain")


@register
class AblatedHead(RECNNHead):
    """`modules` names what stays: the transitional layer, selection, aggregation and fusion.

    Without selection every position has the same weight. Without fusion the logits are the mean
    over all turned copies, and the rotation logits are zero. The weights of a copy sum to one, so
    its pooling is a sum, which keeps the logits at one scale in every variant but
    those with aggregation, whose sum of the copies makes them about nine times as large. "tl+gain"
    is the control for that: it only multiplies the logits by the number of copies.
    """

    def __init__(self, num_classes: int, modules: str, **kwargs: Any) -> None:
        super().__init__(num_classes, **kwargs)
        self.modules = check_choice("modules", modules, MODULES)
        self.selection.trainable = "kis" in modules

    def _gain(self) -> int:
        return len(self.confidence.turns) if "gain" in self.modules else 1

    def _attention(self, copies: Tensor) -> tuple[Tensor, Tensor]:
        if "kis" in self.modules:
            copy_weights, sum_weights = self.selection(copies)
        else:
            even = self._gain() / self.confidence.turns.shape[1]
            copy_weights = ops.ones_like(copies[..., :1]) * even
            sum_weights = copy_weights[:, 0]
        return copy_weights, sum_weights * float("kia" in self.modules)

    def call(self, features: Tensor) -> Tensor:
        copies = self.confidence(self.standardise(features))
        instances = self.aggregation([copies, *self._attention(copies)])
        if "sf" in self.modules:
            return ops.stack(self.fusion(instances), 1)
        logits = ops.mean(ops.sum(ops.cast(instances, self.variable_dtype), (2, 3)), 1)
        return ops.stack([logits, ops.zeros_like(logits)], 1)

    def _counted_turns(self) -> np.ndarray:
        """Each copy's turning matrix, times the copy's part in the logits."""
        turns = self.confidence.turns
        parts = (
            np.eye(len(turns))[0] if "sf" in self.modules else np.full(len(turns), 1 / len(turns))
        )
        return (turns * parts[:, None, None]).astype("float32")

    def resting_weights(self) -> np.ndarray:
        turns = self._gain() * self._counted_turns() + self.confidence.turns * (
            "kia" in self.modules
        )
        return np.asarray(turns.sum((0, 1)) / turns.shape[1], "float32")

    def shares(self, features: Tensor) -> Tensor:
        copies = self.confidence(self.standardise(features))
        copy_weights, sum_weights = self._attention(copies)
        turns, positions = self.confidence.turns, self.confidence.turns.shape[1]
        carried = ops.matmul(
            ops.reshape(copy_weights, (-1, len(turns) * positions)),
            self._counted_turns().reshape(-1, positions),
        ) + ops.matmul(ops.reshape(sum_weights, (-1, positions)), turns.sum(0))
        return ops.reshape(carried, (-1, *sum_weights.shape[1:])) * copies[:, 0]
