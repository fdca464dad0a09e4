"""What a classifier's run does, whether it is fed images or a frozen trunk's features."""

import functools
import shlex
import time
from abc import abstractmethod
from collections.abc import Callable
from typing import Any

import numpy as np

from ...backend import tf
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
from .calibration import fit_temperature, set_threshold
from .discriminant import Discriminant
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
    figures = (
        tf.cast(tf.argmax(logits[:, 0], 1, tf.int32) == labels, tf.float32),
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
        self.loss = SemanticFusionLoss(paper.alpha, smoothing, paper.loss == "classwise")
        self.epoch_size = len(self.labels)
        self._confusion, self._last_matrix = (np.zeros(0), np.zeros(0)), time.monotonic()

    @abstractmethod
    def validate(self) -> Outputs:
        """The outputs of the model, with the weights that it now has, on the validation images."""

    @abstractmethod
    def fit_familiarity(self, embeddings: np.ndarray) -> None:
        """`embeddings` are those of the validation images."""

    def start_head(self, found: Discriminant, kernel_size: float) -> None:
        """Makes it the linear classifier of the embeddings."""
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

    def example(self, inputs: Any, rows: Any, places: Any) -> tuple[Any, ...]:
        """A batch as `fit` takes it, with the labels and weights of these training images."""
        labels = tf.gather(self.labels, rows)
        return {"inputs": inputs, "places": places}, labels, tf.gather(self.class_weights, labels)

    def validation_figures(self) -> dict[str, float]:
        return self.figures_of(self.validate(), self.validation_labels)

    def figures_of(self, outputs: Outputs, labels: np.ndarray) -> dict[str, float]:
        weights = self.class_weights[labels]
        if not np.isfinite(outputs["logits"]).all():
            return {"val_log_loss": np.nan}
        logits = outputs["logits"].astype("float32")
        self._confusion = labels, logits.argmax(1)
        losses = {
            "val_loss": self.loss.call(labels, np.stack([logits, outputs["rotation_logits"]], 1)),
            "val_classification_loss": self.loss.classification_term(labels, logits),
            "val_rotation_loss": self.loss.rotation_term(labels, outputs["rotation_logits"]),
        }
        return {name: float(np.average(each, weights=weights)) for name, each in losses.items()} | {
            "val_accuracy": float(np.mean(logits.argmax(1) == labels)),
            "val_log_loss": fit_temperature(logits, labels, weights)[1],
        }

    def describe(self, figures: dict[str, float]) -> str:
        return f"accuracy {figures['val_accuracy']:.1%}"

    def draw_epoch(self, board: Board) -> None:
        if time.monotonic() - self._last_matrix > _SECONDS_BETWEEN_MATRICES:
            picture = confusion_picture(*self._confusion, self.engine.classes)
            board.pictures("validation", "confusion_matrix", [picture])
            self._last_matrix = time.monotonic()

    def require_distinct_classes(self, logits: np.ndarray) -> None:
        """Stops if, by these validation logits, two classes are turned copies of each other."""
        rotation = self.config.rotation
        if rotation.pose == "canonical" and not rotation.ignore_orientation:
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
        temperature, _ = fit_temperature(outputs["logits"], labels, self.class_weights[labels])
        return self.decide(outputs, temperature)

    def decide(self, outputs: Outputs, temperature: float) -> dict[str, Any]:
        """Sets all that comes after the logits, from the validation `outputs`."""
        model, labels = self.model, self.validation_labels
        # Training under class weights shifts the logits by their logarithm; this takes it back.
        model.decision.set_weights([np.array(temperature), -np.log(self.class_weights)])
        point, flagged = self.config.classes.point(self.dataset.normal), self.dataset.flagged()
        met = point and set_threshold(model.decision, outputs["logits"], labels, flagged, *point)
        self.fit_familiarity(outputs["embedding"])
        probabilities, index = model.decision(outputs["logits"])
        decided = as_arrays({"probabilities": probabilities, "index": index})
        return {
            "validation": summarise(labels, decided, model.class_names, self.dataset.positive),
            "temperature": float(model.decision.temperature.numpy()),
            "threshold": model.decision.threshold,
            "operating_point": met,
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


def class_weights(settings: ClassSettings, labels: np.ndarray, classes: int) -> np.ndarray:
    """One weight a class, averaging one over the images."""
    counts = np.bincount(labels, minlength=classes)
    if settings.class_weights == "none" or not counts.all():
        return np.ones(classes, "float32")
    return (len(labels) / (classes * counts)).astype("float32")


def _some(dataset: Dataset, count: int) -> list[str]:
    """The files of a few evenly spaced samples."""
    rows = np.unique(np.linspace(0, len(dataset.samples) - 1, count, dtype=int))
    return [dataset.samples[row].path for row in rows]
