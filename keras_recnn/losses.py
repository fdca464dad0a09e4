"""The semantic fusion loss (Eq. 15 to 17)."""

from typing import Any

import keras
from keras import ops

from .base import Tensor, register


def _targets(labels: Tensor, logits: Tensor, smoothing: float) -> Tensor:
    classes = logits.shape[-1]
    if len(labels.shape) < 2 or labels.shape[-1] != classes:
        labels = ops.one_hot(ops.cast(ops.reshape(labels, (-1,)), "int32"), classes)
    return ops.cast(labels, logits.dtype) * (1 - smoothing) + smoothing / classes


def classwise_crossentropy(labels: Tensor, logits: Tensor, smoothing: float = 0.0) -> Tensor:
    """Binary cross-entropy of each class's softmax probability, averaged over classes (Eq. 15).

    `labels` are class indices, [batch] or [batch, 1], or one-hot rows. The result, [batch], is
    finite for any finite logits.
    """
    labels, log_p = _targets(labels, logits, smoothing), ops.log_softmax(logits)
    # 1 - p cancels only for the top class, as no other exceeds a half. For that one it is the sum
    # of the others.
    top = ops.cast(ops.one_hot(ops.argmax(logits, -1), logits.shape[-1]), "bool")
    log_others = ops.logsumexp(ops.where(top, -1e30, log_p), -1, keepdims=True)
    log_not_p = ops.where(top, log_others, ops.log1p(-ops.where(top, 0.0, ops.exp(log_p))))
    return -ops.mean(labels * log_p + (1 - labels) * log_not_p, -1)


@register
class ClasswiseCrossentropy(keras.losses.Loss):
    """One term of the semantic fusion loss (Eq. 15 or 16), from [batch, classes] logits."""

    def __init__(self, label_smoothing: float = 0.0, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.label_smoothing = label_smoothing

    def call(self, y_true: Tensor, y_pred: Tensor) -> Tensor:
        return classwise_crossentropy(y_true, y_pred, self.label_smoothing)

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "label_smoothing": self.label_smoothing}


@register
class SemanticFusionLoss(keras.losses.Loss):
    """L_cls + α · L_rgl (Eq. 17), for a model made by `add_recnn_head`.

    It takes [batch, 2, classes]: the class logits, then the rotation logits.

    Args:
        label_smoothing: the share of each label that L_cls spreads over all classes.
        classwise: False takes ordinary cross-entropy for both terms, instead of Eq. 15 and 16.
        multi_label: an image may have any number of the classes. Labels are then rows of 0 and 1,
            and each class has a sigmoid in place of the softmax.
    """

    def __init__(
        self,
        alpha: float = 5e-4,
        label_smoothing: float = 0.0,
        classwise: bool = True,
        multi_label: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        if not alpha >= 0:
            raise ValueError(f"`alpha` needs a number of at least 0, but got {alpha!r}.")
        self.alpha, self.label_smoothing, self.classwise = alpha, label_smoothing, classwise
        self.multi_label = multi_label

    def classification_term(self, labels: Tensor, logits: Tensor) -> Tensor:
        """L_cls of each example, from [batch, classes] logits."""
        return self._crossentropy(labels, logits, self.label_smoothing)

    def rotation_term(self, labels: Tensor, logits: Tensor) -> Tensor:
        """L_rgl of each example, from [batch, classes] logits."""
        return self._crossentropy(labels, logits, 0.0)

    def _crossentropy(self, labels: Tensor, logits: Tensor, smoothing: float) -> Tensor:
        if self.multi_label:
            return ops.mean(ops.softplus(logits) - _targets(labels, logits, smoothing) * logits, -1)
        if self.classwise:
            return classwise_crossentropy(labels, logits, smoothing)
        return -ops.sum(_targets(labels, logits, smoothing) * ops.log_softmax(logits), -1)

    def call(self, y_true: Tensor, y_pred: Tensor) -> Tensor:
        if len(y_pred.shape) != 3 or y_pred.shape[1] != 2:
            raise ValueError(
                "SemanticFusionLoss needs class and rotation logits stacked as "
                f"[batch, 2, classes], but got {tuple(y_pred.shape)}."
            )
        rotation = self.rotation_term(y_true, y_pred[:, 1])
        return self.classification_term(y_true, y_pred[:, 0]) + self.alpha * rotation

    def get_config(self) -> dict[str, Any]:
        names = ("alpha", "label_smoothing", "classwise", "multi_label")
        return {**super().get_config(), **{name: getattr(self, name) for name in names}}
