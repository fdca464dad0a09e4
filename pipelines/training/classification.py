"""A classifier as a task for `fit`, whether it is fed images or a frozen trunk's features."""

from abc import abstractmethod
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from keras_recnn import Classifier
from keras_recnn.layers import Spotter
from keras_recnn.losses import classwise_crossentropy

from ..config import Config
from ..data.dataset import Dataset
from ..inference.engine import KerasEngine, batch_size
from ..inference.outputs import Outputs, run_on
from .assembly import build_head
from .calibration import fit_mix, fit_temperature
from .moments import Whitening
from .precision import building_in, training_precision
from .preparation import class_weights
from .task import Pairs, Task
from .trainer import ClassifierTrainer

VALIDATION_OUTPUTS = ("logits", "branch_logits", "rotation_logits", "embedding")
FINAL_RIDGE = 0.2


class Classification(Task):
    config: Config

    def __init__(
        self, config: Config, engine: KerasEngine, train: Dataset, validation: Dataset
    ) -> None:
        self.config, self.engine, self.train, self.validation = config, engine, train, validation
        self.model: Classifier = engine.model
        self.labels = train.labels(self.model.class_names)
        self.validation_labels = validation.labels(self.model.class_names)
        self.class_weights = class_weights(config, self.labels)
        self.epoch_size, self.trains_spotter = len(self.labels), False
        self.guesses: np.ndarray | None = None  # For the validation images, after the last epoch.
        self.poses = self._upright_poses() if config.pose == "upright" else None

    @abstractmethod
    def training_trunk(self) -> keras.Model | None:
        """A copy of the trunk, in the strategy and precision that are current, if it trains."""

    @abstractmethod
    def load(self, step: int, indices: np.ndarray, part: slice) -> dict[str, np.ndarray]: ...

    @abstractmethod
    def prepare(self, batch: dict[str, Any]) -> Any:
        """From what `load` gave to the input of the part that trains."""

    @abstractmethod
    def validate(self) -> Outputs:
        """The outputs of the model, with the weights that it now has, on the validation images."""

    @abstractmethod
    def whitening(self) -> Whitening:
        """The scatter of the model's embeddings."""

    @abstractmethod
    def start_head(self) -> None:
        """Starts the head as a linear classifier of the pretrained embeddings."""

    def _upright_poses(self) -> np.ndarray:
        """The warp that straightens each training image. The straightener is frozen."""
        model, signature = self.model, [tf.TensorSpec(self.model.input_shape)]
        pose = tf.function(
            lambda images: model.pose.views(model.scale(images), 1)[1], signature, autograph=False
        ).get_concrete_function()
        runner = (lambda images: {"warps": pose(tf.constant(images)).numpy()}, batch_size(model))
        return run_on(runner, self.train, "Straightening", ["warps"])["warps"]

    def _start_linear(self, whitening: Whitening, kernel_size: float) -> np.ndarray:
        """Returns the logits for the validation images."""
        kernel, bias = whitening.discriminant()
        embeddings = (self.validate()["embedding"] - whitening.mean) / whitening.deviation
        logits, labels = embeddings @ kernel + bias, self.validation_labels
        temperature, _ = fit_temperature(logits, labels, self.class_weights[labels])
        prior = np.log(np.bincount(self.labels) * self.class_weights)
        bias = bias / temperature + prior - prior.mean()
        self.model.head.start_from(
            whitening.mean, whitening.deviation, kernel / temperature, bias, kernel_size
        )
        return np.asarray(logits)

    def build_trainer(self) -> tuple[ClassifierTrainer, Pairs]:
        config, model = self.config, self.model
        with building_in("float32" if config.recipe == "fast" else training_precision(config)):
            trunk = self.training_trunk()
            head = build_head(config, len(model.class_names), model.trunk.output_shape)
            spotter = None
            if self.trains_spotter:
                spotter = Spotter(head.num_classes, name="spotter")
                spotter.build(model.trunk.output_shape)
            trainer = ClassifierTrainer(config, self.steps, self.prepare, trunk, head, spotter)
        pairs: Pairs = []
        for own, copy in ((model.head, head), (model.spotter, spotter), (model.trunk, trunk)):
            if own is not None and copy is not None:
                pairs += zip(own.weights, copy.weights, strict=True)
        return trainer, pairs

    def batch(self, step: int, indices: np.ndarray, part: slice) -> dict[str, np.ndarray]:
        indices = indices % len(self.labels)
        labels = self.labels[indices[part]]
        random = np.random.default_rng([self.config.seed, 2, step])
        seeds = random.integers(2**31, size=(len(indices), 2))[part]
        extras = {"labels": labels, "weights": self.class_weights[labels], "seeds": seeds}
        return self.load(step, indices, part) | extras

    def validation_figures(self) -> dict[str, float]:
        outputs, labels = self.validate(), self.validation_labels
        weights = self.class_weights[labels]
        if not np.isfinite(outputs["logits"]).all():
            return {"val_log_loss": np.nan}
        if self.trains_spotter and (spotter := self.model.spotter) is not None:
            spotter.mix.assign(mix := fit_mix(outputs["branch_logits"], labels, weights))
            outputs["logits"] = mix @ outputs["branch_logits"]
        self.guesses = outputs["logits"].argmax(1)
        terms = [
            float(np.average(classwise_crossentropy(labels, outputs[name]), weights=weights))
            for name in ("logits", "rotation_logits")
        ]
        return {
            "val_loss": terms[0] + self.config.alpha * terms[1],
            "val_classification_loss": terms[0],
            "val_rotation_loss": terms[1],
            "val_accuracy": float(np.mean(self.guesses == labels)),
            "val_log_loss": fit_temperature(outputs["logits"], labels, weights)[1],
        }

    def describe(self, figures: dict[str, float]) -> str:
        return f"accuracy {figures['val_accuracy']:.1%}"
