"""What a classifier's run does, whether it is fed images or a frozen trunk's features."""

import functools
import time
from abc import abstractmethod
from collections.abc import Callable
from typing import Any

import numpy as np

from ... import storage
from ...backend import keras, tf
from ...data.dataset import Dataset
from ...errors import UserError
from ...evaluation.charts import confusion_picture
from ...evaluation.classifier import report, score
from ...evaluation.metrics import summarise
from ...exports.saved_model import write_saved_model
from ...exports.servable import Servable
from ...inference.engine import Outputs
from ...inference.keras_engine import KerasEngine, as_arrays
from ...inference.predictor import Predictor
from ...runs.folder import RunFolder
from ...runs.tensorboard import Board
from ...settings import ClassifierConfig, ClassSettings
from ..trainer import Task, Trainer
from ..workers import Workers
from .calibration import calibrate, fit_mix, fit_temperature
from .discriminant import Discriminant
from .model import announce, build_head
from .orientation import check_orientation

from keras_recnn import SemanticFusionLoss
from keras_recnn.layers import Spotter

VALIDATION_OUTPUTS = ("logits", "branch_logits", "rotation_logits", "embedding")
FINAL_RIDGE = 0.2
_SECONDS_BETWEEN_MATRICES = 30


class ClassifierTrainer(Trainer):
    """The `trunk`, unless its output is cached, then the head, and the spotter if that trains."""

    def __init__(self, task: "ClassifierTask", trunk: keras.Model | None) -> None:
        super().__init__()
        config, model = task.config, task.model
        classes, shape = len(model.class_names), model.trunk.output_shape
        self.trunk, self.head = trunk, build_head(config.ablation, classes)
        self.head.build(shape)
        self.spotter = Spotter(classes, name="spotter") if task.trains_spotter else None
        if self.spotter is not None:
            self.spotter.build(shape)
        self.fusion_loss, self.dropout, self.seed = task.loss, config.model.dropout, config.fit.seed
        figures = ["accuracy", "classification_loss", "rotation_loss"]
        self.compile_for(config.fit, task.steps, figures + ["spotter_loss"] * task.trains_spotter)

    def call(self, batch: dict[str, Any], training: bool = False) -> dict[str, Any]:
        features = tf.cast(batch["inputs"], tf.float32)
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
        outputs = {"head": self.head(features)}
        if self.spotter is not None:
            outputs["spotter"] = tf.reduce_sum(self.spotter(features), (1, 2))
        return outputs

    def objective(self, labels: Any, outputs: Any, weights: Any) -> tuple[Any, dict[str, Any]]:
        fusion, logits = self.fusion_loss, outputs["head"]
        loss = fusion(labels, logits, weights)
        figures = {
            "accuracy": tf.argmax(logits[:, 0], 1, tf.int32) == labels,
            "classification_loss": weights * fusion.classification_term(labels, logits[:, 0]),
            "rotation_loss": weights * fusion.rotation_term(labels, logits[:, 1]),
        }
        if self.spotter is not None:
            # A loss of its own: beside a head that already fits the training images it would get
            # no gradient.
            own = weights * fusion.classification_term(labels, outputs["spotter"])
            figures["spotter_loss"], loss = own, loss + tf.nn.compute_average_loss(own)
        return loss, figures


