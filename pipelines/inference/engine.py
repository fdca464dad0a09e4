"""Runs a Keras classifier over batches of prepared images."""

import functools
from typing import Any

from keras_recnn import Classifier

from ..data.reading import Reading
from ..runtime import frozen
from .outputs import Outputs, Runner


class KerasEngine:
    """The model's weights are taken as they are when a graph is first needed."""

    def __init__(self, model: Classifier) -> None:
        self.model = model
        self.classes = model.class_names
        self.positive = model.decision.positive
        self.reading = Reading.from_dict(model.metadata["reading"])
        self.usual_side = model.metadata["usual_side"]
        self._graphs: dict[tuple[int, bool], Any] = {}

    @functools.cached_property
    def trunk(self) -> Any:
        """Traced once, for every graph that contains it."""
        return frozen(self.model.trunk.variables, self.model.trunk, self.model.input_shape[1:])

    def graph(self, views: int | None = None, pose: bool = True) -> Any:
        """`Classifier.analyse` as a TensorFlow function with no variables."""
        enabled = self.model.pose.enabled
        key = (views or self.model.views, pose and enabled)
        if key not in self._graphs:
            analyse = functools.partial(self.model.analyse, views=key[0], trunk=self.trunk)
            in_trunk = set(map(id, self.model.trunk.variables))
            variables = [each for each in self.model.variables if id(each) not in in_trunk]
            self.model.pose.enabled = key[1]
            try:
                self._graphs[key] = frozen(variables, analyse, self.model.input_shape[1:])
            finally:
                self.model.pose.enabled = enabled
        return self._graphs[key]

    def runner(self, views: int | None = None, pose: bool = True) -> Runner:
        """A thread-safe function from a batch to its outputs, and the batch size that suits it."""
        graph = self.graph(views, pose)
        return lambda images: as_arrays(graph(images)), batch_size(self.model, views)


def as_arrays(tensors: dict[str, Any]) -> Outputs:
    return {name: tensor.numpy() for name, tensor in tensors.items()}


def batch_size(model: Classifier, views: int | None = None) -> int:
    """Enough images to fill the cores, and few enough that their activations stay in cache."""
    import tensorflow as tf

    _, size, _, bands = model.input_shape
    budget = 8 * 192**2 * (8 if tf.config.list_logical_devices("GPU") else 1)
    return max(1, min(256, budget // (size**2 * -(-bands // 3) * (views or model.views))))
