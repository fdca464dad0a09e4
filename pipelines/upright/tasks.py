"""The straighteners as tasks for `fit`: a head on the cached features of turned views."""

import math
from abc import abstractmethod
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from scipy.special import expit, log_softmax, softmax

from keras_recnn import geometry
from keras_recnn.layers import Standardise
from keras_recnn.models import RotationDetector, UprightEstimator
from keras_recnn.models.estimator import BINS

from ..config import UprightConfig
from ..data.dataset import Dataset
from ..runtime import frozen, in_batches
from ..training.feature_store import FeatureStore
from ..training.precision import building_in, computing_in, training_precision
from ..training.task import Pairs, Task
from ..training.trainer import Trainer
from .angles import wrapped
from .views import draw_angles, training_view

_CHUNK, _STATISTICS_VIEWS = 16, 1024
_TARGET_DEGREES = 1.3  # About how far from upright an "upright" photo is.


class _HeadTrainer(Trainer):
    def __init__(self, task: "UprightTask", head: keras.Layer) -> None:
        example = task.targets(np.zeros(1))[0].tolist()
        super().__init__(task.config, task.TERMS, example, example)
        self.head, self.shapes = head, task.shapes
        self.compile_for(task.config, task.steps, loss={term: task.loss() for term in self.terms})

    def call(self, batch: dict[str, Any], training: bool = False) -> dict[str, Any]:
        parts = _unpacked(tf.cast(batch["features"], self.head.compute_dtype), self.shapes)
        logits = keras.tree.flatten(
            self.head(parts if len(parts) > 1 else parts[0], training=training)
        )
        return {
            term: tf.cast(each, tf.float32) for term, each in zip(self.terms, logits, strict=True)
        }


def _unpacked(flat: Any, shapes: list[tuple[int, ...]]) -> list[Any]:
    parts = tf.split(flat, [math.prod(shape) for shape in shapes], 1)
    return [tf.reshape(part, (-1, *shape)) for part, shape in zip(parts, shapes, strict=True)]


