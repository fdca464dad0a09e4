"""Loads Keras models, and runs a classifier over batches of prepared images."""

import dataclasses
import functools
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from ..backend import frozen, keras, tf
from ..data.preprocess import ImageSpec, allowed_levels
from ..errors import UserError, import_extra
from .engine import Outputs, Runner

from keras_recnn import Classifier
from keras_recnn.backbones import WeightsError


class KerasEngine:
    """The model's weights are taken as they are when a graph is first needed."""

    def __init__(self, model: Classifier) -> None:
        self.model = model
        self.classes = model.class_names
        self.grades, self.multi_label = model.metadata.get("grades"), model.multi_label
        self.normal, positive = model.decision.normal, model.decision.positive
        self.positive = positive if isinstance(positive, str | None) else ",".join(positive)
        self.spec = ImageSpec.from_dict(model.metadata["reading"])
        if model.scaling is not None and self.spec.levels is None:  # From before version 0.3.
            peak = max(map(abs, [*model.scaling.low, *model.scaling.high]))
            self.spec = dataclasses.replace(self.spec, levels=allowed_levels(peak / 16, 2 * peak))
        self.usual_side = model.metadata["usual_side"]
        self.operating_point: dict[str, float] | None = None  # If it was set after training.
        self._graphs: dict[tuple[int, bool], Any] = {}

    @classmethod
    def load(cls, file: Path) -> "KerasEngine":
        if not isinstance(model := load_model(file), Classifier):
            raise UserError(f"{file} is not a classifier that keras-recnn trained.")
        return cls(model)

    @property
    def views(self) -> int:
        return self.model.views

    @functools.cached_property
    def trunk(self) -> Any:
        """Traced once, for every graph that contains it."""
        return frozen(self.model.trunk.variables, self.model.trunk, self.model.input_shape[1:])

    def graph(self, views: int | None = None, pose: bool = True) -> Any:
        """`Classifier.analyse` as a TensorFlow function with no variables."""
        enabled = self.model.pose.enabled
        key = (self.model.count_views(views), pose and enabled)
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


def positive_for(classes: list[str], positive: str | None) -> str | list[str] | None:
    """As `Decision` takes it."""
    return positive if positive in (None, *classes) else str(positive).split(",")


def as_arrays(tensors: dict[str, Any]) -> Outputs:
    return {name: tensor.numpy() for name, tensor in tensors.items()}


def batch_size(model: Classifier, views: int | None = None) -> int:
    """Enough images to fill the cores, and few enough that their activations stay in cache."""
    _, height, width, bands = model.input_shape
    budget = 8 * 192**2 * (8 if tf.config.list_logical_devices("GPU") else 1)
    return max(1, min(256, budget // (height * width * -(-bands // 3) * model.count_views(views))))


def load_model(file: Path) -> Any:
    try:
        return keras.saving.load_model(file, compile=False)
    except Exception as error:  # Archives, JSON and HDF5 each fail in their own way.
        if "keras_hub" in str(error):
            import_extra("keras_hub", "hub")
        raise UserError(f"{file} is missing or damaged ({type(error).__name__}).") from error


@contextmanager
def loading_weights() -> Iterator[None]:
    """Pretrained weights that cannot be had, or do not fit, are a mistake in the call."""
    try:
        yield
    except WeightsError as error:
        raise UserError(str(error)) from error
