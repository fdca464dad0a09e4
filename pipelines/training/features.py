"""What `fit` is fed when the trunk is frozen: its output for a few views, computed once."""

import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from ..config import Config
from ..data.dataset import Dataset
from ..inference.engine import KerasEngine, as_arrays, batch_size
from ..inference.outputs import Outputs, join
from ..runtime import frozen, in_batches
from .augment import apply_views, draw_views, view_count
from .classification import FINAL_RIDGE, VALIDATION_OUTPUTS, Classification
from .feature_store import FeatureStore
from .moments import Moments, Whitening
from .precision import computing_in, training_precision

_SPOTTER_EXAMPLES = 10_000  # An epoch. Unlike the head, the spotter starts from nothing.


class FeatureInputs(Classification):
    def __init__(
        self, config: Config, engine: KerasEngine, train: Dataset, validation: Dataset, folder: Path
    ) -> None:
        super().__init__(config, engine, train, validation)
        model = self.model
        self.views = view_count(config)
        self.chunk, self.validation_chunk = batch_size(model, 1), batch_size(model)
        self.map_shape = model.trunk.output_shape[1:]
        self.map_bytes = 2 * int(np.prod(self.map_shape))
        self.warps, self.black = draw_views(config, len(self.labels), self.views)
        if self.poses is not None:
            self.warps = self.poses[:, None] @ self.warps
        sizes = {
            "validation": (len(validation.samples), model.views * self.map_bytes),
            "train": (len(self.labels), self.views * (self.map_bytes + 4 * self.map_shape[-1])),
        }
        self.store = FeatureStore(folder, config.cache_gb, sizes)

        def graph(
            function: Callable[..., Any], *shapes: tuple[Any, ...], kind: Any = tf.float32
        ) -> Any:
            signature = [tf.TensorSpec(shape, kind) for shape in shapes]
            traced = tf.function(function, input_signature=signature, autograph=False)
            traced.get_concrete_function()  # Now, and not in several threads at once.
            return traced

        def encode(trunk: Any, images: Any) -> tuple[Any, Any]:
            maps = tf.cast(trunk(images), tf.float32)
            return tf.cast(tf.clip_by_value(maps, -6e4, 6e4), tf.float16), model.head.embed(maps)

        images, precision = model.input_shape, training_precision(config)
        self._encode = self._encode_exactly = graph(functools.partial(encode, engine.trunk), images)
        if precision != "float32":
            with computing_in(model.trunk, precision):
                quick = frozen(model.trunk.variables, model.trunk, images[1:])
            self._encode = graph(functools.partial(encode, quick), images)
        self._turn = {
            exact: graph(
                functools.partial(apply_views, model, exact=exact), images, (None, 2, 2), (None,)
            )
            for exact in (False, True)
        }
        self._pose = graph(lambda raw: model.pose.views(model.scale(raw), model.views)[0], images)
        self._judge = graph(
            lambda maps: model.judge(tf.cast(maps, tf.float32), model.views),
            (None, *self.map_shape),
            kind=tf.float16,
        )

    def _compute(self, images: Any, rows: np.ndarray, views: Any) -> list[np.ndarray]:
        warps, black = self.warps[rows, views], self.black[rows, views].astype("float32")
        turned = self._turn[bool(np.isin(warps, (-1, 0, 1)).all())](images, warps, black)
        return [tensor.numpy() for tensor in self._encode(turned)]

    def _train_chunk(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """A chunk's embeddings and their labels. Its file holds each view's maps, then those."""
        embeddings = np.empty((self.views * len(rows), self.map_shape[-1]), "float32")
        if not self.store.read("train", rows[0], len(embeddings) * self.map_bytes, embeddings):
            images = tf.constant(self.train.images(rows))
            maps, parts = zip(
                *(self._compute(images, rows, v) for v in range(self.views)), strict=True
            )
            embeddings = np.concatenate(parts)
            self.store.write("train", rows, [*maps, embeddings])
        return embeddings, np.tile(self.labels[rows], self.views)

    @functools.cached_property
    def _whitening(self) -> Whitening:
        moments = Moments(len(self.model.class_names), self.map_shape[-1])
        for batch in in_batches(
            self._train_chunk, len(self.labels), self.chunk, "Computing features"
        ):
            moments.add(*batch)
        return moments.solve(FINAL_RIDGE)

    def whitening(self) -> Whitening:
        """A frozen trunk has one scatter, and gathering it fills the cache."""
        return self._whitening

    def start_head(self) -> None:
        """Also brings in the spotter, if a class is rare or the linear start leaves mistakes."""
        logits, labels = (
            self._start_linear(self._whitening, kernel_size=1.0),
            self.validation_labels,
        )
        right, counts = logits.argmax(1) == labels, np.bincount(self.labels)
        recall = np.mean([right[labels == label].mean() for label in np.unique(labels)])
        self.trains_spotter = bool(recall < 0.95 or counts.max() >= 4 * counts.min())
        if self.trains_spotter and self.model.spotter is not None:
            passes = -(-_SPOTTER_EXAMPLES // len(self.labels))
            self.epoch_size = len(self.labels) * min(passes, 12)
            rows = np.random.default_rng(0).permutation(len(self.labels))[:128]
            cells = self.load(0, rows, slice(None))["maps"].reshape(-1, self.map_shape[-1])
            deviation = cells.std(0, "float32")
            gain = 1 / (deviation + 0.01 * deviation.mean() + 1e-6)
            self.model.spotter.standardise.set_weights([self._whitening.mean, gain])

    def training_trunk(self) -> None:
        return None

    def load(self, step: int, indices: np.ndarray, part: slice) -> dict[str, np.ndarray]:
        rows = indices[part]
        views = (rows + step * self.config.batch_size // len(self.labels)) % self.views
        maps, missing = np.empty((len(rows), *self.map_shape), "float16"), []
        for position, (row, view) in enumerate(zip(rows, views, strict=True)):
            first = row - row % self.chunk
            slot = view * min(self.chunk, len(self.labels) - first) + row - first
            if not self.store.read("train", first, slot * self.map_bytes, maps[position]):
                missing.append(position)
        for start in range(0, len(missing), self.chunk):
            some = missing[start : start + self.chunk]
            maps[some] = self._compute(self.train.images(rows[some]), rows[some], views[some])[0]
        return {"maps": maps}

    def prepare(self, batch: dict[str, Any]) -> Any:
        return tf.cast(batch["maps"], tf.float32)

    def validate(self) -> Outputs:
        def judge(rows: np.ndarray) -> Outputs:
            maps = np.empty((len(rows) * self.model.views, *self.map_shape), "float16")
            if not self.store.read("validation", rows[0], 0, maps):
                maps = self._encode_exactly(self._pose(self.validation.images(rows)))[0].numpy()
                self.store.write("validation", rows, [maps])
            return as_arrays(self._judge(maps))

        count = len(self.validation.samples)
        return join(
            in_batches(judge, count, self.validation_chunk, "Validating"), VALIDATION_OUTPUTS
        )