class UprightTask(Task):
    """An example is one view of one photo. Its features are stored as one row."""

    TERMS: tuple[str, ...]
    config: UprightConfig

    def __init__(
        self,
        config: UprightConfig,
        model: UprightEstimator | RotationDetector,
        photos: Dataset,
        folder: Path,
    ) -> None:
        self.config, self.model = config, model
        self.photos = {name: photos.split(name) for name in ("validation", "train")}
        self.angles = {
            name: draw_angles(config, len(each.samples), config.cached_views, stream).ravel()
            for stream, (name, each) in enumerate(self.photos.items())
        }
        self.epoch_size = len(self.angles["train"])
        shape = model.input_shape[1:]
        self.shapes = [tuple(each.shape[1:]) for each in model.features(tf.zeros((1, *shape)))]
        self.length = sum(map(math.prod, self.shapes))

        def encode(images: Any) -> Any:
            parts = zip(model.features(images), self.shapes, strict=True)
            rows = [tf.reshape(tf.cast(each, tf.float16), (-1, math.prod(s))) for each, s in parts]
            return tf.concat(rows, 1)

        precision = "float32" if config.model == "hog-svm" else training_precision(config)
        with computing_in(model.trunk, precision):
            self._encode = frozen(model.trunk.variables, encode, shape)
        sizes = {name: (len(angles), 2 * self.length) for name, angles in self.angles.items()}
        self.store = FeatureStore(folder, config.cache_gb, sizes)

    @abstractmethod
    def targets(self, angles: np.ndarray) -> np.ndarray: ...

    @abstractmethod
    def loss(self) -> keras.losses.Loss: ...

    @abstractmethod
    def _standardise(self) -> Standardise:
        """The layer that takes the statistics of the first of the features."""

    def _weights(self, targets: np.ndarray) -> np.ndarray:
        return np.ones(len(targets), "float32")

    def _compute(self, split: str, rows: np.ndarray) -> np.ndarray:
        photos = self.photos[split].images(rows // self.config.cached_views, compact=True)
        views = [
            training_view(
                photo,
                self.angles[split][row],
                self.config,
                np.random.default_rng([self.config.seed, 4, split == "train", row]),
            )
            for photo, row in zip(photos, rows, strict=True)
        ]
        return np.asarray(self._encode(np.stack(views, dtype="float32")))

    def _chunk(self, split: str, rows: np.ndarray) -> np.ndarray:
        features = np.empty((len(rows), self.length), "float16")
        if not self.store.read(split, rows[0], 0, features):
            self.store.write(split, rows, [features := self._compute(split, rows)])
        return features

    def _chunks(self, split: str, count: int, label: str) -> Iterator[np.ndarray]:
        return in_batches(lambda rows: self._chunk(split, rows), count, _CHUNK, label)

    def start(self) -> None:
        """Fills the cache, and sets the head's statistics."""
        sample = list(self._chunks("train", min(self.epoch_size, _STATISTICS_VIEWS), "Measuring"))
        layer, first = self._standardise(), np.concatenate(sample)[:, : math.prod(self.shapes[0])]
        values = first.astype("float32").reshape(-1, layer.mean.shape[0])
        deviation = values.std(0)
        layer.set_weights([values.mean(0), 1 / (deviation + 0.05 * deviation.mean() + 1e-6)])
        kept = self.store.kept["train"]
        whole = kept if kept == self.epoch_size else kept - kept % _CHUNK
        for _ in self._chunks("train", whole, "Computing features"):
            pass

    def build_trainer(self) -> tuple[Trainer, Pairs]:
        own = self.model.head
        with building_in("float32"):
            head = type(own).from_config(own.get_config())
            shapes = [(None, *shape) for shape in self.shapes]
            head.build(shapes if len(shapes) > 1 else shapes[0])
            trainer = _HeadTrainer(self, head)
        return trainer, list(zip(own.weights, head.weights, strict=True))

    def batch(self, step: int, indices: np.ndarray, part: slice) -> dict[str, np.ndarray]:
        rows = indices[part]
        features = np.empty((len(rows), self.length), "float16")
        missing = [
            position
            for position, row in enumerate(rows)
            if not self.store.read(
                "train", row - row % _CHUNK, row % _CHUNK * 2 * self.length, features[position]
            )
        ]
        if missing:
            features[missing] = self._compute("train", rows[missing])
        targets = self.targets(self.angles["train"][rows])
        return {"features": features, "labels": targets, "weights": self._weights(targets)}

    def validation_logits(self) -> list[np.ndarray]:
        """The head's outputs for the cached validation views."""
        head = self.model.head

        @tf.function(
            input_signature=[tf.TensorSpec((None, self.length), tf.float16)], autograph=False
        )
        def judge(flat: Any) -> Any:
            parts = _unpacked(tf.cast(flat, tf.float32), self.shapes)
            return keras.tree.flatten(head(parts if len(parts) > 1 else parts[0]))

        chunks = self._chunks("validation", len(self.angles["validation"]), "Validating")
        return [np.concatenate(each) for each in zip(*map(judge, chunks), strict=True)]

    def describe(self, figures: dict[str, float]) -> str:
        if "val_accuracy" in figures:
            return f"balanced accuracy {figures['val_accuracy']:.1%}"
        return f"mean error of one pass {figures['val_mean_error']:.1f}°"


class EstimatorTask(UprightTask):
    TERMS = ("content", "edges")

    def targets(self, angles: np.ndarray) -> np.ndarray:
        apart = wrapped(geometry.circle(BINS) - angles[:, None])
        return np.asarray(softmax(-0.5 * (apart / _TARGET_DEGREES) ** 2, 1), "float32")

    def loss(self) -> keras.losses.Loss:
        return keras.losses.CategoricalCrossentropy(from_logits=True)

    def _standardise(self) -> Standardise:
        return self.model.head.content.standardise

    def validation_figures(self) -> dict[str, float]:
        (content, edges), angles = self.validation_logits(), self.angles["validation"]
        guesses = geometry.circle(BINS)[(content + edges / 2).argmax(1)]
        losses = [
            float(-(self.targets(angles) * log_softmax(each, 1)).sum(1).mean())
            for each in (content, edges)
        ]
        return {
            "val_content_loss": losses[0],
            "val_edges_loss": losses[1],
            "val_mean_error": float(np.abs(wrapped(guesses - angles)).mean()),
            "val_log_loss": sum(losses),
        }


class DetectorTask(UprightTask):
    """On HoG, the template with the hinge loss and an L2 penalty is a linear SVM."""

    TERMS = ("score",)

    def targets(self, angles: np.ndarray) -> np.ndarray:
        return (np.abs(angles) > self.config.band).astype("float32")[:, None]

    def loss(self) -> keras.losses.Loss:
        if self.config.model == "hog-svm":
            return keras.losses.Hinge()
        return keras.losses.BinaryCrossentropy(from_logits=True)

    def _standardise(self) -> Standardise:
        return self.model.head.standardise

    def _weights(self, targets: np.ndarray) -> np.ndarray:
        """Upright views count as much, together, as turned ones."""
        views = self.config.cached_views
        return np.where(targets[:, 0], views / (views - 1) / 2, views / 2).astype("float32")

    def validation_figures(self) -> dict[str, float]:
        logits, targets = self.validation_logits()[0][:, 0], self.targets(self.angles["validation"])
        right = expit(logits * (2 * targets[:, 0] - 1))
        weights = self._weights(targets)
        return {
            "val_accuracy": float(np.average(right > 0.5, weights=weights)),
            "val_log_loss": float(-np.average(np.log(right + 1e-12), weights=weights)),
        }
