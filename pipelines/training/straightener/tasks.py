"""The direct estimator and the paper's detectors, as tasks."""

import functools
from abc import abstractmethod
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.special import expit, log_softmax

from ... import storage
from ...backend import frozen, keras, tf, traced
from ...data.batches import images_of
from ...data.dataset import Dataset
from ...evaluation.straightener import measure
from ...exports.saved_model import write_straightener
from ...images.transforms import wrapped
from ...inference.straightener import Straightener
from ...runs.folder import RunFolder
from ...runs.tensorboard import Board
from ...settings import StraightenerConfig
from ..feature_cache import Features, fill_cache
from ..precision import building_in, computing_in, training_precision
from ..trainer import Task, Trainer
from ..workers import Workers
from .calibration import calibrate_estimator
from .views import draw_angles, training_view

from keras_recnn import geometry
from keras_recnn.layers import Standardise
from keras_recnn.upright import build_detector, build_estimator
from keras_recnn.upright.estimator import BINS

_CHUNK, _STATISTICS_VIEWS, _MOST_CALIBRATED, _MOST_TESTED = 16, 1024, 1200, 500
_TARGET_DEGREES = 1.3  # About how far from upright an "upright" photo is.
# The share of turned views that may score so low that a search would stop at them.
_FALSE_STOPS = 0.02


def _logits(head: keras.Layer, features: Any, training: bool = False) -> list[Any]:
    parts = [tf.cast(each, tf.float32) for each in features]
    return list(keras.tree.flatten(head(parts if len(parts) > 1 else parts[0], training=training)))


class _HeadTrainer(Trainer):
    def __init__(self, task: "StraightenerTask") -> None:
        super().__init__()
        own, shapes = task.model.head, [(None, *each.shape) for each in task.arrays.values()]
        self.head, self.term_loss = type(own).from_config(own.get_config()), task.loss()
        self.head.build(shapes if len(shapes) > 1 else shapes[0])
        self.compile_for(task.config.fit, task.steps, [f"{term}_loss" for term in task.TERMS])

    def call(self, features: Any, training: bool = False) -> list[Any]:
        return _logits(self.head, features, training)

    def objective(self, labels: Any, outputs: Any, weights: Any) -> tuple[Any, dict[str, Any]]:
        terms = [weights * self.term_loss.call(labels, logits) for logits in outputs]
        figures = {mean.name: each for mean, each in zip(self.means, terms, strict=True)}
        return tf.nn.compute_average_loss(tf.add_n(terms)), figures


