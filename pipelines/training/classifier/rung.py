"""One resolution of the `auto` recipe: its cached features, and linear classifiers of them."""

import math
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
from scipy.special import log_softmax
from sklearn.metrics import roc_auc_score
from sklearn.utils.extmath import randomized_svd

from ...backend import frozen, tf, traced
from ...data import cache
from ...data.batches import images_of
from ...data.dataset import Dataset, ticks
from ...inference.keras_engine import KerasEngine, batch_size
from ...parallel import in_batches
from ...settings import ClassifierConfig
from ..feature_cache import fill_cache
from ..kept_features import KeptFeatures
from ..precision import training_precision
from ..workers import Workers
from .calibration import fit_stack, stacked
from .discriminant import FORMS, Discriminant, Rows, discriminants
from .model import FOLDS, build_classifier
from .task import class_weights, image_weights
from .views import are_symmetries, as_half, draw_views, quick_trunk, view_count, view_features

from keras_recnn.models.evidence import POOLINGS

_PATTERNS = 4092  # Of views, one of which each image gets.
_WHITENING_RIDGE, _WHITENING_CELLS = 0.1, 12_000
# Of `draw_views`, in which every second is at any angle: one of those, then all four quarter turns.
_VIEW_ORDER = (0, 1, 2, 4, 6, 3, 5, 7)
_OBLONG_VIEW_ORDER = (0, 1, 2, 3, 5, 7)  # It has only two exact turns.


