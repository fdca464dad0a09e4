"""What a classifier's run does, whether it is fed images or a frozen trunk's features."""

import functools
import shlex
import time
from abc import abstractmethod
from collections.abc import Callable
from typing import Any

import numpy as np

from ...backend import tf
from ...data.dataset import Dataset, ticks
from ...errors import UserError
from ...evaluation.charts import confusion_picture
from ...evaluation.metrics import summarise
from ...exports.saved_model import write_saved_model
from ...exports.servable import Servable
from ...inference.engine import Outputs
from ...inference.keras_engine import KerasEngine, as_arrays
from ...inference.operating import HeldOut
from ...runs.folder import RunFolder
from ...runs.tensorboard import Board
from ...settings import ClassifierConfig, ClassSettings
from ..trainer import Task, Trainer
from .calibration import best_f1_thresholds, fit_stack, fit_temperature, set_threshold
from .discriminant import Discriminant
from .final_test import final_test, some_files
from .orientation import check_orientation

from keras_recnn import SemanticFusionLoss

VALIDATION_OUTPUTS = ("logits", "rotation_logits", "embedding")
FIGURES = ("accuracy", "classification_loss", "rotation_loss")
FINAL_RIDGE = 0.2
_SECONDS_BETWEEN_MATRICES = 30


def fusion_objective(
    fusion: SemanticFusionLoss, labels: Any, logits: Any, weights: Any
) -> tuple[Any, dict[str, Any]]:
    """The loss, and each example's `FIGURES`."""
    answers = logits[:, 0] > 0 if fusion.multi_label else tf.argmax(logits[:, 0], 1)[:, None]
    right = tf.equal(tf.cast(answers, tf.int32), tf.reshape(labels, (-1, answers.shape[1])))
    figures = (
        tf.reduce_mean(tf.cast(right, tf.float32), 1),
        weights * fusion.classification_term(labels, logits[:, 0]),
        weights * fusion.rotation_term(labels, logits[:, 1]),
    )
    return fusion(labels, logits, weights), dict(zip(FIGURES, figures, strict=True))


class ClassifierTrainer(Trainer):
    """Any frozen graph that comes `first`, the `trunk` unless it is cached, and the head."""

    def __init__(
        self, task: "ClassifierTask", trunk: Any, first: Callable[[Any], Any] = tf.identity
    ) -> None:
        super().__init__()
        config, model = task.config, task.model
        self.trunk, self.first = trunk, first
        self.head = type(model.head).from_config(model.head.get_config() | {"dtype": None})
        self.head.build(model.trunk.output_shape)
        self.fusion_loss, self.dropout, self.seed = task.loss, config.model.dropout, config.fit.seed
        self.compile_for(config.fit, task.steps, FIGURES)

    def call(self, batch: dict[str, Any], training: bool = False) -> Any:
        features = self.first(tf.cast(batch["inputs"], tf.float32))
        if self.trunk is not None:
            features = self.trunk(features, training=training)
        if training and self.dropout:
            # Seeded by an example's place, so masks depend neither on replicas nor on restarts.
            noise = tf.map_fn(
                lambda place: tf.random.stateless_uniform(features.shape[1:], [self.seed, place]),
                batch["places"],
                fn_output_signature=tf.float32,
            )
            features *= tf.cast(noise >= self.dropout, features.dtype) / (1 - self.dropout)
        return self.head(features)

    def objective(self, labels: Any, outputs: Any, weights: Any) -> tuple[Any, dict[str, Any]]:
        return fusion_objective(self.fusion_loss, labels, outputs, weights)


