"""The only private names of Keras that are used. They are why pyproject.toml holds it to 3.15."""

from typing import Any

from ..backend import keras


def nested_layers(layer: keras.Layer) -> list[keras.Layer]:
    """It and all the layers within it. The public `Model.layers` goes only one level down."""
    return list(layer._flatten_layers())


class PrebuiltModel(keras.Model):
    """A model whose weights, metrics and optimiser are all built before `fit` is called."""

    def _maybe_symbolic_build(self, iterator: Any = None, data_batch: Any = None) -> None:
        """Keras's own averages a batch over the workers, which fails (keras#20585)."""
