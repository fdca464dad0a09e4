"""A frozen trunk under an `EvidenceHead`, fitted on the training and validation images together.

Each of its parts is fitted without each fold of them too. The answers of those that did not see an
image stand in for validation images: they set the parts' gains, the calibration and the threshold.
"""

import math
from functools import partial
from typing import Any

import numpy as np

from ...backend import tf, traced
from ...data.dataset import Dataset
from ...data.fingerprints import save_fingerprints
from ...inference.engine import Outputs
from ...parallel import in_batches
from ...runs.folder import RunFolder
from ...settings import ClassifierConfig
from ..precision import building_in
from ..trainer import Trainer
from ..workers import Workers
from .calibration import fit_familiarity, fit_stack
from .ladder import choose_rung
from .model import FOLDS, build_instances, with_novelty
from .task import ClassifierTask, class_weights

from keras_recnn import Classifier
from keras_recnn.models import Novelty
from keras_recnn.models.evidence import POOLINGS

_EASY_EXAMPLES, _HARD_EXAMPLES = 640, 3200  # An epoch of the key instances, at the least.
_DROPOUT_MASKS = 4093
_MEMORY_CELLS, _CANDIDATE_CELLS, _CANDIDATE_VIEWS = 1024, 20_000, 256  # For each fold.


class InstanceTrainer(Trainer):
    """The key instances. Each of their heads learns from the examples that are not in its fold."""

    def __init__(self, task: "EvidenceTask") -> None:
        super().__init__()
        self.instances = build_instances(task.config.ablation, len(task.class_weights))
        self.instances.build((None, *task.rung.features.arrays["cells"].shape))
        self.fusion_loss, figures = task.loss, ["accuracy", "classification_loss", "rotation_loss"]
        self.compile_for(task.config.fit, task.steps, figures)

    def pairs(self, model: Classifier) -> list[tuple[Any, Any]]:
        return list(zip(model.head.instances.weights, self.instances.weights, strict=True))

    def call(self, cells: Any) -> Any:
        return self.instances(cells)

    def objective(self, labels: Any, outputs: Any, weights: Any) -> tuple[Any, dict[str, Any]]:
        labels, weights = tf.repeat(labels, FOLDS), tf.reshape(weights, [-1])
        fusion, logits = self.fusion_loss, tf.reshape(outputs, (-1, *outputs.shape[2:]))
        figures = {
            "accuracy": tf.cast(tf.argmax(logits[:, 0], 1, tf.int32) == labels, tf.float32),
            "classification_loss": fusion.classification_term(labels, logits[:, 0]),
            "rotation_loss": fusion.rotation_term(labels, logits[:, 1]),
        }
        return fusion(labels, logits, weights), {n: weights * each for n, each in figures.items()}


