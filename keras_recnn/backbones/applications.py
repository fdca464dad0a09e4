"""Backbones from Keras Applications, each behind its own preprocessing."""

import importlib
from pathlib import Path
from typing import Any

import keras
import numpy as np
from keras import layers

from ..base import Layer, Shape, Tensor, register
from .hub import WeightsError

_DEVIATIONS = (0.229, 0.224, 0.225)  # Of ImageNet's colours.


@register
class ApplicationPreprocessing(Layer):
    """The `preprocess_input` of one class in `keras.applications`."""

    def __init__(self, application: str, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.application = application

    def call(self, images: Tensor) -> Tensor:
        family = getattr(keras.applications, self.application).__module__
        return importlib.import_module(family).preprocess_input(images, "channels_last")

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return input_shape


def build(
    application: str, shape: Shape, source: str | None, fixed_norm: bool, tapped: bool
) -> tuple[Tensor, list[Tensor]]:
    """The input, and the last map or, if `tapped`, the last at each of the two coarsest sizes."""
    if source not in (None, "keras") and not Path(str(source)).is_file():
        raise WeightsError(f"There is no weights file at {source}.")
    try:
        network = getattr(keras.applications, application)(
            include_top=False,
            weights="imagenet" if source == "keras" else source,
            input_shape=(*shape, 3),
        )
    except Exception as error:  # Keras reports a failed download as a plain Exception.
        if source is None:
            raise
        cause = str(error).strip().splitlines()[0]
        raise WeightsError(
            f"Keras could not load {'its ImageNet weights' if source == 'keras' else source} for "
            f"{application} ({cause}); pass a downloaded `notop` .h5 file as the weights, or none."
        ) from error

    for layer in network.layers:
        if isinstance(layer, layers.BatchNormalization):
            layer.trainable = not (fixed_norm and source)
            # Keras's 0.99 or more leaves the statistics far behind on a schedule of a few epochs.
            layer.momentum = 0.9
        # EfficientNet's own file has deviations in the place of variances. Keras makes up for that
        # with one more layer, but only if it has downloaded the file itself.
        is_local_input = isinstance(layer, layers.Normalization) and source not in (None, "keras")
        if (
            is_local_input
            and layer.weights
            and np.allclose(layer.get_weights()[1], _DEVIATIONS, atol=1e-3)
        ):
            layer.adapt_variance.assign(np.square(layer.get_weights()[1]))
            layer.finalize_state()
    outputs = [network.output]
    if tapped:
        outputs.insert(0, _last_finer_map(network))
    images = keras.Input((*shape, 3))
    pixels = ApplicationPreprocessing(application, name="preprocessing")(images)
    maps = keras.Model(network.input, outputs, name="network")(pixels)
    return images, keras.tree.flatten(maps)


def _last_finer_map(network: keras.Model) -> Tensor:
    """The last activation before the network's final halving."""
    final_side = network.output.shape[1]
    for layer in reversed(network.layers):
        activates = isinstance(layer, layers.Activation | layers.ReLU) or (
            isinstance(layer, layers.Conv2D) and layer.activation is not keras.activations.linear
        )
        if activates and layer.output.shape[1] > final_side:
            return layer.output
    raise ValueError(f"{network.name} has no earlier stage to tap.")