class Rung:
    """A classifier at one resolution, with the features of its training and validation images.

    Attributes:
        whole: for each of the views, whether it keeps all that the model reads. The others turn a
            frame's corners out of sight, and a flaw may go with them.
        as_shot: [views, images], whether that view is not turned at all.
        scored: the images whose class is in another fold too.
        normal: the class that is or looks flawless: not the positive of two, or by far the largest.
        may_remember: whether a memory of that class is worth its cost. It cannot tell kinds of flaw
            apart, so for several only `--normal` asks for it.
        linear: for each pooling, the discriminants without each fold, and then the one of all.
        parts: their held-out logits, [views, images, classes, poolings × their `forms`].
        usual_map: the mean of the coarse map over images.
        setup_seconds: of Python, for building and tracing.
    """

    def __init__(self, config: ClassifierConfig, dataset: Dataset, folds: np.ndarray) -> None:
        started = time.thread_time()
        self.config, self.dataset, self.folds, self.views = config, dataset, folds, 0
        self.known, self.spec = dataset.split("train", "validation"), dataset.records.spec
        self.engine = KerasEngine(model := build_classifier(config, self.known))
        self.labels, classes = self.known.labels(model.class_names), model.class_names
        has, multi = ticks(self.labels, len(classes)), config.data.multi_label
        spread = np.array([len(set(folds[own])) > 1 for own in has.T])
        self.scored, counts = (has & spread).any(1) | multi, has.sum(0)
        weights = class_weights(config.classes, self.labels, len(classes))
        self.weights = image_weights(weights, self.labels) * (self.scored + 1e-9)
        dominates = counts.max() >= 2 * np.sort(counts)[-2] and not multi
        self.normal = int(counts.argmax()) if dominates else None
        if dataset.normal or (dataset.positive and len(classes) == 2):
            self.normal = int(self.known.flagged().argmin())
        self.may_remember = self.normal is not None and bool(dataset.normal or len(classes) == 2)

        rotation, square = config.rotation, model.pose.square
        most = max(config.fit.cached_views, config.model.max_cached_views)
        order = [*_VIEW_ORDER, *range(8, most)] if square else [*_OBLONG_VIEW_ORDER]
        order = order if rotation.augment == "turns" else list(range(most))
        self.most_views = view_count(rotation, len(order), square)
        drawn = draw_views(rotation, config.fit.seed, _PATTERNS, max(order) + 1, square)
        # An image's views follow from its content, so that another run can take its features.
        contents = dataset.records.contents[self.known.rows]
        warps, black = (each[:, order][contents % _PATTERNS] for each in drawn)
        self.as_shot = (warps == np.eye(2)).all((2, 3)).T
        self.whole: Any = are_symmetries(warps, square).all(0) | (rotation.field == "disc")
        self.whole |= not self.whole.any()
        trunk, head = quick_trunk(self.engine, config.fit), model.head
        self._whiten(trunk)

        def encode(views: Any) -> dict[str, Any]:
            pooled = dict(zip(POOLINGS, head.pooled(maps := trunk(views)), strict=True))
            return pooled | {"fine": as_half(maps[1])}

        graph = traced(encode, tf.TensorSpec(model.input_shape))
        self.features = view_features(model, self.known, (warps, black), graph)
        about = (
            {**model.metadata["reading"], "levels": None},
            config.model.backbone,
            config.model.grid,
        )
        weights_file = config.model.weights, cache.stamp(config.model.weights)
        scaling = model.scaling and model.scaling.get_config()
        views = (
            rotation.field,
            rotation.straightener,
            rotation.pose,
            *map(np.ndarray.tobytes, drawn),
        )
        kind = cache.digest(about, weights_file, scaling, views, training_precision(config.fit))
        self.kept = KeptFeatures(self.features, kind, contents, dataset.name)
        if config.model.from_run or config.folds.folds:
            self.kept.take(len(order))
        self.setup_seconds = time.thread_time() - started

    def _whiten(self, trunk: Any) -> None:
        """Sets the head's whitening of the fine map, and `usual_map`, from some images."""
        model, images = self.engine.model, images_of(self.known)
        _, height, width, channels = model.trunk.output_shape[1]
        count = math.ceil(_WHITENING_CELLS / (height * width))
        some = np.random.default_rng(0).permutation(len(self.labels))[:count]

        def maps(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            views = model.pose.mask(model.scale(images(some[rows])))
            coarse, fine = (tf.cast(each, tf.float32).numpy() for each in trunk(views))
            return coarse.sum(0), fine.reshape(-1, channels)

        batches = in_batches(maps, len(some), batch_size(model, 1), "Measuring")
        sums, cells = zip(*batches, strict=True)
        self.usual_map = np.sum(sums, 0) / len(some)
        sample, kept = np.concatenate(cells), model.head.channels
        mean, deviation = sample.mean(0), sample.std(0)
        deviation += 0.01 * deviation.mean() + 1e-6
        covariance = np.cov((sample - mean) / deviation, rowvar=False, dtype="f")
        axes, variances, _ = randomized_svd(covariance, kept, n_iter=2, random_state=0)
        # Back to the channels' own axes if none is dropped, so that dropout is of like channels.
        back = axes.T if kept == channels else np.eye(kept)
        whitening = axes / np.sqrt(variances + _WHITENING_RIDGE) @ back
        model.head.cell_mean.assign(mean)
        model.head.whitening.assign(whitening / deviation[:, None])
        fixed = [model.head.cell_mean, model.head.whitening]
        self._cells = frozen(fixed, model.head.cells, (height, width, channels))
        self.cell_shape = (height, width, kept)

    def cells(self, fine: Any) -> Any:
        """Whitens fine maps, which are cached raw since each run has its own whitening."""
        return self._cells(tf.cast(fine, tf.float32))

    def climb(self, views: int, ridge: float, folder: Path, workers: Workers) -> None:
        """Computes this many views, those that it lacks, and cross-validates on them."""
        config, count = self.config, len(self.labels)
        self.views = min(views, self.most_views)
        self.features.count = count * self.views
        most_gb = config.fit.cache_gb / (2 if config.model.max_image_size else 1)
        fill_cache({"train": self.features}, folder / f"{self.spec.size}", most_gb, workers)
        only_mean = config.ablation.head == "pool" or not np.ptp(self.labels)
        poolings = POOLINGS[:1] if only_mean else POOLINGS
        self.linear = [self._fit_linear(name, ridge) for name in poolings]
        parts = [
            self._held_out(name, each) for name, each in zip(poolings, self.linear, strict=True)
        ]
        self.parts = np.concatenate(parts, -1).reshape(self.views, count, -1, FORMS * len(parts))
        gains, bias, self.loss = fit_stack(self.parts[0], self.labels, self.weights)
        self.auc = mean_auc(
            self.labels[self.scored], stacked(self.parts[0], gains, bias)[self.scored]
        )

    def _fit_linear(self, pooling: str, ridge: float) -> list[Discriminant]:
        def labelled(rows: np.ndarray, embeddings: np.ndarray) -> Rows:
            views, images = np.divmod(rows, len(self.labels))
            return Rows(embeddings, self.labels[images], self.folds[images], self.whole[views])

        def read() -> Iterator[Rows]:
            return self.features.in_order(labelled, "Cross-validating", pooling, chunks=16)

        familiarity = self.engine.model.familiarity
        channels = self.features.arrays[pooling].shape[0]
        sketch_size = familiarity.sketch_size * (pooling == POOLINGS[0])
        return discriminants(read, familiarity.num_classes, channels, ridge, FOLDS, sketch_size)

    def over_views(
        self, score: Callable[..., np.ndarray], views: np.ndarray, images: np.ndarray
    ) -> np.ndarray:
        """`score(some images, their cells)`, joined to [views, images, ...]."""

        def each_view(rows: np.ndarray) -> np.ndarray:
            firsts, own = views * len(self.labels), images[rows]
            stored = (self.features.get(first + own, "fine") for first in firsts)
            return np.stack([score(own, self.cells(fine)) for (fine,) in stored])

        batches = in_batches(each_view, len(images), self.features.chunk, "Validating")
        return np.concatenate(list(batches), 1)

    def _held_out(self, pooling: str, linear: list[Discriminant]) -> np.ndarray:
        forms = [(found.mean.astype("float32"), *found.forms()) for found in linear[:FOLDS]]

        def logits(rows: np.ndarray, embeddings: np.ndarray) -> np.ndarray:
            each = np.stack([np.tensordot(embeddings - mean, k, 1) + b for mean, k, b in forms])
            return np.asarray(each[self.folds[rows % len(self.labels)], np.arange(len(rows))])

        return np.concatenate(
            list(self.features.in_order(logits, "Cross-validating", pooling, chunks=16))
        )


def mean_auc(labels: np.ndarray, logits: np.ndarray) -> float:
    """Of each class against the rest. It is NaN if there are not two classes."""
    scores = logits if labels.ndim == 2 else log_softmax(logits.astype("float64"), 1)
    columns = zip(ticks(labels, logits.shape[1]).T, scores.T, strict=True)
    aucs = [roc_auc_score(has, own) for has, own in columns if 0 < has.sum() < len(has)]
    return float(np.mean(aucs or np.nan))
