"""RE-CNN's head on any Keras model, for the ordinary `compile`, `fit` and `predict`."""

from typing import Any

import keras

from ..base import Tensor, register
from ..losses import ClasswiseCrossentropy, SemanticFusionLoss
from .heads import RECNNHead


def _probabilities(logits: Tensor) -> Tensor:
    return keras.activations.softmax(logits[:, 0])


@register
class RECNNModel(keras.Model):
    """A functional model that ends in a `Head`, and so returns [batch, 2, classes] when called.

    `SemanticFusionLoss` gets both rows. Any other loss, every metric and `predict` get the class
    probabilities, [batch, classes], or the class logits if a loss says that it takes logits.
    """

    def compute_loss(
        self,
        x: Any = None,
        y: Any = None,
        y_pred: Any = None,
        sample_weight: Any = None,
        training: bool = True,
    ) -> Tensor:
        loss = next(iter(keras.tree.flatten(self.loss)), None)
        if isinstance(loss, ClasswiseCrossentropy) or getattr(loss, "from_logits", False):
            y_pred = y_pred[:, 0]
        elif not isinstance(loss, SemanticFusionLoss):
            y_pred = _probabilities(y_pred)
        return super().compute_loss(x, y, y_pred, sample_weight, training)

    def compute_metrics(self, x: Any, y: Any, y_pred: Any, sample_weight: Any = None) -> Any:
        return super().compute_metrics(x, y, _probabilities(y_pred), sample_weight)

    def predict_step(self, *arguments: Any) -> Any:
        outputs = super().predict_step(*arguments)
        if isinstance(outputs, tuple):  # On JAX, with the state.
            return _probabilities(outputs[0]), *outputs[1:]
        return _probabilities(outputs)


def add_recnn_head(
    backbone: keras.Model, num_classes: int, angle_step_degrees: float = 45, dropout: float = 0.2
) -> RECNNModel:
    """Puts RE-CNN's head on any model that gives a [batch, height, width, channels] map.

    >>> images = keras.Input((32, 32, 3))
    >>> backbone = keras.Model(images, keras.layers.Conv2D(8, 4, strides=4)(images))
    >>> model = add_recnn_head(backbone, num_classes=5)
    >>> model.compile("adam", SemanticFusionLoss(), metrics=["accuracy"])
    >>> model.predict(keras.ops.zeros((2, 32, 32, 3)), verbose=0).shape
    (2, 5)
    """
    if len(backbone.outputs) != 1:
        raise ValueError(f"`backbone` needs one output, but has {len(backbone.outputs)}.")
    features = keras.layers.Dropout(dropout, name="recnn_dropout")(backbone.outputs[0])
    logits = RECNNHead(num_classes, angle_step_degrees, name="recnn_head")(features)
    inputs = backbone.inputs[0] if isinstance(backbone, keras.Sequential) else backbone.input
    return RECNNModel(inputs, logits, name=f"{backbone.name}_recnn")