class EvidenceTask(ClassifierTask):
    def __init__(
        self, config: ClassifierConfig, dataset: Dataset, run: RunFolder, workers: Workers
    ) -> None:
        self.rung, self.hard, self.tried = choose_rung(
            config, dataset, run.checkpoint / "features", workers
        )
        rung = self.rung
        super().__init__(config, rung.engine, rung.dataset, run, workers)
        self.train = self.validation = rung.known
        self.labels = self.validation_labels = rung.labels
        self.class_weights = class_weights(config.classes, self.labels)
        self.normal = rung.normal if self.hard and config.ablation.head != "pool" else None
        if self.hard and config.rotation.pose == "canonical":
            self.model.views = max(self.model.views, config.model.max_views)
        self.epoch_size = max(_HARD_EXAMPLES, len(self.labels)) if self.hard else _EASY_EXAMPLES
        self._examples = self._balanced_rows()
        self._cells = tf.TensorSpec((None, *rung.features.arrays["cells"].shape), tf.float16)
        instances = self.model.head.instances
        self._find = traced(lambda cells: instances(tf.cast(cells, tf.float32)), self._cells)
        self._fused: Outputs = {}

    def _balanced_rows(self) -> np.ndarray:
        """Rows of the features, each class in turn, without views that may have lost a flaw."""
        rung, random, rows = self.rung, np.random.default_rng([self.config.fit.seed, 2]), []
        fit = self.config.fit
        length = math.ceil(fit.epochs * self.steps * fit.batch_size / len(self.class_weights))
        for label in range(len(self.class_weights)):
            views = np.flatnonzero(rung.whole[: rung.views] | (self.normal in (None, label)))
            own = views[:, None] * len(self.labels) + np.flatnonzero(self.labels == label)
            rows.append(np.resize(random.permutation(own.ravel()), length))
        return np.stack(rows, 1).ravel()

    def build_trainer(self) -> InstanceTrainer:
        with building_in("float32"):
            return InstanceTrainer(self)

    def load(self, rows: Any, places: Any) -> tf.data.Dataset:
        rate, random = self.config.model.dropout, np.random.default_rng([self.config.fit.seed, 4])
        masks = (random.random((_DROPOUT_MASKS, 1, 1, self._cells.shape[-1])) >= rate) / (1 - rate)
        mask = tf.gather(masks.astype("float32"), places % _DROPOUT_MASKS)
        rows = tf.gather(self._examples, places % len(self._examples))
        images = rows % len(self.labels)
        weights = tf.one_hot(tf.gather(self.rung.folds, images), FOLDS, 0.0, FOLDS / (FOLDS - 1))
        return self.rung.features.read(rows, "cells").map(
            lambda cells: (
                tf.cast(cells, tf.float32) * mask,
                tf.gather(self.labels, images),
                weights,
            )
        )

    def _held_out(self, score: Any, views: np.ndarray, name: str = "cells") -> np.ndarray:
        """The mean over views of `score(images, array)` for every image."""
        features, count = self.rung.features, len(self.labels)

        def over_views(images: np.ndarray) -> np.ndarray:
            each = [score(images, *features.get(view * count + images, name)) for view in views]
            return np.asarray(np.mean(each, 0))

        return np.concatenate(list(in_batches(over_views, count, features.chunk, "Validating")))

    def _instance_logits(self, views: np.ndarray) -> np.ndarray:
        def score(images: np.ndarray, cells: np.ndarray) -> np.ndarray:
            return np.asarray(
                self._find(cells).numpy()[np.arange(len(images)), self.rung.folds[images]]
            )

        return self._held_out(score, views)

    def validate(self) -> Outputs:
        """Of the key instances alone while they train, and then of the whole head."""
        if self._fused:
            return self._fused
        both = self._instance_logits(np.zeros(1, int))
        return {"logits": both[:, 0], "rotation_logits": both[:, 1]}

    def describe(self, figures: dict[str, float]) -> str:
        return f"{super().describe(figures)} by the key instances alone"

    def calibrate(self) -> dict[str, Any]:
        rung, head, classes = self.rung, self.model.head, len(self.class_weights)
        views = np.flatnonzero(rung.whole[: rung.views])[: self.model.views]
        parts = [*np.moveaxis(rung.parts[views].mean(0), -1, 0), self._instance_logits(views)[:, 0]]
        against_normal = -1.0 * (np.arange(classes) == self.normal)
        if self.normal is not None:
            memories = self._memories()
            parts.append(self._novelty(memories, views)[:, None] * against_normal)
        gains, bias, _ = fit_stack(stacked := np.stack(parts, -1), self.labels, rung.weights)
        self._fused = {
            "logits": (stacked @ gains + bias).astype("float32"),
            "embedding": np.zeros(0),
        }

        means, kernels = head.means.numpy(), head.kernels.numpy()
        for index, (*_, found) in enumerate(rung.linear):
            gain = gains[index] * rung.damping[:, index]
            means[index], kernels[index] = found.mean, gain * found.kernel
            bias -= gain * found.squares / 2
        on_instances, on_novelty = np.append(gains[len(rung.linear) :], 0)[:2]
        for weight, value in (
            (head.means, means),
            (head.kernels, kernels - kernels.mean(-1, keepdims=True)),
            (head.bias, bias - bias.mean()),
            (head.gains, np.stack([np.full(classes, on_instances), on_novelty * against_normal])),
        ):
            weight.assign(value)
        if on_novelty:
            self.model = self.engine.model = with_novelty(self.model, np.concatenate(memories))
        save_fingerprints(self.run, self.dataset)  # At the size that was chosen.
        names = [*POOLINGS[: len(rung.linear)], "key_instances", "novelty"]
        swings = gains * (stacked - stacked.mean(1, keepdims=True)).std(0).mean(0)
        shares = dict(zip(names, (swings / (swings.sum() or 1)).tolist(), strict=False))
        return super().calibrate() | {"tried": self.tried, "evidence": shares}

    def _memories(self) -> list[np.ndarray]:
        """For each fold, cells of its normal images that lie far apart."""
        rung, random, memories = self.rung, np.random.default_rng(0), []
        for fold in range(FOLDS):
            images = np.flatnonzero((self.labels == self.normal) & (rung.folds == fold))
            rows = np.ravel(np.arange(rung.views)[:, None] * len(self.labels) + images)
            flat = np.zeros((1, self._cells.shape[-1]))  # For a fold with no such image.
            if len(rows):
                (cells,) = rung.features.get(random.permutation(rows)[:_CANDIDATE_VIEWS], "cells")
                flat = cells.reshape(-1, cells.shape[-1])
            candidates = flat[random.permutation(len(flat))[:_CANDIDATE_CELLS]].astype("float32")
            memories.append(farthest_first(candidates, _MEMORY_CELLS))
        return memories

    def _novelty(self, memories: list[np.ndarray], views: np.ndarray) -> np.ndarray:
        """Of each image, against the memories of the other folds."""

        def novelty(memory: np.ndarray, cells: Any) -> Any:
            return tf.reduce_sum(Novelty.against(tf.cast(cells, tf.float32), memory), (1, 2))

        others = [np.concatenate(memories[:fold] + memories[fold + 1 :]) for fold in range(FOLDS)]
        graphs = [traced(partial(novelty, memory), self._cells) for memory in others]

        def score(images: np.ndarray, cells: np.ndarray) -> np.ndarray:
            scores, folds = np.zeros(len(images)), self.rung.folds[images]
            for fold in np.unique(folds):
                scores[folds == fold] = graphs[fold](cells[folds == fold])
            return scores

        return self._held_out(score, views)

    def fit_familiarity(self, embeddings: np.ndarray) -> None:
        """Its scale needs images that it has not seen, so it is of all folds but the first."""
        (held,) = self.rung.features.get(np.flatnonzero(self.rung.folds == 0)[:2000], POOLINGS[0])
        fit_familiarity(self.model, self.rung.linear[0][0], held)


def farthest_first(points: np.ndarray, count: int) -> np.ndarray:
    """Some of the points, each about the farthest from all that were chosen before it.

    They are chosen 64 a round, among the farthest thousand, which is many times as fast.
    """
    squares, gaps = np.square(points).sum(1), np.full(len(points), np.inf, "float32")
    chosen = new = [0]
    while len(chosen) < min(count, len(points)):
        gaps = np.minimum(gaps, (squares[new] - 2 * points @ points[new].T).min(1) + squares)
        best = np.argsort(-gaps, kind="stable")[:1000]
        apart = squares[best, None] + squares[best] - 2 * points[best] @ points[best].T
        left, new = gaps[best], []
        for _ in range(min(64, count - len(chosen))):
            new.append(best[pick := left.argmax()])
            left = np.minimum(left, apart[pick])
        chosen = chosen + new
    return points[chosen]