class StraightenerTask(Task):
    """An example is one view of one photo. It has one array of features for each of `TERMS`."""

    TERMS: tuple[str, ...]
    config: StraightenerConfig
    times_its_test = True

    def __init__(
        self, config: StraightenerConfig, photos: Dataset, run: RunFolder, workers: Workers
    ) -> None:
        self.config, self.photos, self.run = config, photos, run
        weights = None if config.model.weights == "none" else config.model.weights
        self.model = model = self._build(weights)

        def encode(images: Any) -> dict[str, Any]:
            halves = (tf.cast(each, tf.float16) for each in model.features(images))
            return dict(zip(self.TERMS, halves, strict=True))

        precision = "float32" if config.model.svm else training_precision(config.fit)
        with computing_in(model.trunk, precision):
            self._encode = frozen(model.trunk.variables, encode, model.input_shape[1:])
        outputs = self._encode.get_concrete_function().structured_outputs
        self.arrays = {n: tf.TensorSpec(outputs[n].shape[1:], tf.float16) for n in self.TERMS}
        inputs = (tf.TensorSpec.from_tensor(outputs[name]) for name in self.TERMS)
        self._head = traced(lambda *features: _logits(model.head, features), *inputs)
        self.angles: dict[str, np.ndarray] = {}
        self.features = {name: self._features(name) for name in ("validation", "train")}
        fill_cache(self.features, run.checkpoint / "features", config.fit.cache_gb, workers)
        self.epoch_size = len(self.angles["train"])

        rows, layer = np.arange(min(self.epoch_size, _STATISTICS_VIEWS)), self._standardise()
        parts = np.split(rows, range(_CHUNK, len(rows), _CHUNK))
        sample = [self.features["train"].get(part, self.TERMS[0])[0] for part in parts]
        values = np.concatenate(sample, dtype="float32").reshape(-1, layer.mean.shape[0])
        deviation = values.std(0)
        layer.set_weights([values.mean(0), 1 / (deviation + 0.05 * deviation.mean() + 1e-6)])

    @abstractmethod
    def _build(self, weights: str | None) -> keras.Model: ...

    @abstractmethod
    def targets(self, angles: Any) -> Any:
        """For a tensor or an array of angles."""

    @abstractmethod
    def loss(self) -> keras.losses.Loss: ...

    @abstractmethod
    def _standardise(self) -> Standardise:
        """The layer that takes the statistics of the first of the features."""

    def _weights(self, targets: Any) -> Any:
        return tf.ones_like(targets[:, 0])

    def _features(self, split: str) -> Features:
        settings, fit, photos = self.config.model, self.config.fit, self.photos.split(split)
        images, random = images_of(photos), np.random.default_rng([fit.seed, 1, split == "train"])
        angles = draw_angles(settings, len(photos.samples), fit.cached_views, random).ravel()
        self.angles[split] = angles

        def view(photo: np.ndarray, row: int) -> np.ndarray:
            own = np.random.default_rng([fit.seed, 4, split == "train", row])
            return training_view(photo, angles[row], settings, own)

        def compute(rows: np.ndarray) -> Any:
            views = map(view, images(rows // fit.cached_views).numpy(), rows)
            return self._encode(np.stack(list(views), dtype="float32"))

        return Features(len(angles), self.arrays, compute, _CHUNK)

    def build_trainer(self) -> Trainer:
        with building_in("float32"):
            return _HeadTrainer(self)

    def load(self, rows: Any, places: Any) -> tf.data.Dataset:
        targets = self.targets(tf.gather(self.angles["train"].astype("float32"), rows))
        features = self.features["train"].read(rows, *self.TERMS)
        return features.map(lambda *each: (each, targets, self._weights(targets)))

    def validation_logits(self) -> list[np.ndarray]:
        """The head's outputs for the cached validation views."""
        held = self.features["validation"]
        chunks = held.in_order(lambda _, *each: self._head(*each), "Validating", *self.TERMS)
        return [np.concatenate(each) for each in zip(*chunks, strict=True)]

    @functools.cached_property
    def straightener(self) -> Straightener:
        """Of the finished model."""
        return Straightener(self.model)

    def test(self, results: dict[str, Any], board: Board) -> dict[str, Any]:
        paths = [sample.path for sample in self.photos.split("test").samples]
        some = paths[:: -(-len(paths) // _MOST_TESTED)]
        return results | {"test": measure(self.straightener, some, self.run.path, self.run.name)}


class EstimatorTask(StraightenerTask):
    TERMS = ("content", "edges")

    def _build(self, weights: str | None) -> keras.Model:
        return build_estimator(self.config.model.image_size, weights)

    def targets(self, angles: Any) -> Any:
        apart = wrapped(geometry.circle(BINS) - tf.cast(angles, tf.float32)[:, None])
        return tf.nn.softmax(-0.5 * (apart / _TARGET_DEGREES) ** 2)

    def loss(self) -> keras.losses.Loss:
        return keras.losses.CategoricalCrossentropy(from_logits=True)

    def _standardise(self) -> Standardise:
        return self.model.head.content.standardise

    def validation_figures(self) -> dict[str, float]:
        (content, edges), angles = self.validation_logits(), self.angles["validation"]
        guesses = geometry.circle(BINS)[(content + edges / 2).argmax(1)]
        losses = [
            float(-(self.targets(angles).numpy() * log_softmax(each, 1)).sum(1).mean())
            for each in (content, edges)
        ]
        return {
            "val_content_loss": losses[0],
            "val_edges_loss": losses[1],
            "val_mean_error": float(np.abs(wrapped(guesses - angles)).mean()),
            "val_log_loss": sum(losses),
        }

    def describe(self, figures: dict[str, float]) -> str:
        return f"mean error of one pass {figures['val_mean_error']:.1f}°"

    def calibrate(self) -> dict[str, Any]:
        angles = self.angles["validation"][:: self.config.fit.cached_views][:_MOST_CALIBRATED]
        calibrate_estimator(
            self.model, self.photos.split("validation"), angles, self.targets(angles).numpy()
        )
        with storage.atomic(self.run.path / "head.safetensors") as partial:
            self.model.save_head(partial)
        return {}

    def exporter(self) -> Callable[[], object]:
        return functools.partial(write_straightener, self.straightener, self.run.saved_model)


class DetectorTask(StraightenerTask):
    """On HoG, the template with the hinge loss and an L2 penalty is a linear SVM.

    It has no export, as a SavedModel cannot hold the search.
    """

    TERMS = ("score",)

    def _build(self, weights: str | None) -> keras.Model:
        return build_detector(self.config.model.model, self.config.model.image_size, weights)

    def targets(self, angles: Any) -> Any:
        return tf.cast(tf.abs(angles) > self.config.model.band, tf.float32)[:, None]

    def loss(self) -> keras.losses.Loss:
        return (
            keras.losses.Hinge()
            if self.config.model.svm
            else keras.losses.BinaryCrossentropy(from_logits=True)
        )

    def _standardise(self) -> Standardise:
        return self.model.head.standardise

    def _weights(self, targets: Any) -> Any:
        """Upright views count as much, together, as turned ones."""
        views = self.config.fit.cached_views
        return tf.where(targets[:, 0] > 0, views / (views - 1) / 2, views / 2)

    def validation_figures(self) -> dict[str, float]:
        logits = self.validation_logits()[0][:, 0]
        targets = self.targets(self.angles["validation"]).numpy()
        right = expit(logits * (2 * targets[:, 0] - 1))
        weights = self._weights(targets)
        return {
            "val_accuracy": float(np.average(right > 0.5, weights=weights)),
            "val_log_loss": float(-np.average(np.log(right + 1e-12), weights=weights)),
        }

    def describe(self, figures: dict[str, float]) -> str:
        return f"balanced accuracy {figures['val_accuracy']:.1%}"

    def calibrate(self) -> dict[str, Any]:
        scores = expit(self.validation_logits()[0][:, 0])
        turned = np.abs(self.angles["validation"]) > max(2 * self.config.model.band, 5)
        if turned.any():
            self.model.threshold.assign(np.quantile(scores[turned], _FALSE_STOPS))
        return {}
