"""How much effort an `EvidenceHead` gets: start cheap, and go on only while mistakes are left.

The choices rest on the cross-validated linear classifiers, which take seconds to fit. Those cannot
tell what small flaws gain from pixels, so hard data with a flawless class always gets more.
"""

import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from scipy.special import log_softmax
from sklearn.metrics import roc_auc_score
from sklearn.utils.extmath import randomized_svd

from ...backend import tf, traced
from ...console import say
from ...data.batches import images_of
from ...data.dataset import Dataset
from ...data.split import assign_folds
from ...inference.keras_engine import KerasEngine, batch_size
from ...parallel import in_batches
from ...settings import ClassifierConfig, backbone_catalogue
from ..feature_cache import fill_cache
from ..workers import Workers
from .calibration import fit_stack
from .discriminant import Discriminant, Rows, discriminants
from .model import FOLDS, build_classifier
from .task import class_weights
from .views import as_half, draw_views, quick_trunk, view_count, view_features

from keras_recnn.models.evidence import POOLINGS

_EASY_AUC = 0.99
_LEAST_GAIN = 0.05  # Of the log loss, for which a finer picture is worth its cost.
_RIDGE, _WHITENING_RIDGE, _WHITENING_CELLS = 1.0, 0.1, 12_000
# Of `draw_views`, in which every second is at any angle: one of those, then all four quarter turns.
_VIEW_ORDER = (0, 1, 2, 4, 6, 3, 5, 7)


class Rung:
    """A classifier at one resolution, with the features of its training and validation images.

    Attributes:
        whole: for each of the views, whether it keeps all that the model reads. The others turn a
            frame's corners out of sight, and a flaw may go with them.
        scored: the images whose class is in another fold too.
        normal: the class that looks flawless: not the positive of two, or else by far the largest.
        linear: for each pooling, the discriminants without each fold, and then the one of all.
        parts: their held-out logits, [views, images, classes, poolings], times `damping`.
        damping: below 1 for a class, often a tiny one, whose logits swing far more than the rest.
    """

    def __init__(self, config: ClassifierConfig, dataset: Dataset, folds: np.ndarray) -> None:
        self.config, self.dataset, self.folds = config, dataset, folds
        self.known, self.size = dataset.split("train", "validation"), dataset.records.spec.size
        self.engine = KerasEngine(model := build_classifier(config, self.known))
        self.labels = self.known.labels(model.class_names)
        counts = np.bincount(self.labels)
        spread = np.array([np.ptp(folds[self.labels == c]) > 0 for c in range(len(counts))])
        self.scored = spread[self.labels]
        weights = class_weights(config.classes, self.labels)
        self.weights = weights[self.labels] * (self.scored + 1e-9)
        self.normal = int(counts.argmax()) if counts.max() >= 2 * np.sort(counts)[-2] else None
        if dataset.positive is not None and len(counts) == 2:
            self.normal = 1 - model.class_names.index(dataset.positive)

        rotation = config.rotation
        most = max(config.fit.cached_views, config.model.max_cached_views)
        order = [*_VIEW_ORDER, *range(8, most)] if rotation.augment == "turns" else range(most)
        drawn = draw_views(rotation, config.fit.seed, len(folds), len(order))
        warps, black = (each[:, order] for each in drawn)
        self.whole: Any = np.isin(warps, (-1, 0, 1)).all((0, 2, 3)) | (rotation.field == "disc")
        self.whole |= not self.whole.any()
        trunk, head = quick_trunk(self.engine, config.fit), model.head
        self._whiten(trunk)

        def encode(views: Any) -> dict[str, Any]:
            pooled = dict(zip(POOLINGS, head.pooled(maps := trunk(views)), strict=True))
            return pooled | {"cells": as_half(head.cells(maps))}

        graph = traced(encode, tf.TensorSpec(model.input_shape))
        self.features = view_features(model, self.known, (warps, black), graph)

    def _whiten(self, trunk: Any) -> None:
        """Sets the head's whitening of the fine map, from the cells of some images."""
        model, images = self.engine.model, images_of(self.known)
        _, side, _, channels = model.trunk.output_shape[1]
        count = math.ceil(_WHITENING_CELLS / side**2)
        some = np.random.default_rng(0).permutation(len(self.labels))[:count]

        def cells(rows: np.ndarray) -> np.ndarray:
            views = model.pose.mask(model.scale(images(some[rows])))
            return np.reshape(tf.cast(trunk(views)[1], tf.float32), (-1, channels))

        batches = in_batches(cells, len(some), batch_size(model, 1), "Measuring")
        sample, kept = np.concatenate(list(batches)), model.head.channels
        mean, deviation = sample.mean(0), sample.std(0)
        deviation += 0.01 * deviation.mean() + 1e-6
        covariance = np.cov((sample - mean) / deviation, rowvar=False, dtype="f")
        axes, variances, _ = randomized_svd(covariance, kept, n_iter=2, random_state=0)
        # Back to the channels' own axes if none is dropped, so that dropout is of like channels.
        back = axes.T if kept == channels else np.eye(kept)
        whitening = axes / np.sqrt(variances + _WHITENING_RIDGE) @ back
        model.head.cell_mean.assign(mean)
        model.head.whitening.assign(whitening / deviation[:, None])

    def climb(self, views: int, folder: Path, workers: Workers) -> None:
        """Computes this many views, those that it lacks, and cross-validates on them."""
        config, count = self.config, len(self.labels)
        self.views = view_count(config.rotation, views)
        self.features.count = count * self.views
        most_gb = config.fit.cache_gb / (2 if config.model.max_image_size else 1)
        fill_cache({"train": self.features}, folder / f"{self.size}", most_gb, workers)
        poolings = POOLINGS[:1] if config.ablation.head == "pool" else POOLINGS
        self.linear = [self._fit_linear(name) for name in poolings]
        parts = [
            self._held_out(name, each) for name, each in zip(poolings, self.linear, strict=True)
        ]
        stacked = np.stack(parts, -1).reshape(self.views, count, -1, len(parts))
        swings = stacked[0].std(0) + 1e-9
        self.damping = np.minimum(1, 2 * np.median(swings, 0) / swings)
        self.parts = stacked * self.damping
        gains, bias, self.loss = fit_stack(self.parts[0], self.labels, self.weights)
        self.auc = mean_auc(self.labels[self.scored], (self.parts[0] @ gains + bias)[self.scored])

    def _fit_linear(self, pooling: str) -> list[Discriminant]:
        def labelled(rows: np.ndarray, embeddings: np.ndarray) -> Rows:
            views, images = np.divmod(rows, len(self.labels))
            return Rows(embeddings, self.labels[images], self.folds[images], self.whole[views])

        def read() -> Iterator[Rows]:
            return self.features.in_order(labelled, "Cross-validating", pooling, chunks=16)

        familiarity, channels = (
            self.engine.model.familiarity,
            self.features.arrays[pooling].shape[0],
        )
        sketch_size = familiarity.sketch_size * (pooling == POOLINGS[0])
        return discriminants(read, familiarity.num_classes, channels, _RIDGE, FOLDS, sketch_size)

    def _held_out(self, pooling: str, linear: list[Discriminant]) -> np.ndarray:
        def logits(rows: np.ndarray, embeddings: np.ndarray) -> np.ndarray:
            each = np.stack([found.logits(embeddings) for found in linear[:FOLDS]])
            return np.asarray(each[self.folds[rows % len(self.labels)], np.arange(len(rows))])

        return np.concatenate(
            list(self.features.in_order(logits, "Cross-validating", pooling, chunks=16))
        )