class ClassifierTask(Task):
    config: ClassifierConfig

    def __init__(
        self,
        config: ClassifierConfig,
        engine: KerasEngine,
        dataset: Dataset,
        run: RunFolder,
        workers: Workers,
    ) -> None:
        self.config, self.engine, self.dataset, self.run = config, engine, dataset, run
        self.model, classes = engine.model, engine.classes
        self.train, self.validation = dataset.split("train"), dataset.split("validation")
        announce(config, self.model, self.train, workers.replicas)
        self.labels = self.train.labels(classes)
        self.validation_labels = self.validation.labels(classes)
        self.class_weights = class_weights(config.classes, self.labels)
        paper, smoothing = config.ablation, config.classes.label_smoothing
        self.loss = SemanticFusionLoss(paper.alpha, smoothing, paper.loss == "classwise")
        self.epoch_size, self.trains_spotter = len(self.labels), False
        self._guesses, self._last_matrix = np.zeros(0), time.monotonic()

    @abstractmethod
    def validate(self) -> Outputs:
        """The outputs of the model, with the weights that it now has, on the validation images."""

    @abstractmethod
    def fit_familiarity(self, embeddings: np.ndarray) -> None:
        """`embeddings` are those of the validation images."""

    def start_head(self, found: Discriminant, kernel_size: float) -> np.ndarray:
        """Makes it the linear classifier of the embeddings, and returns its validation logits."""
        logits, labels = found.logits(self.validate()["embedding"]), self.validation_labels
        temperature, _ = fit_temperature(logits, labels, self.class_weights[labels])
        bias = (
            np.log(np.bincount(self.labels) * self.class_weights) - found.squares / 2 / temperature
        )
        kernel = found.kernel * found.deviation[:, None] / temperature
        kernel -= kernel.mean(1, keepdims=True)
        self.model.head.start_from(
            found.mean, found.deviation, kernel, bias - bias.mean(), kernel_size
        )
        return logits

    def example(self, inputs: Any, rows: Any, places: Any) -> tuple[Any, ...]:
        """A batch as `fit` takes it, with the labels and weights of these training images."""
        labels = tf.gather(self.labels, rows)
        return {"inputs": inputs, "places": places}, labels, tf.gather(self.class_weights, labels)

    def validation_figures(self) -> dict[str, float]:
        outputs, labels = self.validate(), self.validation_labels
        weights = self.class_weights[labels]
        if not np.isfinite(outputs["logits"]).all():
            return {"val_log_loss": np.nan}
        if self.trains_spotter and (spotter := self.model.spotter) is not None:
            spotter.mix.assign(mix := fit_mix(outputs["branch_logits"], labels, weights))
            outputs["logits"] = mix @ outputs["branch_logits"]
        self._guesses, logits = outputs["logits"].argmax(1), outputs["logits"].astype("float32")
        losses = {
            "val_loss": self.loss.call(labels, np.stack([logits, outputs["rotation_logits"]], 1)),
            "val_classification_loss": self.loss.classification_term(labels, logits),
            "val_rotation_loss": self.loss.rotation_term(labels, outputs["rotation_logits"]),
        }
        return {name: float(np.average(each, weights=weights)) for name, each in losses.items()} | {
            "val_accuracy": float(np.mean(self._guesses == labels)),
            "val_log_loss": fit_temperature(logits, labels, weights)[1],
        }

    def describe(self, figures: dict[str, float]) -> str:
        return f"accuracy {figures['val_accuracy']:.1%}"

    def draw_epoch(self, board: Board) -> None:
        if time.monotonic() - self._last_matrix > _SECONDS_BETWEEN_MATRICES:
            picture = confusion_picture(self.validation_labels, self._guesses, self.engine.classes)
            board.pictures("validation", "confusion_matrix", [picture])
            self._last_matrix = time.monotonic()

    def calibrate(self) -> dict[str, Any]:
        model = self.model
        rotation = self.config.rotation
        labels = self.validation_labels
        outputs = self.validate()
        if rotation.pose == "canonical" and not rotation.ignore_orientation:
            try:
                held = [sample.split == "validation" for sample in self.validation.samples]
                sets = self.dataset.split("train"), self.dataset.split("validation")
                check_orientation(self.engine, *sets, outputs["logits"][held])
            except UserError:
                storage.remove(self.run.checkpoint)  # Of no use to the run that has to follow.
                raise
        calibrate(model, outputs, labels, self.class_weights, self.config.classes.sensitivity)
        self.fit_familiarity(outputs["embedding"])
        probabilities, index = model.decision(outputs["logits"])
        decided = as_arrays({"probabilities": probabilities, "index": index})
        return {
            "validation": summarise(labels, decided, model.class_names, self.dataset.positive),
            "temperature": float(model.decision.temperature.numpy()),
            "threshold": model.decision.threshold,
        }

    def exporter(self) -> Callable[[], object]:
        if self.config.folds.lean:
            return super().exporter()
        servable, files = Servable.of_classifier(self.engine), _some(self.dataset.split("test"), 4)
        return functools.partial(write_saved_model, servable, self.run.saved_model, files)

    def test(self, results: dict[str, Any], board: Board) -> dict[str, Any]:
        predictor = Predictor(self.engine)
        scored = score(predictor, self.dataset.split("test"), self.run.path)
        if self.config.folds.lean:
            return results | {"test": scored.metrics}
        results = report(scored, self.run, results, self.run.path)
        answers = predictor.stream(_some(self.validation, 8), keep_image=True)
        board.pictures("validation", "attention", [answer.heatmap(192) for answer in answers])
        matrix = confusion_picture(scored.labels, scored.outputs["index"], predictor.classes)
        board.pictures("test", "confusion_matrix", [matrix])
        board.scalars(".", {f"test/{name}": value for name, value in scored.metrics.items()})
        board.graph(self.engine.graph())
        return results


def class_weights(settings: ClassSettings, labels: np.ndarray) -> np.ndarray:
    """One weight a class, averaging one over the images."""
    counts = np.bincount(labels)
    balanced = len(labels) / (len(counts) * counts)
    return (balanced if settings.class_weights == "balanced" else np.ones(len(counts))).astype("f")


def _some(dataset: Dataset, count: int) -> list[str]:
    """The files of a few evenly spaced samples."""
    rows = np.unique(np.linspace(0, len(dataset.samples) - 1, count, dtype=int))
    return [dataset.samples[row].path for row in rows]