class ClassifierTask(Task):
    config: ClassifierConfig
    # Once it is calibrated: images outside the test, and probabilities that are not fitted to them.
    unseen: tuple[Dataset, np.ndarray]

    def __init__(
        self,
        config: ClassifierConfig,
        engine: KerasEngine,
        dataset: Dataset,
        run: RunFolder,
        train: Dataset,
        validation: Dataset,
    ) -> None:
        self.config, self.engine, self.dataset, self.run = config, engine, dataset, run
        self.model, classes = engine.model, engine.classes
        self.train, self.validation = train, validation
        self.labels = self.train.labels(classes)
        self.validation_labels = self.validation.labels(classes)
        self.class_weights = class_weights(config.classes, self.labels, len(classes))
        paper, smoothing = config.ablation, config.classes.label_smoothing
        classwise, self.multi_label = paper.loss == "classwise", config.data.multi_label
        self.loss = SemanticFusionLoss(paper.alpha, smoothing, classwise, self.multi_label)
        self.epoch_size = len(self.labels)
        self._confusion: tuple[Any, Any] = (), ()
        self._last_matrix = time.monotonic()

    @abstractmethod
    def validate(self) -> Outputs:
        """The outputs of the model, with the weights that it now has, on the validation images."""

    @abstractmethod
    def fit_familiarity(self, embeddings: np.ndarray) -> None:
        """`embeddings` are those of the validation images."""

    def weights_of(self, labels: np.ndarray) -> np.ndarray:
        return image_weights(self.class_weights, labels)

    def members(self) -> list[np.ndarray]:
        """The training images of each class, and then any that have no label."""
        has = ticks(self.labels, len(self.class_weights))
        none = np.flatnonzero(~has.any(1))
        return [*map(np.flatnonzero, has.T), *[none] * bool(len(none))]

    def some_of_each(self, count: int, least: int) -> np.ndarray:
        """About `count` training images, with a fair share and at least `least` of each class."""
        order = np.random.default_rng(0).permutation(len(self.labels))
        quota = max(least, count // len(members := self.members()))
        return np.unique(np.concatenate([order[np.isin(order, own)][:quota] for own in members]))

    def start_head(self, found: Discriminant, kernel_size: float) -> None:
        """Makes it the linear classifier of the embeddings."""
        logits, labels = found.logits(self.validate()["embedding"]), self.validation_labels
        if self.multi_label:
            gains, bias, _ = fit_stack(logits[..., None], labels, self.weights_of(labels))
            gain: Any = gains[:, 0]
        else:
            gain = 1 / fit_temperature(logits, labels, self.weights_of(labels))[0]
            bias = np.log(np.bincount(self.labels) * self.class_weights)
        kernel = self.contrast(found.kernel * found.deviation[:, None] * gain)
        bias = self.contrast(bias - found.squares / 2 * gain)
        self.model.head.start_from(found.mean, found.deviation, kernel, bias, kernel_size)

    def contrast(self, values: np.ndarray, axis: int = -1) -> np.ndarray:
        """Without their mean over the classes, where a softmax ignores it."""
        return values if self.multi_label else values - values.mean(axis, keepdims=True)

    def example(self, inputs: Any, rows: Any, places: Any) -> tuple[Any, ...]:
        """A batch as `fit` takes it, with the labels and weights of these training images."""
        labels, weights = (tf.gather(x, rows) for x in (self.labels, self.weights_of(self.labels)))
        return {"inputs": inputs, "places": places}, labels, weights

    def validation_figures(self) -> dict[str, float]:
        return self.figures_of(self.validate(), self.validation_labels)

    def figures_of(self, outputs: Outputs, labels: np.ndarray) -> dict[str, float]:
        weights = self.weights_of(labels)
        if not np.isfinite(outputs["logits"]).all():
            return {"val_log_loss": np.nan}
        logits = outputs["logits"].astype("float32")
        self._confusion = labels, (answers := logits > 0 if self.multi_label else logits.argmax(1))
        losses = {
            "val_loss": self.loss.call(labels, np.stack([logits, outputs["rotation_logits"]], 1)),
            "val_classification_loss": self.loss.classification_term(labels, logits),
            "val_rotation_loss": self.loss.rotation_term(labels, outputs["rotation_logits"]),
        }
        return {name: float(np.average(each, weights=weights)) for name, each in losses.items()} | {
            "val_accuracy": float(np.mean(answers == labels)),
            "val_log_loss": fit_temperature(logits, labels, weights)[1],
        }

    def describe(self, figures: dict[str, float]) -> str:
        return f"accuracy {figures['val_accuracy']:.1%}"

    def draw_epoch(self, board: Board) -> None:
        is_due = time.monotonic() - self._last_matrix > _SECONDS_BETWEEN_MATRICES
        if is_due and not self.multi_label:
            picture = confusion_picture(*self._confusion, self.engine.classes)
            board.pictures("validation", "confusion_matrix", [picture])
            self._last_matrix = time.monotonic()

    def require_distinct_classes(self, logits: np.ndarray) -> None:
        """Stops if, by these validation logits, two classes are turned copies of each other."""
        rotation = self.config.rotation
        if rotation.pose == "canonical" and not (rotation.ignore_orientation or self.multi_label):
            held = [sample.split == "validation" for sample in self.validation.samples]
            sets = self.dataset.split("train"), self.dataset.split("validation")
            if finding := check_orientation(self.engine, *sets, logits[held]):
                self.run.orientation_mark.touch()
                out = shlex.quote(str(self.run.path))
                raise UserError(
                    f"{finding}; train anew with --pose none, or accept that and finish this "
                    f"run with `recnn train --resume --ignore-orientation --out {out}`."
                )

    def calibrate(self) -> dict[str, Any]:
        outputs, labels = self.validate(), self.validation_labels
        self.require_distinct_classes(outputs["logits"])
        temperature, _ = fit_temperature(outputs["logits"], labels, self.weights_of(labels))
        return self.decide(outputs, temperature)

    def decide(self, outputs: Outputs, temperature: float) -> dict[str, Any]:
        """Sets all that comes after the logits, from the validation `outputs`."""
        model, labels, logits = self.model, self.validation_labels, outputs["logits"]
        decision, classes = model.decision, self.config.classes
        decision.temperature.assign(temperature)
        # Training under class weights shifts the logits by their logarithm; this takes it back.
        decision.offsets.assign(-np.log(self.class_weights))
        if self.multi_label:
            best = best_f1_thresholds(self.probabilities(logits), labels)
            decision.thresholds.assign(
                best if classes.class_weights == "balanced" else 0 * best + 0.5
            )
        point = classes.point(self.dataset.normal)
        met = point and set_threshold(decision, logits, labels, *point)
        self.fit_familiarity(outputs["embedding"])
        answers = as_arrays(dict(zip(("probabilities", "index"), decision(logits), strict=True)))
        if self.multi_label:
            answers["present"] = np.asarray(decision.present(answers["probabilities"]))
        HeldOut(answers["probabilities"], labels).save(self.run)
        self.unseen = self.validation, answers["probabilities"]
        positive, names = self.dataset.positive, model.class_names
        return {
            "validation": summarise(labels, answers, names, positive, grades=classes.grades),
            "temperature": float(decision.temperature.numpy()),
            "threshold": decision.threshold,
            "operating_point": met,
        } | ({"thresholds": decision.thresholds.numpy().tolist()} if self.multi_label else {})

    def probabilities(self, logits: np.ndarray) -> np.ndarray:
        return np.asarray(self.model.decision(logits.astype("float32"))[0])

    def exporter(self) -> Callable[[], object]:
        if self.config.folds.lean:
            return super().exporter()
        files = some_files(self.dataset.split("test"), 4) or some_files(self.validation, 4)
        servable = Servable.of_classifier(self.engine)
        return functools.partial(write_saved_model, servable, self.run.saved_model, files)

    def test(self, results: dict[str, Any], board: Board) -> dict[str, Any]:
        return final_test(self.engine, self.dataset, self.run, self.unseen, results, board)


def image_weights(of_classes: np.ndarray, labels: np.ndarray) -> np.ndarray:
    return of_classes[labels] if labels.ndim == 1 else np.ones(len(labels), "float32")


def class_weights(settings: ClassSettings, labels: np.ndarray, classes: int) -> np.ndarray:
    """One weight a class, averaging one over the images. Several labels have thresholds instead."""
    counts = ticks(labels, classes).sum(0)
    if settings.class_weights == "none" or not counts.all() or labels.ndim == 2:
        return np.ones(classes, "float32")
    return (len(labels) / (classes * counts)).astype("float32")