def mean_auc(labels: np.ndarray, logits: np.ndarray) -> float:
    """Of each class against the rest. It is a half if there are not two classes."""
    scores, present = log_softmax(logits.astype("float64"), 1), np.unique(labels)
    aucs = [roc_auc_score(labels == c, scores[:, c]) for c in present if len(present) > 1]
    return float(np.mean(aucs or 0.5))


def choose_rung(
    config: ClassifierConfig, dataset: Dataset, folder: Path, workers: Workers
) -> tuple[Rung, bool, str]:
    """The rung to train on, whether the data is hard, and a line on what was tried."""
    known, tried = dataset.split("train", "validation"), []
    folds = assign_folds(known.samples, known.copies, FOLDS, config.fit.seed)

    def attempt(rung: Rung, views: int) -> Rung:
        rung.climb(views, folder, workers)
        tried.append(f"{rung.size} px with {rung.views} views {rung.auc:.4f}")
        return rung

    def on_any_worker(finding: bool) -> bool:  # Their arithmetic may differ by rounding.
        return max(workers.gather(finding)) == 1

    best = attempt(Rung(config, dataset, folds), config.fit.cached_views)
    why = "more would not help"
    if hard := on_any_worker(best.auc < _EASY_AUC):
        why = "the recipe has no more to try"
        if (size := _larger_size(config, known)) > best.size:
            finer = attempt(Rung(config, dataset.at_size(size), folds), config.fit.cached_views)
            if best.normal is not None or on_any_worker(finer.loss < (1 - _LEAST_GAIN) * best.loss):
                best = finer
            else:
                why = "more pixels hardly helped"
        if view_count(config.rotation, config.model.max_cached_views) > best.views:
            attempt(best, config.model.max_cached_views)
    line = f"Tried, with cross-validated AUC: {'; '.join(tried)}. Stopped, as {why}."
    say(line)
    return best, hard, line


def _larger_size(config: ClassifierConfig, dataset: Dataset) -> int:
    """The usual side of the images, within what the recipe and the backbone allow."""
    entry, heights, widths = (
        backbone_catalogue()[config.model.backbone],
        dataset.info["height"],
        dataset.info["width"],
    )
    sides = (
        np.minimum(heights, widths)
        if config.rotation.field == "disc"
        else np.sqrt(1.0 * heights * widths)
    )
    step = math.lcm(32, entry.get("size_step", 1))
    most = min(config.model.max_image_size, entry.get("max_size", 1024)) // step
    return step * min(round(float(np.median(sides)) / step), most)
