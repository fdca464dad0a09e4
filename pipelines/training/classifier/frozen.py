"""The paper's head on a frozen trunk, whose output for a few views is computed once, and cached."""

from functools import partial
from typing import Any

import numpy as np

from ...backend import tf, traced
from ...data.batches import images_of
from ...data.dataset import Dataset
from ...inference.engine import Outputs, join
from ...inference.keras_engine import KerasEngine, as_arrays, batch_size
from ...runs.folder import RunFolder
from ...settings import ClassifierConfig
from ..feature_cache import Features, fill_cache
from ..precision import building_in
from ..workers import Workers
from .calibration import fit_familiarity
from .discriminant import Rows, discriminants
from .task import FINAL_RIDGE, VALIDATION_OUTPUTS, ClassifierTask, ClassifierTrainer
from .views import as_half, draw_views, quick_trunk, view_count, view_features

from keras_recnn import Classifier


class FrozenTask(ClassifierTask):
    def __init__(
        self,
        config: ClassifierConfig,
        dataset: Dataset,
        run: RunFolder,
        model: Classifier,
        workers: Workers,
    ) -> None:
        splits = dataset.split("train"), dataset.split("validation")
        super().__init__(config, KerasEngine(model), dataset, run, *splits)
        self.views = view_count(config.rotation, config.fit.cached_views, model.pose.square)
        model.views = model.count_views()
        self._maps = tf.TensorSpec(model.trunk.output_shape[1:], tf.float16)
        self._held, self._features = self._validation_features(), self._training_features()
        features = {"validation": self._held, "train": self._features}
        fill_cache(features, run.checkpoint / "features", config.fit.cache_gb, workers)

        def classify(maps: Any) -> dict[str, Any]:
            maps = tf.reshape(tf.cast(maps, tf.float32), (-1, *self._maps.shape))
            return model.classify_features(maps, model.views)

        held = tf.TensorSpec((None, *self._held.arrays["maps"].shape), tf.float16)
        self._classify = traced(classify, held)

        def labelled(rows: np.ndarray, embeddings: np.ndarray) -> Rows:
            return Rows(embeddings, self.labels[rows % len(self.labels)])

        read = partial(self._features.in_order, labelled, "Measuring", "embeddings", chunks=16)
        shape = (len(self.class_weights), self._maps.shape[-1])
        sketch_size = model.familiarity.sketch_size
        (self._linear,) = discriminants(read, *shape, FINAL_RIDGE, sketch_size=sketch_size)
        self.start_head(self._linear, kernel_size=1.0)

    def _validation_features(self) -> Features:
        """Exactly as the saved model sees the images: posed, with its own views, in float32."""
        model, trunk, images = self.model, self.engine.trunk, images_of(self.validation)

        def encode(raw: Any) -> dict[str, Any]:
            maps = trunk(model.pose.views(model.scale(raw), model.views)[0])
            return {"maps": tf.reshape(as_half(maps), (-1, *spec.shape))}

        spec = tf.TensorSpec((model.views, *self._maps.shape), tf.float16)
        graph, count = traced(encode, tf.TensorSpec(model.input_shape)), len(self.validation_labels)
        return Features(count, {"maps": spec}, lambda rows: graph(images(rows)), batch_size(model))

    def _training_features(self) -> Features:
        config, model, trunk = self.config, self.model, quick_trunk(self.engine, self.config.fit)

        def encode(views: Any) -> dict[str, Any]:
            return {"maps": as_half(maps := trunk(views)), "embeddings": model.head.embed(maps)}

        drawn = draw_views(
            config.rotation, config.fit.seed, len(self.labels), self.views, model.pose.square
        )
        return view_features(
            model, self.train, drawn, traced(encode, tf.TensorSpec(model.input_shape))
        )

    def fit_familiarity(self, embeddings: np.ndarray) -> None:
        fit_familiarity(self.model, self._linear, embeddings)

    def build_trainer(self) -> ClassifierTrainer:
        with building_in("float32"):
            return ClassifierTrainer(self, None)

    def load(self, rows: Any, places: Any) -> tf.data.Dataset:
        views = (rows + places // len(self.labels)) % self.views  # The next one in each pass.
        maps = self._features.read(views * len(self.labels) + rows, "maps")
        return maps.map(lambda maps: self.example(maps, rows, places))

    def validate(self) -> Outputs:
        def classify(rows: np.ndarray, maps: np.ndarray) -> Outputs:
            return as_arrays(self._classify(maps))

        return join(self._held.in_order(classify, "Validating", "maps"), VALIDATION_OUTPUTS)
