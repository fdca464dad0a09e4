"""A classifier whose trunk is frozen: its output for a few views is computed once, and cached."""

from functools import partial
from typing import Any

import numpy as np

from ...backend import frozen, tf, traced
from ...data.batches import images_of
from ...data.dataset import Dataset
from ...inference.engine import Outputs, join
from ...inference.keras_engine import as_arrays, batch_size
from ...runs.folder import RunFolder
from ...settings import ClassifierConfig
from ..feature_cache import Features, fill_cache
from ..precision import building_in, computing_in, training_precision
from ..workers import Workers
from .moments import Moments, Whitening
from .task import FINAL_RIDGE, VALIDATION_OUTPUTS, ClassifierTask, ClassifierTrainer
from .views import apply_views, draw_views, view_count

_SPOTTER_EXAMPLES = 10_000  # An epoch. Unlike the head, the spotter starts from nothing.


class FrozenTask(ClassifierTask):
    """A row of the training features is one view of an image, with its views next to each other."""

    def __init__(
        self, config: ClassifierConfig, dataset: Dataset, run: RunFolder, workers: Workers
    ) -> None:
        super().__init__(config, dataset, run, workers)
        model, self.views = self.model, view_count(config.rotation, config.fit.cached_views)
        self._maps = tf.TensorSpec(model.trunk.output_shape[1:], tf.float16)
        self._held, self._features = self._validation_features(), self._training_features()
        splits = {"validation": self._held, "train": self._features}
        fill_cache(splits, run.checkpoint / "features", config.fit.cache_gb, workers)

        def classify(maps: Any) -> dict[str, Any]:
            maps = tf.reshape(tf.cast(maps, tf.float32), (-1, *self._maps.shape))
            return model.classify_features(maps, model.views)

        held = tf.TensorSpec((None, *self._held.arrays["maps"].shape), tf.float16)
        self._classify = traced(classify, held)
        moments = Moments(len(model.class_names), self._maps.shape[-1])
        batches = self._features.in_order(lambda *both: both, "Measuring", "embeddings", chunks=8)
        for rows, embeddings in batches:
            moments.add(embeddings, self.labels[rows // self.views])
        self._whitening = moments.solve(FINAL_RIDGE)
        self._consider_spotter(self.start_head(self._whitening, kernel_size=1.0))

    def _validation_features(self) -> Features:
        """Exactly as the saved model sees the images: posed, with its own views, in float32."""
        model, trunk, images = self.model, self.engine.trunk, images_of(self.validation)

        def encode(raw: Any) -> dict[str, Any]:
            maps = trunk(model.pose.views(model.scale(raw), model.views)[0])
            return {"maps": tf.reshape(_compact(maps), (-1, *spec.shape))}

        spec = tf.TensorSpec((model.views, *self._maps.shape), tf.float16)
        graph, count = traced(encode, tf.TensorSpec(model.input_shape)), len(self.validation_labels)
        return Features(count, {"maps": spec}, lambda rows: graph(images(rows)), batch_size(model))

    def _training_features(self) -> Features:
        config, model, trunk = self.config, self.model, self.engine.trunk
        warps, black = draw_views(config.rotation, config.fit.seed, len(self.labels), self.views)
        if self.poses is not None:
            warps = self.poses[:, None] @ warps
        if (precision := training_precision(config.fit)) != "float32":
            with computing_in(model.trunk, precision):
                trunk = frozen(model.trunk.variables, model.trunk, model.input_shape[1:])

        def features_of(views: Any) -> dict[str, Any]:
            maps = tf.cast(trunk(views), tf.float32)
            return {"maps": _compact(maps), "embeddings": model.head.embed(maps)}

        inputs = list(map(tf.TensorSpec, (model.input_shape, (None, 2, 2), (None,))))
        turn = [traced(partial(apply_views, model, exact=e), *inputs) for e in (False, True)]
        encode, read = traced(features_of, inputs[0]), images_of(self.train)
        arrays = {"maps": self._maps, "embeddings": tf.TensorSpec(self._maps.shape[-1:])}
        size = batch_size(model, 1)

        def compute(rows: np.ndarray) -> Outputs:
            owners, views = np.divmod(rows, self.views)
            distinct, which = np.unique(owners, return_inverse=True)
            found = {n: np.empty((len(rows), *s.shape), s.dtype.name) for n, s in arrays.items()}
            images = read(distinct)
            for view in np.unique(views):  # A view's number tells whether it is a quarter turn.
                same = np.flatnonzero(views == view)
                for part in np.array_split(same, -(-len(same) // size)):
                    own = warps[owners[part], view], black[owners[part], view]
                    exact = bool(np.isin(own[0], (-1, 0, 1)).all())
                    turned = turn[exact](tf.gather(images, which[part]), *own)
                    for name, values in encode(turned).items():
                        found[name][part] = values
            return found

        return Features(len(self.labels) * self.views, arrays, compute, size * self.views)

    def _consider_spotter(self, logits: np.ndarray) -> None:
        """Brings it in if a class is rare, or if the head's start leaves mistakes."""
        labels = self.validation_labels
        right, counts = logits.argmax(1) == labels, np.bincount(self.labels)
        recall = np.mean([right[labels == label].mean() for label in np.unique(labels)])
        self.trains_spotter = bool(recall < 0.95 or counts.max() >= 4 * counts.min())
        if self.trains_spotter and self.model.spotter is not None:
            passes = -(-_SPOTTER_EXAMPLES // len(self.labels))
            self.epoch_size = len(self.labels) * min(passes, 12)
            rows = np.random.default_rng(0).permutation(len(self.labels))[:128]
            (maps,) = self._features.get(rows * self.views + rows % self.views, "maps")
            cells = maps.reshape(-1, maps.shape[-1])
            deviation = cells.std(0, "float32")
            gain = 1 / (deviation + 0.01 * deviation.mean() + 1e-6)
            self.model.spotter.standardise.set_weights([self._whitening.mean, gain])

    def whitening(self) -> Whitening:
        return self._whitening

    def build_trainer(self) -> ClassifierTrainer:
        with building_in("float32"):
            return ClassifierTrainer(self, None)

    def load(self, rows: Any, places: Any) -> tf.data.Dataset:
        rows %= len(self.labels)
        views = (rows + places // len(self.labels)) % self.views  # The next one in each pass.
        maps = self._features.read(rows * self.views + views, "maps")
        return maps.map(lambda maps: self.example(maps, rows, places))

    def validate(self) -> Outputs:
        def classify(rows: np.ndarray, maps: np.ndarray) -> Outputs:
            return as_arrays(self._classify(maps))

        return join(self._held.in_order(classify, "Validating", "maps"), VALIDATION_OUTPUTS)


def _compact(maps: Any) -> Any:
    return tf.cast(tf.clip_by_value(maps, -6e4, 6e4), tf.float16)
